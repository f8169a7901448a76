"""Reads the syntax tree of Python, for its grammar, its tools and its repairs."""
