"""Reads and writes `.reflect/dismissed.jsonl`. It has one finding a line, sorted, so that branches merge."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from reflect_lsp.settings.files import Disk, Files, TableError, decode_text, read_table
from reflect_lsp.store.writing import WriteError, exclusively, replace_file

FORMAT = 1
FILE = Path(".reflect", "dismissed.jsonl")


@dataclass(frozen=True, kw_only=True)
class Dismissal:
    path: str = ""
    """It counts from the project's root. It comes first, so that sorted lines keep a file's entries together."""
    symbol: str = ""
    rule: str = ""
    id: str
    statement: str = ""
    """A model's finding has this hash of its statement, which covers whatever else a model only says of that one."""
    claim: str = ""
    """A model's finding that no test had proved has this hash of its message."""
    shape: str = ""
    """It is a hash of the statement as any formatter leaves it, and of the occurrence."""
    symptoms: tuple[str, ...] = ()
    """A run's finding has these hashes of its failures, which another review may blame on another statement."""
    reason: str = ""
    version: int = FORMAT


@dataclass(frozen=True)
class Dismissed:
    entries: tuple[Dismissal, ...] = ()
    problems: tuple[str, ...] = ()


def _lines(root: Path, files: Files) -> list[str]:
    return decode_text(files.read(root / FILE) or b"").split("\n")


def _parse(line: str) -> Dismissal:
    """Keys that a later release adds are passed over."""
    try:
        table = json.loads(line)
    except (ValueError, RecursionError):
        conflict = line.startswith(("<<<<<<<", "=======", ">>>>>>>"))
        why = "is a merge conflict's marker; keep both sides" if conflict else "is not JSON"
        raise TableError(why) from None
    values, _ = read_table(Dismissal, table if isinstance(table, dict) else {})
    if "id" not in values:
        raise TableError("has no `id`")
    if values.get("version", FORMAT) > FORMAT:
        raise TableError(f"is in format {values['version']}, which needs a newer reflect-lsp")
    return Dismissal(**{**values, "id": values["id"].strip().lower()})


def _line(entry: Dismissal) -> str:
    table = {key: value for key, value in asdict(entry).items() if value or key not in ("claim", "symptoms")}
    return json.dumps(table, ensure_ascii=False)


def read_dismissals(root: Path, files: Files | None = None) -> Dismissed:
    try:
        lines = _lines(root, files or Disk())
    except (TableError, OSError) as error:
        return Dismissed(problems=(str(error),))
    entries, problems = [], []
    for number, line in enumerate(lines, 1):
        try:
            entries += [_parse(line)] if line.strip() else []
        except TableError as error:
            problems.append(f"line {number} {error}")
    return Dismissed(tuple(entries), tuple(problems))


def update_dismissals(root: Path, add: Iterable[Dismissal] = (), remove: Iterable[str] = ()) -> None:
    """Adds entries, replacing any with the same id, and removes by id. Raises WriteError.

    Every other line stays as it is, even one that cannot be read.
    """
    added = {entry.id: _line(entry) for entry in add}
    gone = {*added, *remove}

    def stays(line: str) -> bool:
        try:
            return _parse(line).id not in gone
        except TableError:
            return bool(line.strip())

    with exclusively(root / FILE):
        try:
            kept = set(filter(stays, _lines(root, Disk())))
            (root / FILE).parent.mkdir(exist_ok=True)
        except (TableError, OSError) as error:
            raise WriteError(str(error), root / FILE) from None
        text = "".join(f"{line}\n" for line in sorted(kept | set(added.values())))
        replace_file(root / FILE, text.encode(errors="backslashreplace"))
