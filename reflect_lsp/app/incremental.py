"""Spares the tools work on a change: finds the files that it can affect, and remembers where they found faults.

So a rerun starts no tool. No message is kept, since one can quote a secret. A finding that is to be shown
is asked for anew.
"""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Self

from reflect_lsp.app.languages import LANGUAGES, grammar_named
from reflect_lsp.app.project import Project
from reflect_lsp.critique.driver import analyse
from reflect_lsp.critique.tools import MISSING_PACKAGE
from reflect_lsp.findings import Finding, Report, Reviewed
from reflect_lsp.languages import Edits, Language, grouped
from reflect_lsp.repo import Change, Revision, StoredTree
from reflect_lsp.repo.git import Repository
from reflect_lsp.settings import STUB, has_tools, known_for
from reflect_lsp.settings.files import stamp
from reflect_lsp.store.database import cache_key, digest
from reflect_lsp.text import Snapshot, Span
from reflect_lsp.version import VERSION

_VARIABLES = ("PYTHON", "TY_", "VIRTUAL_ENV", "CONDA_PREFIX", "NODE_PATH")
_MOST_FILES = 30_000
"""To look at more files in one folder would cost more than the cache spares."""
_INSTALLED = re.compile(r"(site-packages|node_modules(.@[\w.-]+)?)$")
_MARKS_OF_A_PACKAGE = ("RECORD", "PKG-INFO", "__init__.py", "package.json")
_UNWATCHED = re.compile(r"\0(?:[^H] \d+|H 120000) [^\t]*\t([^\0]*)")
"""Finds the index's links, and the files that are assumed unchanged or lie outside a sparse checkout."""

_Judged = tuple[tuple[str, ...], list[tuple[str, str, int, int, str]]]
"""Holds the critics that judged a file, and each finding's engine, rule, start, end and missing package."""


@dataclass(frozen=True)
class Dependents:
    paths: set[Path]
    languages: set[str]
    """In these languages, any file may be affected."""

    def holds(self, snapshot: Snapshot) -> bool:
        return snapshot.grammar.name in self.languages or snapshot.path in self.paths


async def dependents_of(head: Revision, edits: Edits) -> Dependents:
    """Asks each language which files depend on the edits."""
    paths, everywhere = set[Path](), set[str]()
    for name, language in LANGUAGES.with_tools().items():
        own = {
            path: versions
            for path, versions in edits.items()
            if path.suffix in language.data_suffixes
            or any(v and v.grammar is language.grammar for v in versions)
        }
        is_unknown = any(_bears_on(language, path) for path in edits.keys() - own.keys())
        found = None if is_unknown else await language.reverse_dependencies(head, own) if own else set()
        if found is None:
            everywhere.add(name)
        paths.update(found or ())
    return Dependents(paths, everywhere)


def is_read_by_tools(path: Path) -> bool:
    """Tells whether a tool reads a file, as code or as its settings."""
    is_code = has_tools(known_for(path).name) or path.suffix == STUB
    return is_code or any(language.toolchain.reads(path) for language in LANGUAGES.with_tools().values())


def base_for_tools(change: Change) -> Revision:
    """Where files were only edited, returns the head under their old texts. That spares a checkout and a server."""
    assert change.base is not None
    old = []
    for path, (before, after) in change.edits().items():
        is_checked = any(version and has_tools(version.grammar.name) for version in (before, after))
        if is_checked and before and after and before.path == path:
            old.append(before)
        elif is_checked or any(_bears_on(language, path) for language in LANGUAGES.with_tools().values()):
            return change.base
    return change.head.with_buffers(old)


def _bears_on(language: Language, path: Path) -> bool:
    return language.toolchain.reads(path) or path.is_dir()


class ToolCache:
    """Serves the comparison of one change with its bases."""

    def __init__(self, change: Change, untracked: Sequence[Path], unwatched: Sequence[Path]) -> None:
        """git tells of no edit to the `unwatched` files, or behind those of them that are links."""
        head, self._change, self._stamps = change.head, change, cache(_stamps)
        stamps = [(path, stamp(path)) for path in (Path(__file__), *unwatched)]
        self._in_every_key = repr((VERSION, head.top, stamps))
        self._unknown_to_git = [*untracked, *filter(head.leaves, unwatched)]
        self._edits: dict[Path, str] = {}
        for path in sorted({*change.moves, *change.gone, *change.unadded}):
            text = head.tree.deep_stamp(path) if head.tree.is_folder(path) else head.read(path)
            self._edits[path] = repr((path, change.moves.get(path), text and digest(text)))

    @classmethod
    async def open(cls, change: Change, untracked_folders: Sequence[Path]) -> Self:
        repository = Repository.around(top := change.head.top)
        index = await repository.text("ls-files", "-zv", "--stage") if repository else ""
        ignored = await repository.untracked(ignored=True) if repository else []
        untracked = [*untracked_folders, *(p for p in ignored if is_read_by_tools(p) or os.path.isdir(p))]
        return cls(change, untracked, [top / name for name in _UNWATCHED.findall(f"\0{index}")])

    async def dependents(self, project: Project) -> Dependents:
        """Loads the repository's languages first, since an edit of go.mod bears on files that nobody has read."""
        head = self._change.head
        key = cache_key("dependents", self._identity(self._change), project.settings.languages)
        in_use, found = project.memo.recall(key, tuple[set[str], Dependents]) or (None, None)
        if in_use is None:
            samples = {name.rpartition(".")[2]: name for name in await head.tree.names(head.top)}
            in_use = {known_for(Path(name)).name for name in samples.values()}
        for name in filter(has_tools, in_use):
            grammar_named(name)
        if found is None:
            found = await dependents_of(head, self._change.edits())
            project.memo.keep(key, (in_use, found))
        return found

    async def analyse(self, project: Project, version: Change, snapshots: Sequence[Snapshot]) -> Report:
        """Returns the rules and places of the findings. `version` is the change, or a base as a change from itself."""
        key = await self._key(project, version, snapshots)
        stored = project.memo.recall(key, tuple[tuple[str, ...], dict[str, _Judged]]) if key else None
        notes, files = stored or ((), {})
        names = {snapshot: digest(str(snapshot.path), snapshot.data) for snapshot in snapshots}
        reports = [Report(notes=notes), *(_loaded(s, files[n]) for s, n in names.items() if n in files)]
        if due := [snapshot for snapshot in snapshots if names[snapshot] not in files]:
            fresh = await analyse((await project.context(version.head, version)).with_buffers(snapshots), due)
            by: dict[Path | None, tuple[str, ...]] = {file.path: file.by for file in fresh.reviewed}
            files |= {names[snapshot]: (by.get(snapshot.path, ()), []) for snapshot in due}
            for one in fresh.findings:
                package = one.message if one.rule == MISSING_PACKAGE else ""
                _, places = files[names[one.snapshot]]
                places.append((one.engine, one.rule, one.span.start, one.span.end, package))
            if key and not fresh.failures:
                project.memo.keep(key, (list(dict.fromkeys(notes + fresh.notes)), files))
            reports.append(fresh)
        return Report.merged(reports)

    def _identity(self, version: Change) -> list[object]:
        """Names our release, the base's commit, and the edits. A base too is judged under the edited settings."""
        is_head, commit = version is self._change, version.base and version.base.tree.commit
        read = filter(is_read_by_tools, self._edits)
        paths = self._edits if is_head else (path for path in read if not has_tools(known_for(path).name))
        return [self._in_every_key, commit, is_head, *(self._edits[path] for path in paths)]

    async def _key(self, project: Project, version: Change, snapshots: Sequence[Snapshot]) -> str | None:
        """Builds a key that also covers ignored and installed files. Returns None where those cannot be told."""
        paths = list(self._unknown_to_git)
        for name, group in grouped(snapshots, lambda snapshot: snapshot.grammar.name).items():
            if (outside := await project.toolchains[name].outside_inputs(group)) is None:
                return None
            paths += outside
        stamps = {self._stamps(path, version.head.top) for path in paths} - {""}
        variables = {name: value for name, value in os.environ.items() if name.startswith(_VARIABLES)}
        source = isinstance(project.files, StoredTree) and [project.files.commit]
        settings = repr((project.root, source, project.settings.exclude, project.rulebook.rules))
        key = cache_key("analysis", self._identity(version), settings, variables, sorted(map(str, stamps)))
        return None if None in stamps else key


def _stamps(start: Path, top: Path) -> str | None:
    """Digests what the tools may read at or under a path. Returns "" for nothing, and None for too much.

    Links are followed where they leave the repository at `top`, as those of `npm link` do.
    """
    paths, count, starts = [str(start)] if os.path.isfile(start) else [], 0, [start]
    for parent, folders, names in chain.from_iterable(map(os.walk, starts)):
        if (count := count + len(names)) > _MOST_FILES:
            return None
        if "pyvenv.cfg" in names or parent.endswith((".git", "_cache", "__pycache__")):
            folders.clear()
            continue
        links = filter(os.path.islink, (os.path.join(parent, name) for name in folders))
        targets = {Path(link).resolve() for link in links}.difference(starts)
        starts += (target for target in targets if not target.is_relative_to(top))
        if _INSTALLED.search(parent):
            # An installer writes these files anew. A folder's own time also changes when a run leaves a cache there.
            packages = {*folders} - {"__pycache__"}
            marks = (f"{name}/{mark}" for name in packages for mark in _MARKS_OF_A_PACKAGE)
            paths += (f"{parent}/{name}" for name in (*marks, *names))
            folders[:] = [name for name in folders if name.startswith("@")]
        else:
            paths += (f"{parent}/{name}" for name in names if is_read_by_tools(Path(parent, name)))
    return digest(*sorted(f"{path} {stamp(path)}" for path in paths)) if paths else ""


def _loaded(snapshot: Snapshot, judged: _Judged) -> Report:
    reviewers, places = judged
    findings = (
        Finding(snapshot, Span(start, end), engine, engine, rule, "logic", "minor", "tool", package)
        for engine, rule, start, end, package in places
    )
    reviewed = (Reviewed(snapshot.path, reviewers),) if snapshot.path and reviewers else ()
    return Report(tuple(findings), reviewed=reviewed)
