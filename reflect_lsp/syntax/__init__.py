"""Snapshots, units, anchoring and edits. Pure, and the only user of tree-sitter."""
