"""Benchmarks and the rigs that they run in. Only their own commands import these."""
