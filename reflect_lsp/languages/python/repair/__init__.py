"""Finds fixes for Python that need no model, and turns witnesses into tests."""
