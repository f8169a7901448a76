"""Where the tools found faults in one version of a repository, so that comparing it again starts none of them.

No message is kept, since one can quote a secret. A finding that is to be shown is asked for anew.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from reflect_lsp.app.dependents import Dependents, dependents_of
from reflect_lsp.app.languages import LANGUAGES
from reflect_lsp.app.project import Project
from reflect_lsp.critique.driver import analyse
from reflect_lsp.critique.tools import MISSING_PACKAGE
from reflect_lsp.findings import Finding, Report, Reviewed
from reflect_lsp.repo.change import Change
from reflect_lsp.repo.git import Repository
from reflect_lsp.settings.files import stamp
from reflect_lsp.store.cache import cache_key, digest
from reflect_lsp.store.memo import Codec
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span
from reflect_lsp.version import VERSION

_VARIABLES = ("GO", "PYTHON", "TY_", "VIRTUAL_ENV", "CONDA_PREFIX", "NODE_PATH")
_MOST_FILES = 30_000
"""Where git ignores more files than this, to look at each would cost more than the cache spares."""
_NOTES = ""
_ROWS = Codec[dict[str, Any]](dict, lambda stored: {name: list(rows) for name, rows in stored.items()})


class ToolCache:
    def __init__(self) -> None:
        self._ignored: list[Path] | None = None

    async def dependents(self, project: Project, change: Change) -> Dependents:
        key = cache_key("dependents", identity_of(change), sorted(LANGUAGES.with_tools()))
        if stored := project.memo.recall(key, _ROWS):
            return Dependents(frozenset(map(Path, stored["paths"])), frozenset(stored["languages"]))
        found = await dependents_of(change.head, change.edits())
        project.memo.keep(
            key, _ROWS, {"paths": list(map(str, found.paths)), "languages": list(found.languages)}
        )
        return found

    async def analyse(
        self, project: Project, change: Change, identity: str, snapshots: Sequence[Snapshot]
    ) -> Report:
        """What the free critics say of some files of a change's head. Only the findings' rules and places count."""
        key = await self._key(project, identity, {snapshot.grammar.name for snapshot in snapshots})
        stored = (key and project.memo.recall(key, _ROWS)) or {}
        names = {snapshot: digest(str(snapshot.path), snapshot.data) for snapshot in snapshots}
        due = {snapshot.path: snapshot for snapshot in snapshots if names[snapshot] not in stored}
        known = [
            _loaded(snapshot, *stored[names[snapshot]]) for snapshot in snapshots if snapshot.path not in due
        ]
        report = Report.merged([*known, Report(notes=tuple(stored.get(_NOTES, ())))])
        if not due:
            return report
        context = (await project.context(change.head, change)).with_buffers(snapshots)
        fresh = await analyse(context, list(due.values()))
        rows: dict[Path | None, tuple[list[str], list[object]]] = {path: ([], []) for path in due}
        for file in fresh.reviewed:
            rows[file.path][0].extend(file.by)
        for one in fresh.findings:
            package = one.message if one.rule == MISSING_PACKAGE else ""
            rows[one.path][1].append([one.engine, one.rule, one.span.start, one.span.end, package])
        report = replace(Report.merged([report, fresh]), notes=fresh.notes or report.notes)
        if key and not fresh.failures:
            stored |= {names[snapshot]: rows[path] for path, snapshot in due.items()}
            project.memo.keep(key, _ROWS, stored | {_NOTES: report.notes})
        return report

    async def _key(self, project: Project, identity: str, languages: set[str]) -> str | None:
        """The tools also read what git ignores, and what is installed. None where that is too much to look at."""
        if self._ignored is None:
            repository = Repository.around(project.history.top)
            self._ignored = sorted(await repository.untracked(ignored=True)) if repository else []
        outside = sorted(
            {path for name in languages for path in await project.toolchains[name].outside_inputs()}
        )
        toolchains = [language.toolchain for language in LANGUAGES.with_tools().values()]

        def is_read(path: Path) -> bool:
            return any(toolchain.reads(path) for toolchain in toolchains)

        files = list(
            islice((file for top in (*self._ignored, *outside) for file in _files(top, is_read)), _MOST_FILES)
        )
        stamps = [
            (str(path), stamp(path)) for path in (*filter(None, files), *filter(os.path.isfile, outside))
        ]
        variables = {name: value for name, value in os.environ.items() if name.startswith(_VARIABLES)}
        settings = (project.root, type(project.files), project.settings.exclude, project.rulebook.rules)
        key = cache_key("analysis", identity, repr(settings), variables, stamps)
        return key if len(files) < _MOST_FILES else None


def identity_of(change: Change, at_base: bool = False) -> str:
    """Our own version, the base's commit, and the head's text of each file that differs from that."""
    head, edits = change.head, []
    for path in () if at_base else sorted({*change.moves, *change.gone, *change.unadded}):
        text = head.tree.deep_stamp(path) if head.tree.is_folder(path) else head.read(path)
        edits.append((path, change.moves.get(path), text and digest(text)))
    return digest(
        repr([VERSION, stamp(Path(__file__)), head.top, change.base and change.base.tree.commit, edits])
    )


def _files(top: Path, is_read: Callable[[Path], bool]) -> Iterator[Path | None]:
    """What the tools may read at or under a path, and None for each other file."""
    yield top if is_read(top) else None
    for parent, folders, names in os.walk(top):
        name = os.path.basename(parent)
        if name in ("site-packages", "node_modules"):
            # An installer replaces a package's folder whole.
            yield from (Path(parent, entry) for entry in sorted((*folders, *names)))
            folders.clear()
        elif "pyvenv.cfg" in names or name.endswith((".git", "_cache", "__pycache__")):
            folders.clear()
        else:
            folders.sort()
            yield from (path if is_read(path) else None for path in map(Path(parent).joinpath, sorted(names)))


def _loaded(snapshot: Snapshot, reviewers: list[str], places: list[Any]) -> Report:
    findings = (
        Finding(snapshot, Span(start, end), engine, engine, rule, "logic", "minor", "tool", package)
        for engine, rule, start, end, package in places
    )
    reviewed = (Reviewed(snapshot.path, tuple(reviewers)),) if snapshot.path and reviewers else ()
    return Report(tuple(findings), reviewed=reviewed)
