"""Defines snapshots, spans, units, edits and masking. It reads no file, and knows no one language."""
