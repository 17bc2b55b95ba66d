"""The configuration file: its keys, how it is read, and what can be wrong with it."""
