"""Python's grammar: units, statements, imports and layout."""
