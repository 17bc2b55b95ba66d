"""Pools on Ceph, which several targets serve together."""
