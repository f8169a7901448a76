"""Which Go files are tests."""

from pathlib import Path

from reflect_lsp.text.snapshot import Snapshot


def is_test(snapshot: Snapshot, root: Path) -> bool:
    """Tests and what supports them. The folders above the project's root say nothing."""
    path = snapshot.path
    folders = path.parent.relative_to(root).parts if path and path.is_relative_to(root) else ()
    return bool(path and path.name.endswith("_test.go")) or "testdata" in folders
