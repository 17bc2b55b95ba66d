"""Compile laneway_tna.p4 for Tofino, and record what it takes of the chip in generated/tofino/."""
