"""Snapshots, spans, units, edits and masking. Pure, and of no one language."""
