"""Reviews a Jupyter notebook as the Python of its code cells, in order."""

NOT_RUN = "Notebooks are never run, so what is said of them rests on the tools and the model"
