"""A Python code reviewer that says how it knows, and checks its fixes."""

__version__ = "0.1.0"
