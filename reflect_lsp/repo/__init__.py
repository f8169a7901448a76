"""Reads the versions of a repository, and finds what differs between them."""
