"""Measuring the reviewer on programs whose bugs and fixes are known."""
