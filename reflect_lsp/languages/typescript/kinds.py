"""What a file of TypeScript or JavaScript is: a test, or something that nobody wrote by hand."""

import re
from pathlib import Path

from reflect_lsp.text.snapshot import Snapshot

_TEST_FILE = re.compile(
    r"(.*[._-])?(tests?|spec|test-d|bench|stories|cy|e2e)\.\w+|test[._-].*|setupTests\.\w+", re.I
)
_TEST_FOLDER = re.compile(
    r"_*(tests?|specs?|mocks|fixtures|e2e|cypress|test-d)_*|\w+[_-]tests|test[_-]\w+", re.I
)
_VENDORED = frozenset(
    {"vendor", "vendors", "vendored", "third_party", "third-party", "bower_components", ".yarn"}
)
_BUILT = frozenset({"dist", ".next", ".nuxt", "__generated__"})
_MINIFIED_NAME = re.compile(r".*[.-](min|bundle)\.\w+")
_GENERATED_NAME = re.compile(r".*[._](gen|generated|pb)\.(d\.)?\w+|\.pnp\..*")
_GENERATED = re.compile(
    rb"(?im)^\s*(?://|/?\*).*(?:@generated\b|\bdo not (?:edit|modify)\b(?! (?:below|above|the|these|this (?!file)))"
    rb"|\b(?:auto-?|automatically |file (?:is|was|has been) )generated\b)"
)
_OPENING_COMMENTS = re.compile(rb"(?:\xef\xbb\xbf)?(?:\s+|(?://|#!)[^\r\n]*|/\*.*?\*/)*+", re.DOTALL)
_SOURCE_MAP = b"\n//# sourceMappingURL="
_MINIFIED_LINE = 250
"""The mean length of its lines."""
_VIDEO_PACKET = 188


def is_javascript(snapshot: Snapshot) -> bool:
    return snapshot.path is not None and "ts" not in snapshot.path.suffix.lower()


def is_test(snapshot: Snapshot, root: Path) -> bool:
    """Tests and what supports them. The folders above the project's root say nothing."""
    path = snapshot.path
    folders = path.parent.relative_to(root).parts if path and path.is_relative_to(root) else ()
    return bool(path and _TEST_FILE.fullmatch(path.name)) or any(map(_TEST_FOLDER.fullmatch, folders))


def not_written_here(name: Path, data: bytes) -> str | None:
    """`name` counts from the repository's top."""
    if _VENDORED.intersection(name.parts[:-1]):
        return "it is vendored"
    # Qt's translations and MPEG's streams share the suffix.
    if data.startswith((b"<?xml", b"<!DOCTYPE TS")) or data[: 3 * _VIDEO_PACKET : _VIDEO_PACKET] == b"GGG":
        return "it is no source code"
    if _MINIFIED_NAME.fullmatch(name.name) or len(data) > _MINIFIED_LINE * (len(data.splitlines()) + 4):
        return "it is minified"
    opening = _OPENING_COMMENTS.match(data)
    is_marked = (
        opening and _GENERATED.search(opening[0].removeprefix(b"\xef\xbb\xbf"))
    ) or _SOURCE_MAP in data
    is_built = _BUILT.intersection(name.parts[:-1]) or _GENERATED_NAME.fullmatch(name.name)
    return "it is generated" if is_marked or is_built else None
