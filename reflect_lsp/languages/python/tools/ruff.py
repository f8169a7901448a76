"""ruff, run on text that need not be on disk, with our rules and none of a project's flags."""

import json
import os
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from reflect_lsp.findings import Candidate
from reflect_lsp.languages.diagnostic import Diagnostic
from reflect_lsp.processes import ToolError, death, isolating, run
from reflect_lsp.text.patch import Patch
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Edit, Span

# `--isolated` also spares us a project's `fix`, `exclude` and `required-version`.
_FLAGS = ("check", "--isolated", "--no-cache", "--no-fix", "--preview", "--exit-zero", "--output-format=json")
_BATCH = 500
_PACKAGE = "__init__.py"


@cache
def ruff_program() -> str:
    from ruff import find_ruff_bin  # type: ignore[import-untyped, unused-ignore]

    try:
        return str(find_ruff_bin())
    except FileNotFoundError:
        raise ToolError("ruff is missing; install reflect-lsp again") from None


async def run_ruff(
    snapshots: Sequence[Snapshot], codes: Sequence[str], options: Sequence[str]
) -> list[list[Diagnostic] | ToolError]:
    """The diagnostics of each snapshot. Syntax errors have the code `invalid-syntax`."""

    async def check(batch: Sequence[Snapshot]) -> list[list[Diagnostic]]:
        command = [ruff_program(), *_FLAGS, f"--select={','.join(codes)}", *options]
        if len(batch) == 1:
            items = await _output([*command, f"--stdin-filename={_name(batch[0])}", "-"], None, batch[0].data)
            return [[_diagnostic(item, batch[0]) for item in items]]
        found: list[list[Diagnostic]] = [[] for _ in batch]
        for item in await _check_copies(command, batch):
            copy = Path(item["filename"])
            index = int((copy.parent if copy.name == _PACKAGE else copy).stem.removeprefix("source"))
            found[index].append(_diagnostic(item, batch[index]))
        return found

    results: list[list[Diagnostic] | ToolError] = []
    for start in range(0, len(snapshots), _BATCH):
        results += await isolating(check, snapshots[start : start + _BATCH])
    return results


def _name(snapshot: Snapshot) -> str:
    """Some rules treat stubs and `__init__.py` apart. No other part of a path matters."""
    name = snapshot.path.name if snapshot.path else ""
    return name if name == _PACKAGE else "source.pyi" if name.endswith(".pyi") else "source.py"


def _copy_name(index: int, snapshot: Snapshot) -> str:
    """A folder for each file would take longer to make and remove than ruff takes to read it."""
    name = _name(snapshot)
    return f"source{index}/{name}" if name == _PACKAGE else name.replace(".", f"{index}.")


async def _check_copies(command: list[str], batch: Sequence[Snapshot]) -> Any:
    """Copies give ruff exactly the text under review, as UTF-8, in one run."""
    names = [_copy_name(index, snapshot) for index, snapshot in enumerate(batch)]
    try:
        with tempfile.TemporaryDirectory(prefix="reflect-ruff-") as folder:
            for name, snapshot in zip(names, batch, strict=True):
                Path(folder, name).parent.mkdir(exist_ok=True)
                Path(folder, name).write_bytes(snapshot.data)
            return await _output([*command, *names], Path(folder))
    except OSError as error:
        raise ToolError(f"ruff's scratch folder cannot be written: {error.strerror}") from None


async def _output(command: list[str], cwd: Path | None, stdin: bytes = b"") -> Any:
    env = {name: value for name, value in os.environ.items() if not name.startswith("RUFF_")}
    finished = await run(command, cwd=cwd, stdin=stdin, env=env)
    if finished.code == 2 and b"panic" not in finished.errors:
        raise ToolError(finished.complaint)
    if finished.code:
        raise death("ruff", finished.code)
    try:
        return json.loads(finished.output)
    except ValueError:
        raise ToolError(f"ruff's answer is not JSON: {finished.complaint}") from None


def _diagnostic(item: Any, snapshot: Snapshot) -> Diagnostic:
    def span(of: Any) -> Span:
        ends = (of["location"], of["end_location"])
        return Span(*(snapshot.lines.offset(end["row"] - 1, end["column"] - 1) for end in ends))

    fix, candidate = item["fix"], None
    if fix and fix["applicability"] in ("safe", "unsafe"):
        edits = tuple(sorted(Edit(span(edit), edit["content"]) for edit in fix["edits"]))
        candidate = Candidate(
            Patch.of(snapshot, edits),
            fix["message"] or "Apply ruff's fix",
            "ruff",
            fix["applicability"] == "safe",
        )
    return Diagnostic(item["code"] or item["name"], item["message"], span(item), candidate, name=item["name"])
