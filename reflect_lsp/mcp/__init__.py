"""Serves coding agents, with the Model Context Protocol on standard input and output."""
