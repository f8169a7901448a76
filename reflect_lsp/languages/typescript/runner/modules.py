"""Test files, the tool that runs each, and what each uses. A suite is a test file."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property

from reflect_lsp.languages.running.layout import ALL_UNDER, Layout, folders_above
from reflect_lsp.languages.running.sources import ToolSources
from reflect_lsp.languages.typescript.runner.imports import SUFFIXES, WITH_IMPORTS, Imports, imports_in
from reflect_lsp.languages.typescript.runner.manifests import JEST, NODE, VITEST, Script, strings_in

_STARTS_PROGRAMS = re.compile(r"(node:)?(child_process|worker_threads)|execa|tinyexec|cross-spawn")
_STRING = re.compile(rb"""["'`]([^"'`\s*]+)["'`]""")
_SET_UP = re.compile(rb"(?:[sS]etup|Teardown|[eE]nvironment)\w*\W?\s*[:=]\s*(\[[^]]*\]|.*)")
_TEST_NAME = re.compile(r"(.*[._-])?(tests?|spec)\.\w+|test-.*")
_TEST_FOLDER = re.compile(r"(^|/)_*(tests?|specs?)_*/")
_SUPPORT = re.compile(r"(^|/)(_*(mocks|fixtures)_*/|(vite|vitest|jest)\.[^/]*$|setupTests\.\w+$)")
_DECLARES_TESTS = re.compile(rb"(?<![\w.$])(?:test|it|describe|suite)\s*[(.`]")
_IN_SOURCE = b"import.meta.vitest"
_CONFIG = {VITEST: re.compile(r"vitest\.(config|workspace)\.\w+"), JEST: re.compile(r"jest\.config\.\w+")}
_BY_IMPORT = {"vitest": VITEST, "@jest/globals": JEST, "node:test": NODE, "bun:test": "bun", "ava": "ava"}
_INSTALL_RECORDS = (".package-lock.json", ".modules.yaml", ".yarn-state.yml", ".yarn-integrity")


@dataclass(frozen=True)
class NodeLaunch:
    """Test files with the same one run together."""

    folder: str
    script: Script


class Modules(Layout):
    suffixes = SUFFIXES
    reads_source = re.compile(rb"(?:readFile|readdir|glob)(?:Sync)?\(|\?raw\b")

    def __init__(self, sources: ToolSources) -> None:
        super().__init__(sources)
        self.imports = Imports(sources)
        self._set_up_by = cache(self._set_up)
        self._scripts_in = cache(self._scripts)
        self._installed_in = cache(self._packages)

    @cached_property
    def suites(self) -> list[str]:
        return [
            name for name, launch in self.test_files.items() if launch.script.tool in (VITEST, JEST, NODE)
        ]

    @cached_property
    def test_files(self) -> dict[str, NodeLaunch]:
        """All that may be one, whatever its tool. vitest and jest pass over those that their settings leave out."""
        launches = ((name, self.launch_for(name)) for name in self.source_files if self._holds_tests(name))
        return {name: launch for name, launch in launches if launch}

    def is_test(self, name: str) -> bool:
        is_named = _TEST_NAME.fullmatch(os.path.basename(name))
        return bool(is_named or _TEST_FOLDER.search(name) or _SUPPORT.search(name))

    def launch_for(self, name: str) -> NodeLaunch | None:
        """From the nearest folder that sets a tool up, or else the nearest that depends on one."""
        stated = next(filter(None, map(_BY_IMPORT.get, imports_in(self.sources.read(name)))), None)
        folders = folders_above(name)
        for folder in folders:
            for script in self._scripts_in(folder):
                if stated in (None, script.tool) or (stated == JEST and script.tool == "react-scripts"):
                    return NodeLaunch(folder, script)
        needed = (self.imports.manifest(folder).dependencies for folder in folders)
        tool = stated or next((tool for names in needed for tool in (VITEST, JEST) if tool in names), None)
        return NodeLaunch(self.imports.package_of(name), Script(tool)) if tool else None

    def needs(self, node: str) -> Iterator[str]:
        if not node.endswith(WITH_IMPORTS):
            return
        for target in imports_in(self.sources.read(node)):
            starts_programs = _STARTS_PROGRAMS.fullmatch(target) and self.is_test(node)
            yield from self.imports.resolved(ALL_UNDER if starts_programs else target, node)
        folder, last = os.path.split(node)
        if "__mocks__" in self.sources.children(folder):
            yield from self.imports.files_at(os.path.join(folder, "__mocks__", last))
        if node in self.test_files:
            yield from self._set_up_by(self.test_files[node])

    def installed(self, suite: str) -> str:
        return " ".join(map(self._installed_in, folders_above(suite)))

    def equipment(self, name: str) -> Iterator[str]:
        for folder in folders_above(name):
            files = (
                n for n in self.sources.children(folder) if re.fullmatch(r"(package|tsconfig.*)\.json", n)
            )
            yield from (os.path.join(folder, file) for file in sorted(files))
        if launch := self.launch_for(name):
            yield from self._set_up_by(launch)

    def _holds_tests(self, name: str) -> bool:
        if name.endswith((".d.ts", ".test-d.ts")):
            return False
        text = self.sources.read(name)
        if not (_TEST_NAME.fullmatch(os.path.basename(name)) or _TEST_FOLDER.search(name)):
            return _IN_SOURCE in text and _DECLARES_TESTS.search(text) is not None
        declares = re.search(r"\.(test|spec)\.\w+$", name) or _DECLARES_TESTS.search(text)
        return bool(declares) and "@playwright/test" not in imports_in(text)

    def _scripts(self, folder: str) -> list[Script]:
        manifest, files = self.imports.manifest(folder), self.sources.children(folder)
        configured = [tool for tool, config in _CONFIG.items() if any(map(config.fullmatch, files))]
        return [*manifest.scripts, *map(Script, [*configured, *({JEST} & manifest.data.keys())])]

    def _packages(self, folder: str) -> str:
        packages, parts = self.sources.root / folder / "node_modules", list[str]()
        with contextlib.suppress(OSError):
            parts += sorted(name for name in os.listdir(packages) if not name.startswith("."))
            records = filter(os.path.exists, (packages / name for name in _INSTALL_RECORDS))
            parts += (str(record.stat().st_mtime_ns) for record in records)
        return " ".join(parts)

    def _set_up(self, launch: NodeLaunch) -> list[str]:
        """A tool's configuration, and the files that it runs before or around each test."""
        folder, script = launch.folder, launch.script
        names = [
            n for n in sorted(self.sources.children(folder)) if re.match(r"(vite|vitest|jest|babel)\.", n)
        ]
        stated = strings_in(self.imports.manifest(folder).data.get(JEST))
        configs = self._named(folder, [*names, *script.options, *script.node_options, *stated])
        lists = (found for config in configs for found in _SET_UP.findall(self.sources.read(config)))
        named = (word.decode(errors="replace") for found in lists for word in _STRING.findall(found))
        return [*configs, *self._named(folder, named)]

    def _named(self, folder: str, words: Iterable[str]) -> list[str]:
        paths = (os.path.join(folder, word.rpartition("=")[2].removeprefix("<rootDir>/")) for word in words)
        files = (name for path in paths for name in self.imports.files_at(path))
        # A folder among the settings is no import of its index.
        return [
            name for name in files if self.is_test(name) or not os.path.basename(name).startswith("index.")
        ]
