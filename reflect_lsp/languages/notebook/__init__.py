"""Jupyter notebooks: Python, read from their cells of code in order."""

NOT_RUN = "Notebooks are never run, so what is said of them rests on the tools and the model"
