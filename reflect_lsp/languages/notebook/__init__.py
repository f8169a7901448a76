"""Reviews a Jupyter notebook as the Python of its code cells, in order."""
