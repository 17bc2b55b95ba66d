"""PTF cases for the P4 program, the same on every target (docs/p4-testing.md)."""
