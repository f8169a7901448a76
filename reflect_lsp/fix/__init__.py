"""Fixing faults: the revisers, the verifier and the refine loop."""
