"""Compile the program with p4c's Tofino back end, and keep its P4Info and a report of the fit."""
