"""TypeScript, as the rest of the product sees it."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from types import MappingProxyType

from reflect_lsp.languages import Edits, Language
from reflect_lsp.languages.typescript.grammar import GRAMMAR
from reflect_lsp.languages.typescript.toolchain import TypeScriptToolchain
from reflect_lsp.repo.revision import Revision
from reflect_lsp.settings.files import Files, tool_table

_SPECIFIER = re.compile(rb"""(?:from|import|require|path *=)[\s(]*["']([^"'\r\n]+)["']""")
_IS_MODULE = re.compile(rb"(?m)^(?:import|export)\b")
_DECLARES_FOR_ALL = re.compile(rb"\bdeclare +(?:global|module)\b|\bexport as namespace\b")
_ENTRY = re.compile(rb'"([^"\r\n]+)"\s*:\s*\[?\s*"([^"\r\n]+)"')
_MANIFEST = re.compile(r"package\.json|[jt]sconfig.*\.json")


class TypeScript(Language):
    toolchain = TypeScriptToolchain
    analysers = MappingProxyType({"tsc": "types"})
    test_files = r"(?i)(.*[._-])?(tests?|spec|test-d|bench|stories|cy|e2e)\.\w+|test[._-].*|setupTests\.\w+"
    test_folders = r"(?i)_*(tests?|specs?|mocks|fixtures|e2e|cypress|test-d)_*|\w+[_-]tests|test[_-]\w+"

    def tool_settings(self, path: Path, files: Files) -> object:
        return tool_table(path, files, "tsc") if path.match("[jt]sconfig*.json") else None

    async def reverse_dependencies(self, head: Revision, edits: Edits) -> set[Path] | None:
        """An import is matched by the last word of its path alone, which errs on the side of more.

        None when a file declares names for the whole project, as a script does.
        """
        texts = (version.data for versions in edits.values() for version in versions if version)
        if any(_DECLARES_FOR_ALL.search(data) or not _IS_MODULE.search(data) for data in texts):
            return None
        paths = await head.files(head.top, lambda grammar: grammar is GRAMMAR)
        importers: dict[str, set[Path]] = defaultdict(set)
        for path in paths:
            for specifier in map(os.fsdecode, _SPECIFIER.findall(head.read(path) or b"")):
                importers[_word(path.parent, specifier)].add(path)
        aliases, packages = _other_names(head, {*paths, *edits})
        found, waiting = set(edits), set(edits)
        while waiting:
            path = waiting.pop()
            if _DECLARES_FOR_ALL.search(head.read(path) or b""):
                return None
            word = GRAMMAR.module_name(path)
            package = next((packages[folder] for folder in path.parents if folder in packages), word)
            more = {other for name in (word, package, *aliases[word]) for other in importers[name]} - found
            found |= more
            waiting |= more
        return found


def _word(folder: Path, specifier: str) -> str:
    return GRAMMAR.module_name(Path(os.path.normpath(folder / specifier)))


def _other_names(head: Revision, paths: Iterable[Path]) -> tuple[dict[str, set[str]], dict[Path, str]]:
    """What `paths`, `imports` and `exports` call each module, and the name of the package in each folder."""
    aliases: dict[str, set[str]] = defaultdict(set)
    packages: dict[Path, str] = {}
    for folder in {folder for path in paths for folder in path.parents if folder.is_relative_to(head.top)}:
        for file in (file for file in head.tree.children(folder) if _MANIFEST.fullmatch(file.name)):
            for key, value in (map(os.fsdecode, entry) for entry in _ENTRY.findall(head.read(file) or b"")):
                aliases[_word(folder, value)].add(_word(folder, key))
                if key == "name":
                    packages.setdefault(folder, _word(folder, value))
    return aliases, packages


LANGUAGE = TypeScript(GRAMMAR)
