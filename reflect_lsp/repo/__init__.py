"""Versions of a repository, and what differs between them."""
