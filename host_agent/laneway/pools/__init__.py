"""Pools on folders: their records, their files and their space."""
