"""The log of refine runs: JSON lines, capped in size, the oldest going first."""

import json
import os
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

from reflect_lsp.store.writing import WriteError, exclusively, replace_file

FORMAT = 1
SIZE_LIMIT = 2_000_000


class RunLog:
    def __init__(self, folder: Path) -> None:
        self.path = folder / "runs.jsonl"

    def append(self, entry: Mapping[str, object]) -> None:
        """Raises WriteError."""
        stamped = {**entry, "version": FORMAT, "time": datetime.now(UTC).isoformat(timespec="seconds")}
        line = json.dumps(stamped).encode() + b"\n"
        with exclusively(self.path):
            try:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                with open(self.path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                    # A kill may have left half a line.
                    file.seek(max(0, file.tell() - 1))
                    file.write(line if file.read(1) in (b"", b"\n") else b"\n" + line)
                if self.path.stat().st_size > SIZE_LIMIT:
                    replace_file(self.path, self.path.read_bytes()[-SIZE_LIMIT // 2 :].partition(b"\n")[2])
            except OSError as error:
                raise WriteError(f"cannot be written: {error.strerror}", self.path) from None
