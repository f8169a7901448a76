"""Asks a model of any provider for validated JSON within a budget."""
