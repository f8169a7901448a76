"""What outlives a run: the cache, dismissals, memory and the run log."""
