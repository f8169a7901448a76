"""Further reports of one run, each written to a file."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import click

from reflect_lsp.app.languages import is_source
from reflect_lsp.app.request import UsageError
from reflect_lsp.findings import Failure
from reflect_lsp.repo.work_tree import WorkTree
from reflect_lsp.report import NAMES, render
from reflect_lsp.report.summary import Summary
from reflect_lsp.report.text import failure_lines
from reflect_lsp.settings.places import absolute
from reflect_lsp.settings.tables import did_you_mean
from reflect_lsp.store import dismissals
from reflect_lsp.store.writing import WriteError, replace_file


@dataclass(frozen=True)
class Output:
    format: str
    path: Path


def read_outputs(values: Sequence[str], reviewed: Sequence[str]) -> list[Output]:
    """Checked before the review, so that a slip costs no tokens. Raises UsageError."""
    outputs: list[Output] = []
    for value in values:
        name, _, file = (part.strip() for part in value.partition("="))
        if not file or file == "-":
            raise UsageError(f"--output takes FORMAT=FILE, such as sarif=reflect.sarif, not {value!r}")
        if name not in NAMES:
            raise UsageError(f"--output knows {', '.join(NAMES)}, not `{name}`{did_you_mean(name, NAMES)}")
        path = Path(os.path.abspath(os.path.expanduser(file)))
        if problem := _problem(path, outputs, reviewed):
            raise UsageError(f"--output cannot write {file}: {problem}")
        outputs.append(Output(name, path))
    return outputs


def _problem(path: Path, earlier: Sequence[Output], reviewed: Sequence[str]) -> str | None:
    nearest = next(parent for parent in path.parents or [path] if os.path.exists(parent))
    if os.path.isdir(path):
        return "it is a folder"
    if is_source(path) or _is_script(path) or absolute(path) in map(absolute, reviewed):
        return "it is source code, and a report would replace it"
    if path.suffix.lower() == ".toml" or absolute(path).match(str(dismissals.FILE)):
        return "it holds settings, and a report would replace it"
    if any(output.path == path for output in earlier):
        return "it is named twice"
    if not os.path.exists(path) and not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        return f"{nearest} is not a folder that can be written"
    return None


def _is_script(path: Path) -> bool:
    with contextlib.suppress(OSError):
        return not path.is_symlink() and not _is_stream(path) and WorkTree(path.parent).read(path, 2) == b"#!"
    return False


def write_outputs(outputs: Sequence[Output], summary: Summary) -> tuple[Failure, ...]:
    failures = []
    for output in outputs:
        text = render(output.format, summary)
        if output.format == "text":
            # On a terminal these go to standard error.
            text = "\n".join([*failure_lines(summary.report.failures), text])
        raw = f"{click.unstyle(text)}\n".encode(errors="backslashreplace")
        try:
            output.path.parent.mkdir(parents=True, exist_ok=True)
            if _is_stream(output.path):
                with output.path.open("ab") as stream:
                    stream.write(raw)
            else:
                # A checkout can put a link where the report goes, to have another file overwritten.
                if output.path.is_symlink():
                    output.path.unlink()
                replace_file(output.path, raw)
        except OSError as error:
            failures.append(Failure(output.path, "writer", f"cannot be written: {error.strerror}"))
        except WriteError as error:
            failures.append(Failure(output.path, "writer", str(error)))
    return tuple(failures)


def _is_stream(path: Path) -> bool:
    """A pipe or a device cannot be replaced, and /dev/stderr may stand for a file that holds a log."""
    return path.is_relative_to("/dev") or (path.exists() and not path.is_file())
