"""Keeping a change from switching off its own review, by a setting or by a comment."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from reflect_lsp.findings import Failure, Report
from reflect_lsp.languages.python.syntax.nodes import node_at
from reflect_lsp.languages.python.tools.ruff_config import FILE_NAMES
from reflect_lsp.repo.git import Repository
from reflect_lsp.review.ignore_comments import SUPPRESSION
from reflect_lsp.review.rules.rulebook import Rulebook
from reflect_lsp.settings.files import Files
from reflect_lsp.settings.loading import load_settings
from reflect_lsp.settings.tables import TableError, lookup, parse_toml
from reflect_lsp.store import dismissals
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Edit, Span

_OTHER_TOOLS = re.compile(r"#\s*(?:nosec|pyright|pylint|mypy|doctest)", re.IGNORECASE)


def _table(path: Path, files: Files, tool: str) -> object:
    try:
        raw = files.read(path)
        return lookup(parse_toml(raw or b""), "tool", tool) if path.name == "pyproject.toml" else raw
    except (TableError, OSError) as error:
        return str(error)


def _differs(path: Path, base: Files, head: Files, tool: str) -> bool:
    return _table(path, base, tool) != _table(path, head, tool)


def changes_ty_settings(path: Path, base: Files, head: Files) -> bool:
    return path.name in ("pyproject.toml", "ty.toml") and _differs(path, base, head, "ty")


def own_settings(
    changed: Iterable[Path], base: Files, head: Files, repository: Repository, overrides: Mapping[str, Any]
) -> Report:
    """Names the settings that a change edits, and checks them: once merged, they review every other change."""
    edited: dict[Path, Path] = {}
    for path in changed:
        ours = next((parent for parent in path.parents if parent.name == ".reflect"), None)
        is_setting = path.name in (*FILE_NAMES, "ty.toml") or (ours and ours.is_relative_to(repository.top))
        if is_setting and any(_differs(path, base, head, tool) for tool in ("reflect", "ruff", "ty")):
            edited[path] = (ours or path).parent
    failures: list[Failure] = []
    for root in dict.fromkeys(edited.values()):
        loaded = load_settings(root, overrides, head)
        failures += (
            Failure(problem.path, "settings", problem.message, "usage") for problem in loaded.problems
        )
        failures += Rulebook(root, head, loaded.settings).failures
        problems = dismissals.read_dismissals(root, head).problems
        failures += (Failure(root / dismissals.FILE, "settings", problem, "usage") for problem in problems)
    names = ", ".join(sorted(map(repository.name, edited)))
    notes = [
        f"The change edits {names}. It is reviewed by the base's settings; its own count once it is merged"
    ]
    return Report(failures=tuple(failures), notes=tuple(notes) if edited else ())


def _suppressions(snapshot: Snapshot) -> list[Span]:
    spans, text, done, offset = [], snapshot.text, 0, 0
    for found in SUPPRESSION.finditer(text):
        offset, done = offset + len(text[done : found.start()].encode()), found.start()
        span = Span(offset, offset + len(found[0].encode()))
        if (
            not _OTHER_TOOLS.match(found[0])
            and node_at(snapshot.root, Span(offset, offset + 1)).type == "comment"
        ):
            spans.append(span)
    return spans


def added_comments(pairs: Sequence[tuple[Snapshot | None, Snapshot | None]]) -> dict[Snapshot, list[Span]]:
    """The suppression comments that each file's head has and its base lacks.

    A comment is not new when its line moved, or when its line was edited and it stayed.
    """
    old = [
        (index, before, span)
        for index, (before, _) in enumerate(pairs)
        if before
        for span in _suppressions(before)
    ]
    new = [
        (index, after, span)
        for index, (_, after) in enumerate(pairs)
        if after
        for span in _suppressions(after)
    ]

    def keys(index: int, snapshot: Snapshot, span: Span) -> tuple[object, ...]:
        line = "".join(snapshot.slice(snapshot.lines.whole(span)).split())
        comment, symbol = "".join(snapshot.slice(span).split()), snapshot.unit_at(span.start).symbol
        # Alone on its line, a comment can silence a whole file, so it does not move to another.
        alone = line.startswith("#")
        return (
            (index, line, comment),
            (index if alone else None, line, comment),
            (index, symbol, comment, alone),
        )

    for level in range(3):
        spare = Counter(keys(*comment)[level] for comment in old)
        wanted = Counter(keys(*comment)[level] for comment in new)
        old = [comment for comment in old if not _take(wanted, keys(*comment)[level])]
        new = [comment for comment in new if not _take(spare, keys(*comment)[level])]
    added: dict[Snapshot, list[Span]] = {}
    for _, snapshot, span in new:
        added.setdefault(snapshot, []).append(span)
    return added


def _take(counts: Counter[object], key: object) -> bool:
    counts[key] -= 1
    return counts[key] >= 0


def blanked(snapshot: Snapshot, comments: Iterable[Span]) -> Snapshot:
    """A copy in which those comments say nothing, with every offset as it was."""
    edits = [Edit(span, "#".ljust(span.end - span.start)) for span in comments]
    return snapshot.edited(edits) if edits else snapshot
