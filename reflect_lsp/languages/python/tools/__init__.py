"""Runs ruff and ty, and weighs what they say."""
