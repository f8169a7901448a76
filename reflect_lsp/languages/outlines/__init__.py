"""Holds a query for each language that has an outline. docs/languages.md lists the captures."""
