"""The language server: thin handlers over review and refine."""
