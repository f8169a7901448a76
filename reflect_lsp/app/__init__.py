"""This package is the only wiring: it turns settings into a `Context`."""
