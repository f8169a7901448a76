"""The outside world: the model, ruff, ty, git and the sandbox."""
