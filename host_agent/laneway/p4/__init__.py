"""Fills the P4 program's tables, on a P4Runtime device or in the target. finsy is slow to import,
so nothing outside this package imports it before it is needed."""
