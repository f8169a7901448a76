"""Defines the types in which every layer speaks of code. It reads no file, and knows no one language."""

from reflect_lsp.text.limits import UnreadableError
from reflect_lsp.text.patch import FileEdits, Patch
from reflect_lsp.text.snapshot import FileUnit, Grammar, Snapshot
from reflect_lsp.text.spans import Edit, Span, cover
from reflect_lsp.text.units import Unit

__all__ = [
    "Edit",
    "FileEdits",
    "FileUnit",
    "Grammar",
    "Patch",
    "Snapshot",
    "Span",
    "Unit",
    "UnreadableError",
    "cover",
]
