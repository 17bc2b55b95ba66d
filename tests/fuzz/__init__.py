"""Seeds and dictionaries for the fuzzers, each in the module of its name."""
