"""Keeps a change from switching off its own review, by a setting or by a comment."""

import os
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import Any

from reflect_lsp.app.languages import LANGUAGES, grammar_named
from reflect_lsp.critique.matching import unpaired
from reflect_lsp.critique.rules import Rulebook
from reflect_lsp.findings import Failure, Report
from reflect_lsp.languages import Edits
from reflect_lsp.repo import Change, History, StoredTree, Tree
from reflect_lsp.settings import has_tools
from reflect_lsp.settings.files import tool_table
from reflect_lsp.settings.loading import load_settings, wrong_setting
from reflect_lsp.store import dismissals
from reflect_lsp.text import Edit, Snapshot, Span

_OTHER_TOOLS = re.compile(r"#\s*(?:nosec|pyright|pylint|mypy|doctest)", re.IGNORECASE)


def guarded(change: Change, history: History, overrides: Mapping[str, Any]) -> tuple[Change, Report]:
    """Puts the base's settings into a change's head, and reports the settings that the change edits."""
    base = change.base and change.base.tree
    assert isinstance(base, StoredTree)
    head, paths = change.head.tree, list(dict.fromkeys((*change.moves, *change.gone)))
    for name in filter(has_tools, load_settings(base.top, overrides, base).settings.languages):
        grammar_named(name)
    report, kept = _own_settings(paths, base, head, overrides), {}
    for path, language in product(paths, LANGUAGES.with_tools().values()):
        # A type checker takes its settings from the checkout, and not from us.
        if any(language.analysers[tool] == "types" for tool in language.reconfigured(path, base, head)):
            kept[path] = base.blobs.get(str(path))
    if not kept:
        return change, report
    if isinstance(head, StoredTree):
        tree = head.overlaid(kept)
    else:
        tree = base.overlaid({**dict.fromkeys(change.gone), **kept}, filter(os.path.isfile, change.moves))
    return change.with_head(history.revision_of(tree)), report


def _own_settings(changed: Iterable[Path], base: Tree, head: Tree, overrides: Mapping[str, Any]) -> Report:
    """Names the settings that a change edits, and checks them: once merged, they review every other change."""
    edited: dict[Path, Path] = {}
    for path in changed:
        ours = next((p for p in path.parents if p.name == ".reflect" and p.is_relative_to(base.top)), None)
        is_ours = ours or path.name == "pyproject.toml"
        edits_ours = is_ours and tool_table(path, base, "reflect") != tool_table(path, head, "reflect")
        if edits_ours or any(one.reconfigured(path, base, head) for one in LANGUAGES.with_tools().values()):
            edited[path] = (ours or path).parent
    failures: list[Failure] = []
    for root in dict.fromkeys(edited.values()):
        loaded = load_settings(root, overrides, head)
        failures += loaded.problems
        failures += Rulebook(root, head, loaded.settings, grammar_named).failures
        problems = dismissals.read_dismissals(root, head).problems
        failures += (wrong_setting(root / dismissals.FILE, problem) for problem in problems)
    names = ", ".join(sorted(path.relative_to(base.top).as_posix() for path in edited))
    note = f"The change edits {names}. It is reviewed by the base's settings; its own count once it is merged"
    return Report(failures=tuple(failures), notes=(note,) if edited else ())


def _suppressions(path: Path, snapshot: Snapshot) -> Iterator[tuple[Path, Snapshot, Span]]:
    text, done, offset = snapshot.text, 0, 0
    for found in snapshot.grammar.suppression.finditer(text):
        offset, done = offset + len(text[done : found.start()].encode()), found.start()
        span = Span(offset, offset + len(found[0].encode()))
        if not _OTHER_TOOLS.match(found[0]) and snapshot.syntax.comments_in(Span(offset, offset + 1)):
            yield path, snapshot, span


def added_comments(edits: Edits) -> dict[Snapshot, list[Span]]:
    """Returns the suppression comments that each file's head has and its base lacks.

    A comment is not new when its line moved, or when its line was edited and it stayed.
    """
    old = [one for path, (before, _) in edits.items() if before for one in _suppressions(path, before)]
    new = [one for path, (_, after) in edits.items() if after for one in _suppressions(path, after)]

    def keys(path: Path, snapshot: Snapshot, span: Span) -> tuple[Hashable, ...]:
        line = "".join(snapshot.slice(snapshot.lines.whole(span)).split())
        comment, symbol = "".join(snapshot.slice(span).split()), snapshot.unit_at(span.start).symbol
        # Alone on its line, a comment can silence a whole file, so it does not move to another.
        alone = line.startswith(snapshot.grammar.comment)
        moved = (path if alone else None, line, comment)
        return (path, line, comment), moved, (path, symbol, comment, alone)

    added: dict[Snapshot, list[Span]] = {}
    for _, snapshot, span in unpaired(new, old, lambda comment: keys(*comment)):
        added.setdefault(snapshot, []).append(span)
    return added


def blanked(snapshot: Snapshot, comments: Iterable[Span]) -> Snapshot:
    """Returns a copy in which those comments say nothing, with every offset as it was."""
    edits = []
    for span in comments:
        # What opens or closes a block comment has to stay, or the code after it would go with it.
        text = snapshot.slice(span)
        opening = next((mark for mark in ("/*", "//", "#") if text.startswith(mark)), "")
        closing = "*/" * text.endswith("*/")
        edits.append(Edit(span, opening.ljust(span.end - span.start - len(closing)) + closing))
    return snapshot.edited(edits) if edits else snapshot
