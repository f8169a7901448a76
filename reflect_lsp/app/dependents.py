"""Finds the files in which an edit of others may change what the tools say."""

from dataclasses import dataclass
from pathlib import Path

from reflect_lsp.app.languages import LANGUAGES
from reflect_lsp.languages import Edits, Language
from reflect_lsp.repo import Change, Revision
from reflect_lsp.settings.languages import STUB, has_tools, known_for
from reflect_lsp.text import Snapshot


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
