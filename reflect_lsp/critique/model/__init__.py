"""This package decides what the model is shown, and what is made of its answers."""
