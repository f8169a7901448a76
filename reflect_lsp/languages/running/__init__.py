"""The adapter for tests that a tool of their own runs, on a copy of the project."""
