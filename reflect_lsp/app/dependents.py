"""Finds the files in which an edit of others may change what the tools say."""

import os
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from pathlib import Path

from reflect_lsp.app.languages import LANGUAGES
from reflect_lsp.languages import Edits, Language
from reflect_lsp.repo.change import Change, difference
from reflect_lsp.repo.revision import Revision
from reflect_lsp.settings.languages import STUB, has_tools, known_for
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.words import whole_words

_MOST_PACKAGES = 10


@dataclass(frozen=True)
class Dependents:
    paths: frozenset[Path] = frozenset()
    languages: frozenset[str] = frozenset()
    """In these languages, any file may be affected."""
    notes: frozenset[str] = frozenset()

    def holds(self, snapshot: Snapshot) -> bool:
        return snapshot.grammar.name in self.languages or snapshot.path in self.paths


async def dependents_of(head: Revision, edits: Edits, only_nearest: bool = False) -> Dependents:
    """Asks each language. With `only_nearest`, most packages of a large workspace are left out, with a note."""
    found = Dependents()
    for name, language in LANGUAGES.with_tools().items():
        own = {
            path: versions
            for path, versions in edits.items()
            if path.suffix in language.data_suffixes
            or any(v and v.grammar is language.grammar for v in versions)
        }
        is_unknown = any(_bears_on(language, path) for path in edits.keys() - own.keys())
        paths = None if is_unknown else await language.reverse_dependencies(head, own) if own else set()
        if paths is None:
            found = replace(found, languages=found.languages | {name})
            continue
        if only_nearest and (kept := _nearest(head, own, paths, language)) != paths:
            note = (
                f"{len(paths):,} {language.title} files depend on the change, and {len(kept):,} were type-checked: "
                "those of its own packages, and the nearest that use a changed name. A review without --diff checks all"
            )
            found, paths = replace(found, notes=found.notes | {note}), kept
        found = replace(found, paths=found.paths | paths)
    return found


def _nearest(head: Revision, edits: Edits, paths: set[Path], language: Language) -> set[Path]:
    """Narrows the dependents to a few packages. A tool loads each by itself, and hundreds take many minutes."""
    package_of = cache(lambda folder: (language.package_of(head, folder) or [head.top])[0])
    own, others = {package_of(path.parent) for path in edits}, defaultdict(list)
    for path in paths:
        others[package_of(path.parent)].append(path)
    kept = {path for package in own for path in others.pop(package, ())}
    if len(others) <= _MOST_PACKAGES:
        return paths
    names = {name.encode() for pair in edits.values() for name, _ in difference(*pair).definitions}

    def distance(package: Path) -> tuple[int, Path]:
        return min(len(Path(os.path.relpath(package, other)).parts) for other in own), package

    users = (
        [path for path in others[package] if not names or whole_words(head.read(path) or b"", names)]
        for package in sorted(others, key=distance)
    )
    return kept.union(*islice(filter(None, users), _MOST_PACKAGES))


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
