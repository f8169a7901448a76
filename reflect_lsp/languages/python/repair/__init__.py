"""Fixes for Python that need no model, and the checks that run a fix."""
