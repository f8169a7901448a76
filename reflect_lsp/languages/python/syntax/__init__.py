"""Reads Python's units, statements, imports and layout from its syntax tree."""
