"""ruff and ty."""
