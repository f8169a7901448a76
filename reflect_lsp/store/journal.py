"""The record of a write to source files, from which the next run can end one that a kill cut short."""

import contextlib
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from reflect_lsp.settings.places import state_folder


@dataclass(frozen=True)
class Write:
    path: Path
    old: bytes | None
    """None for a file that is created."""
    new: bytes


@dataclass(frozen=True)
class Journal:
    name: str
    """Also names the write's scratch files."""
    writes: Sequence[Write]

    def keep(self) -> None:
        """Where the state folder cannot be written, the fix still is: each of its files is atomic by itself."""
        rows = [
            [str(one.path), None if one.old is None else one.old.hex(), one.new.hex()] for one in self.writes
        ]
        with contextlib.suppress(OSError):
            folder().mkdir(parents=True, exist_ok=True)
            # It holds source, which may be private.
            descriptor = os.open(folder() / self.name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            with open(descriptor, "w", encoding="ascii") as file:
                json.dump(rows, file)
                file.flush()
                os.fsync(file.fileno())

    def drop(self) -> None:
        with contextlib.suppress(OSError):
            (folder() / self.name).unlink()


def folder() -> Path:
    return state_folder() / "journals"


def kept_journals() -> Iterator[Journal]:
    """One that was cut short itself has no writes, since none had begun."""
    for path in sorted(folder().glob("*")):
        try:
            writes = [
                Write(Path(file), None if old is None else bytes.fromhex(old), bytes.fromhex(new))
                for file, old, new in json.loads(path.read_bytes())
            ]
        except OSError:
            continue
        except (ValueError, TypeError):
            writes = []
        yield Journal(path.name, writes)
