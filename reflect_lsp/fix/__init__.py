"""This package turns findings into verified fixes."""
