"""PTF cases for the P4 program, the same on every target (docs/internals/p4-testing.md)."""
