"""Runs a project's code on its own interpreter, in the sandbox, and says what happened."""
