"""Defines the types in which every layer speaks of code. It reads no file, and knows no one language."""

from reflect_lsp.text.masking import MASK, Masker, inert, shortened
from reflect_lsp.text.patch import FileEdits, Patch, title_of
from reflect_lsp.text.phrases import did_you_mean, listed
from reflect_lsp.text.snapshot import FileUnit, Grammar, Position, Snapshot, UnreadableError
from reflect_lsp.text.spans import Edit, LineIndex, Span, apply_edits, cover
from reflect_lsp.text.syntax import MODULE, Tokens, Unit
