"""Which files of TypeScript are JavaScript, and which are tests."""

import re
from pathlib import Path

from reflect_lsp.text.snapshot import Snapshot

_TEST_FILE = re.compile(
    r"(.*[._-])?(tests?|spec|test-d|bench|stories|cy|e2e)\.\w+|test[._-].*|setupTests\.\w+", re.I
)
_TEST_FOLDER = re.compile(
    r"_*(tests?|specs?|mocks|fixtures|e2e|cypress|test-d)_*|\w+[_-]tests|test[_-]\w+", re.I
)


def is_javascript(snapshot: Snapshot) -> bool:
    return snapshot.path is not None and "ts" not in snapshot.path.suffix.lower()


def is_test(snapshot: Snapshot, root: Path) -> bool:
    """Tests and what supports them. The folders above the project's root say nothing."""
    path = snapshot.path
    folders = path.parent.relative_to(root).parts if path and path.is_relative_to(root) else ()
    return bool(path and _TEST_FILE.fullmatch(path.name)) or any(map(_TEST_FOLDER.fullmatch, folders))
