"""Runs Go's tests."""
