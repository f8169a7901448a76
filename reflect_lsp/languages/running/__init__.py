"""Runs tests with a tool of their own, on a copy of the project."""
