"""Serves editors by the Language Server Protocol, with thin handlers over review and refine."""
