"""The model as a critic: what it is shown, and what is made of its answers."""
