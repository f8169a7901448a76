"""Remembers where the tools found faults in a version of a repository, so that a rerun starts none of them.

No message is kept, since one can quote a secret. A finding that is to be shown is asked for anew.
"""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from reflect_lsp.app.dependents import Dependents, dependents_of, is_read_by_tools
from reflect_lsp.app.languages import grammar_named
from reflect_lsp.app.project import Project
from reflect_lsp.critique.driver import analyse
from reflect_lsp.critique.tools import MISSING_PACKAGE
from reflect_lsp.findings import Finding, Report, Reviewed
from reflect_lsp.languages import grouped
from reflect_lsp.repo import Change, StoredTree
from reflect_lsp.repo.git import Repository
from reflect_lsp.settings.files import stamp
from reflect_lsp.settings.languages import has_tools, known_for
from reflect_lsp.store.cache import cache_key, digest
from reflect_lsp.text import Snapshot, Span
from reflect_lsp.version import VERSION

_VARIABLES = ("PYTHON", "TY_", "VIRTUAL_ENV", "CONDA_PREFIX", "NODE_PATH")
_MOST_FILES = 30_000
"""To look at more files in one folder would cost more than the cache spares."""


class ToolCache:
    """Serves the comparison of one change with its bases."""

    def __init__(self, change: Change, untracked_folders: Sequence[Path]) -> None:
        self._change, self._untracked_folders, self._stamps = change, untracked_folders, cache(_stamps)
        self._unversioned: list[Path] | None = None
        head, self._edits = change.head, dict[Path, str]()
        for path in sorted({*change.moves, *change.gone, *change.unadded}):
            text = head.tree.deep_stamp(path) if head.tree.is_folder(path) else head.read(path)
            self._edits[path] = repr((path, change.moves.get(path), text and digest(text)))
        assert change.base and isinstance(change.base.tree, StoredTree)
        self._checked_out = digest(*change.base.tree.blobs)
        """A sparse checkout has only some of the commit's files."""

    async def dependents(self, project: Project) -> Dependents:
        """Loads the repository's languages first, since an edit of go.mod bears on files that nobody has read."""
        head = self._change.head
        key = cache_key("dependents", self._identity(self._change), project.settings.languages)
        if not (stored := project.memo.recall(key, dict[str, Any])):
            samples = {name.rpartition(".")[2]: name for name in await head.tree.names(head.top)}
            stored = {"in use": list(filter(has_tools, {known_for(Path(n)).name for n in samples.values()}))}
        for name in stored["in use"]:
            grammar_named(name)
        if "paths" not in stored:
            found = await dependents_of(head, self._change.edits())
            stored |= {"paths": list(map(str, found.paths)), "languages": list(found.languages)}
            project.memo.keep(key, stored)
        return Dependents(frozenset(map(Path, stored["paths"])), frozenset(stored["languages"]))

    async def analyse(self, project: Project, version: Change, snapshots: Sequence[Snapshot]) -> Report:
        """Returns the rules and places of the findings. `version` is the change, or a base as a change from itself."""
        key = await self._key(project, version, snapshots)
        stored = (project.memo.recall(key, dict[str, Any]) if key else None) or {"notes": []}
        names = {snapshot.path: digest(str(snapshot.path), snapshot.data) for snapshot in snapshots}
        known = [_loaded(one, *stored[names[one.path]]) for one in snapshots if names[one.path] in stored]
        fresh = Report(notes=tuple(stored["notes"]))
        if due := [snapshot for snapshot in snapshots if names[snapshot.path] not in stored]:
            fresh = await analyse((await project.context(version.head, version)).with_buffers(snapshots), due)
            fresh = replace(fresh, notes=tuple(dict.fromkeys((*stored["notes"], *fresh.notes))))
            by = {file.path: file.by for file in fresh.reviewed}
            stored |= {names[one.path]: [one.path and by.get(one.path), []] for one in due}
            for one in fresh.findings:
                package = one.message if one.rule == MISSING_PACKAGE else ""
                stored[names[one.path]][1].append(
                    [one.engine, one.rule, one.span.start, one.span.end, package]
                )
            if key and not fresh.failures:
                project.memo.keep(key, stored | {"notes": fresh.notes})
        return Report.merged([*known, fresh])

    def _identity(self, version: Change) -> list[object]:
        """Names our release, the base's commit, and the edits. A base too is judged under the edited settings."""
        edits = (
            edit
            for path, edit in self._edits.items()
            if version is self._change or (is_read_by_tools(path) and not has_tools(known_for(path).name))
        )
        commit = version.base and version.base.tree.commit
        return [
            VERSION,
            stamp(Path(__file__)),
            str(version.head.top),
            commit,
            self._checked_out,
            version is self._change,
            *edits,
        ]

    async def _key(self, project: Project, version: Change, snapshots: Sequence[Snapshot]) -> str | None:
        """Builds a key that also covers ignored and installed files. Returns None where those cannot be told."""
        if self._unversioned is None:
            repository = Repository.around(version.head.top)
            ignored = await repository.untracked(ignored=True) if repository else []
            self._unversioned = [path for path in ignored if is_read_by_tools(path) or os.path.isdir(path)]
        paths = [*self._unversioned, *self._untracked_folders]
        for name, group in grouped(snapshots, lambda snapshot: snapshot.grammar.name).items():
            if (outside := await project.toolchains[name].outside_inputs(group)) is None:
                return None
            paths += outside
        stamps = set(map(self._stamps, paths)) - {""}
        variables = {name: value for name, value in os.environ.items() if name.startswith(_VARIABLES)}
        source = isinstance(project.files, StoredTree) and [project.files.commit]
        settings = repr((project.root, source, project.settings.exclude, project.rulebook.rules))
        key = cache_key("analysis", self._identity(version), settings, variables, sorted(map(str, stamps)))
        return None if None in stamps else key


def _stamps(top: Path) -> str | None:
    """Digests what the tools may read at or under a path. Returns "" for nothing, and None for too much."""
    paths, count = [top] if os.path.isfile(top) else [], 0
    for parent, folders, names in os.walk(top):
        if (count := count + len(names)) > _MOST_FILES:
            return None
        if parent.endswith(("site-packages", "node_modules")):
            # An installer replaces a package's folder whole.
            paths += map(Path(parent).joinpath, (*folders, *names))
            folders.clear()
        elif "pyvenv.cfg" in names or parent.endswith((".git", "_cache", "__pycache__")):
            folders.clear()
        else:
            paths += filter(is_read_by_tools, map(Path(parent).joinpath, names))
    return digest(*sorted(f"{path} {stamp(path)}" for path in paths)) if paths else ""


def _loaded(snapshot: Snapshot, reviewers: list[str] | None, places: list[Any]) -> Report:
    findings = (
        Finding(snapshot, Span(start, end), engine, engine, rule, "logic", "minor", "tool", package)
        for engine, rule, start, end, package in places
    )
    reviewed = (Reviewed(snapshot.path, tuple(reviewers)),) if snapshot.path and reviewers else ()
    return Report(tuple(findings), reviewed=reviewed)
