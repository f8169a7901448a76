"""Jupyter notebooks: Python, read from their cells of code in order."""
