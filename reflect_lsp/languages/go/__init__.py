"""Reviews Go."""
