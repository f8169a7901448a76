"""This package keeps what outlives a run: the cache, dismissals, memory and the run log."""
