"""Reviewing files on disk, project by project: what the command line and the library share."""

from reflect_lsp.batch.reading import read_snapshot, selected
from reflect_lsp.batch.request import Request, Shard, UsageError
from reflect_lsp.batch.running import Batch

__all__ = ["Batch", "Request", "Shard", "UsageError", "read_snapshot", "selected"]
