"""From a path and a range of lines to a snapshot and a span."""

from pathlib import Path

from reflect_lsp.app.request import UsageError
from reflect_lsp.text.decoding import MAX_BYTES, UnreadableError, check_limits
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span

_OTHER_LANGUAGES = frozenset(
    {".ipynb", ".md", ".rst", ".txt", ".toml", ".json", ".yml", ".yaml", ".cfg", ".js", ".ts"}
)


def read_snapshot(path: Path) -> Snapshot:
    """Raises UnreadableError."""
    if path.suffix.lower() in _OTHER_LANGUAGES:
        raise UnreadableError("is not a Python source file")
    try:
        # Reading a pipe or a device could take for ever.
        if not path.is_file():
            raise UnreadableError("is not a regular file" if path.exists() else "is a link to nothing")
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UnreadableError(f"cannot be read: {error.strerror}") from None
    if len(raw) > MAX_BYTES:
        raise UnreadableError(f"is larger than the limit of {MAX_BYTES // 1_000_000} MB")
    return Snapshot.from_bytes(raw, path)


def selected(snapshot: Snapshot, lines: tuple[int, int] | None) -> Span | None:
    """Raises UsageError."""
    if lines is None:
        return None
    last = snapshot.lines.covered(snapshot.span)[-1] + 1
    if not 1 <= lines[0] <= lines[1]:
        raise UsageError(f"lines {lines[0]}-{lines[1]} are no range: count from 1, the first before the last")
    if lines[0] > last:
        raise UsageError(f"lines {lines[0]}-{lines[1]} lie past the end of the file, which has {last}")
    return snapshot.line_range(lines[0], min(lines[1], last))


def given_snapshot(text: str | bytes, path: Path) -> Snapshot:
    """Bytes are decoded as Python would decode the file. Raises UnreadableError."""
    snapshot = Snapshot.from_bytes(text, path) if isinstance(text, bytes) else Snapshot.from_text(text, path)
    check_limits(snapshot.data)
    return snapshot
