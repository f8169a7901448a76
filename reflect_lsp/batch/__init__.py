"""Reviewing files on disk, project by project: what the command line and the library share."""

from reflect_lsp.batch.running import Batch, Request, UsageError, read_snapshot, selected

__all__ = ["Batch", "Request", "UsageError", "read_snapshot", "selected"]
