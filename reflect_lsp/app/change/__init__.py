"""Reviewing a change: what `--diff` and `--staged` add to a batch."""

from reflect_lsp.app.change.scope import Scope
from reflect_lsp.app.change.tree import ChangedTree

__all__ = ["ChangedTree", "Scope"]
