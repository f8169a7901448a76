"""A `Request` holds what a caller asks of a batch."""

import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from reflect_lsp.findings import UsageError
from reflect_lsp.settings import Settings
from reflect_lsp.settings.places import absolute
from reflect_lsp.store.database import Cache
from reflect_lsp.text import Snapshot, Span, cover

if TYPE_CHECKING:
    from reflect_lsp.model.client import ModelClient

ClientFactory = Callable[[Settings, Cache], "ModelClient"]
HERE = (".",)
"""This very object stands for no path being named."""


class Shard(NamedTuple):
    """A shard is one of `total` parts, counted from 1."""

    part: int
    total: int

    def holds(self, name: str) -> bool:
        """Only the name decides, so a file stays with the shard that has its cache when others come and go."""
        digest = hashlib.sha256(os.fsencode(name)).digest()
        return int.from_bytes(digest[:8]) % self.total == self.part - 1


@dataclass(frozen=True)
class Request:
    """Raises UsageError for parts that contradict each other."""

    paths: Sequence[str | Path] = HERE
    text: str | bytes | None = None
    """It stands in for the contents of the one path, which need not exist."""
    lines: tuple[int, int] | None = None
    goal: str | None = None
    show_all: bool = False
    suggest: bool = False
    fix: bool = False
    settings: Mapping[str, Any] = field(default_factory=dict)
    diff: str | None = None
    """Only what was brought in since the merge base with this ref is reported."""
    staged: bool = False
    """The index is reviewed, against HEAD unless `diff` is given."""
    settings_from_base: bool = False
    """The base says how to review, so that a change cannot switch off its own review."""
    allow_new_ignores: bool = False
    """With `settings_from_base`, the suppression comments that the change adds are honoured."""
    force_exclude: bool = False
    """`exclude` holds for files that are named, too."""
    shard: Shard | None = None
    dry_run: bool = False
    show_dismissed: bool = False
    keep_proof: bool = False
    """Each reproduced finding's proof is added to the project's tests."""
    free: bool = False
    """No model is asked and no code is run: the tools review, and the rest comes from the cache."""
    tokens: int | None = None
    """The batch spends at most this, where it is less than `max-tokens`."""
    most_fixes: int | None = None
    """Fixes are looked for only for this many of the worst findings, since each takes time and perhaps a request."""
    client: ClientFactory | None = None
    """It makes each project's model client, in place of the usual one."""

    def __post_init__(self) -> None:
        given, (part, total) = self.text is not None, self.shard or (1, 1)
        is_one_file = len(self.places) == 1 and not os.path.isdir(self.places[0])
        for wrong, message in (
            (not 1 <= part <= total, f"there is no shard {part} of {total}: count from 1 up to the total"),
            (self.fix and given, "fixes cannot be written to a file whose text was given; use --suggest"),
            (self.fix and self.staged, "fixes are not written to the index; use --suggest with --staged"),
            (self.fix and self.dry_run, "a dry run writes nothing; use --suggest to see the fixes"),
            (self.keep_proof and (given or self.staged), "--keep-proof writes tests for saved files only"),
            (self.keep_proof and self.dry_run, "a dry run writes nothing, so it keeps no proof"),
            (self.staged and given, "give --staged or the text to review, not both"),
            (self.diff is not None and not self.diff.strip(), "--diff needs a ref, such as origin/main"),
            (self.settings_from_base and not self.is_change, "--settings-from-base needs --diff or --staged"),
            ((self.lines or given) and not is_one_file, "lines or text can be given for exactly one file"),
        ):
            if wrong:
                raise UsageError(message)

    @cached_property
    def places(self) -> list[Path]:
        """Returns the absolute form of each path, once."""
        return list(dict.fromkeys(map(absolute, self.paths)))

    @property
    def is_change(self) -> bool:
        return self.diff is not None or self.staged


def selected(snapshot: Snapshot, lines: tuple[int, int] | None) -> Span | None:
    """Returns the span of some lines of the saved file, counted from 1. Raises UsageError."""
    if lines is None:
        return None
    last = snapshot.lines.covered(snapshot.span)[-1] + 1
    if not 1 <= lines[0] <= lines[1]:
        raise UsageError(f"lines {lines[0]}-{lines[1]} are no range: count from 1, the first before the last")
    if snapshot.layout:
        rows = (row for cell in snapshot.cells for row in snapshot.lines.covered(cell.span))
        spans = map(snapshot.lines.span, rows)
        if chosen := [span for span in spans if lines[0] <= snapshot.file_lines(span)[0] <= lines[1]]:
            return cover(chosen)
        raise UsageError(f"lines {lines[0]}-{lines[1]} of the file, as it is saved, hold no code of a cell")
    if lines[0] > last:
        raise UsageError(f"lines {lines[0]}-{lines[1]} lie past the end of the file, which has {last}")
    return snapshot.line_range(lines[0], min(lines[1], last))
