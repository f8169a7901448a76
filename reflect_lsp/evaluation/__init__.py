"""This package measures the reviewer on programs and commits whose bugs are known."""
