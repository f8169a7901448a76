"""What a Go file is: a test, or something that nobody wrote by hand."""

import re
from pathlib import Path

from reflect_lsp.text.snapshot import Snapshot

_GENERATED = re.compile(rb"(?m)^(?:\xef\xbb\xbf)?// Code generated .* DO NOT EDIT\.\r?$")
_PACKAGE = re.compile(rb"(?m)^package ")


def is_test(snapshot: Snapshot, root: Path) -> bool:
    """Tests and what supports them. The folders above the project's root say nothing."""
    path = snapshot.path
    folders = path.parent.relative_to(root).parts if path and path.is_relative_to(root) else ()
    return bool(path and path.name.endswith("_test.go")) or "testdata" in folders


def not_written_here(name: Path, data: bytes) -> str | None:
    """`name` counts from the repository's top."""
    if {"vendor", "third_party"}.intersection(name.parts[:-1]):
        return "it is vendored"
    if "testdata" in name.parts[:-1]:
        return "it is test data, which Go does not build"
    clause = _PACKAGE.search(data)
    return "it is generated" if _GENERATED.search(data, 0, clause.start() if clause else 0) else None
