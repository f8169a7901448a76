"""Test files, and what each imports. A suite is a test file.

Aliases can be set in any tool's configuration, which is code. So an import that names no package is taken to mean
every file whose path ends like it, and one that still leads nowhere to mean the whole package.
"""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from reflect_lsp.languages.running.layout import ALL_UNDER, Layout, folders_above
from reflect_lsp.languages.typescript.runner.manifests import JEST, NODE, VITEST, Manifest, Script, strings_in

MANIFEST = "package.json"

_SUFFIXES = (".ts", ".tsx", ".mts", ".cts", ".js", ".jsx", ".mjs", ".cjs")
_WITH_IMPORTS = (*_SUFFIXES, ".vue", ".svelte", ".astro", ".mdx")
_IMPORT = re.compile(
    rb"""(?:\bfrom|\bimport|\b(?:import|require|resolve|\w*[mM]ock|\w+Actual|URL)\s*(?:<[^()\n]*(?:\([^()]*\))?>)?\()"""
    rb"""\s*["'`]([^"'`\s$]+)["'`]"""
)
_TYPES_ONLY = re.compile(
    rb"""\b(?:import|export)\s+type\s[^;"']*?["'][^"']*["']|^[ \t]*(?://|\*).*""", re.MULTILINE
)
_COMPUTED = re.compile(
    rb"""(?<![\w.$])(?:import|require)\s*\(\s*(?!["'`][^"'`$]*["'`]\s*[,)]|[\s)/])|import\.meta\.glob"""
)
_STARTS_PROGRAMS = re.compile(r"(node:)?(child_process|worker_threads)|execa|tinyexec|cross-spawn")
_STRING = re.compile(rb"""["'`](?:<rootDir>/)?([^"'`\s*]+)["'`]""")
_TEST_NAME = re.compile(r"(.*[._-])?(tests?|spec)\.\w+|test-.*")
_TEST_FOLDER = re.compile(r"(^|/)_*(tests?|specs?)_*/")
_SUPPORT = re.compile(r"(^|/)(_*(mocks|fixtures)_*/|(vite|vitest|jest)\.[^/]*$|setupTests\.\w+$)")
_DECLARES_TESTS = re.compile(rb"(?<![\w.$])(?:test|it|describe|suite)\s*[(.`]")
_CONFIG = {VITEST: re.compile(r"vitest\.(config|workspace)\.\w+"), JEST: re.compile(r"jest\.config\.\w+")}
_BY_IMPORT = {"vitest": VITEST, "@jest/globals": JEST, "node:test": NODE, "bun:test": "bun", "ava": "ava"}
_BUILT = re.compile(r"^(?:\./)?(?:dist|lib|build|out)(?:/(?:esm|cjs|es|src))?/")
_OF_NODE = (
    "assert async_hooks buffer child_process cluster console constants crypto dgram diagnostics_channel dns events fs "
    "http http2 https inspector module net os path perf_hooks process punycode querystring readline stream "
    "string_decoder timers tls tty url util v8 vm worker_threads zlib"
)
_INSTALL_RECORDS = (".package-lock.json", ".modules.yaml", ".yarn-state.yml", ".yarn-integrity")


@dataclass(frozen=True)
class Launch:
    """Test files with the same one run together."""

    folder: str
    script: Script


class Modules(Layout):
    suffixes = _SUFFIXES
    reads_source = re.compile(rb"\b(?:readFile|readdir|glob)(?:Sync)?\(|\?raw\b")

    @cached_property
    def suites(self) -> list[str]:
        return [
            name for name, launch in self.test_files.items() if launch.script.tool in (VITEST, JEST, NODE)
        ]

    @cached_property
    def test_files(self) -> dict[str, Launch]:
        """All that may be one, whatever its tool. vitest and jest pass over those that their settings leave out."""
        found = {}
        for name in self.source_files:
            is_named = _TEST_NAME.fullmatch(os.path.basename(name))
            if (is_named or _TEST_FOLDER.search(name)) and not name.endswith((".d.ts", ".test-d.ts")):
                is_test = _DECLARES_TESTS.search(self.sources.read(name)) or (is_named and ".test." in name)
                if (
                    is_test
                    and "@playwright/test" not in self.imports_of(name)
                    and (launch := self.launch_for(name))
                ):
                    found[name] = launch
        return found

    def is_test(self, name: str) -> bool:
        return bool(
            _TEST_NAME.fullmatch(os.path.basename(name)) or _TEST_FOLDER.search(name) or _SUPPORT.search(name)
        )

    def launch_for(self, name: str) -> Launch | None:
        """From the nearest folder that sets a tool up, or else the nearest that depends on one."""
        stated = next(filter(None, map(_BY_IMPORT.get, self.imports_of(name))), None)
        folders = folders_above(name)
        for folder in folders:
            manifest, files = self.manifest(folder), self.sources.children(folder)
            configured = [
                Script(tool) for tool, config in _CONFIG.items() if any(map(config.fullmatch, files))
            ]
            for script in (
                *manifest.scripts,
                *configured,
                *([Script(JEST)] if JEST in manifest.data else []),
            ):
                if stated in (None, script.tool) or (stated == JEST and script.tool == "react-scripts"):
                    return Launch(folder, script)
        tools = (t for folder in folders for t in (VITEST, JEST) if t in self.manifest(folder).dependencies)
        tool = stated or next(tools, None)
        return Launch(self.package_of(name), Script(tool)) if tool else None

    def package_of(self, name: str) -> str:
        return next(
            (folder for folder in folders_above(name) if MANIFEST in self.sources.children(folder)), ""
        )

    def manifest(self, folder: str) -> Manifest:
        if folder not in self._manifests:
            has_one = MANIFEST in self.sources.children(folder)
            raw = self.sources.read(os.path.join(folder, MANIFEST)) if has_one else b""
            self._manifests[folder] = Manifest.read(raw)
        return self._manifests[folder]

    def imports_of(self, name: str) -> list[str]:
        if name not in self._imports:
            text = _TYPES_ONLY.sub(b"", self.sources.read(name))
            found = [word.decode(errors="replace").partition("?")[0] for word in _IMPORT.findall(text)]
            self._imports[name] = [*found, *([ALL_UNDER] if _COMPUTED.search(text) else [])]
        return self._imports[name]

    def needs(self, node: str) -> Iterator[str]:
        if not node.endswith(_WITH_IMPORTS):
            return
        for target in self.imports_of(node):
            yield from self._resolved(target, node)
        folder, last = os.path.split(node)
        if "__mocks__" in self.sources.children(folder):
            yield from self._files_at(os.path.join(folder, "__mocks__", last))
        if node in self.test_files:
            yield from self._set_up_by(self.test_files[node])

    def installed(self, suite: str) -> str:
        parts = []
        for folder in folders_above(suite):
            packages = self.sources.root / folder / "node_modules"
            with contextlib.suppress(OSError):
                parts += sorted(name for name in os.listdir(packages) if not name.startswith("."))
                records = filter(os.path.exists, (packages / name for name in _INSTALL_RECORDS))
                parts += (str(record.stat().st_mtime_ns) for record in records)
        return " ".join(parts)

    def equipment(self, name: str) -> Iterator[str]:
        for folder in folders_above(name):
            files = (
                n for n in self.sources.children(folder) if re.fullmatch(r"(package|tsconfig.*)\.json", n)
            )
            yield from (os.path.join(folder, file) for file in sorted(files))
        if launch := self.launch_for(name):
            yield from self._set_up_by(launch)

    def is_alias(self, target: str, importer: str) -> bool:
        """True for an import with no dot that means a file of the project."""
        is_marked = target.startswith(("@/", "~", "#", "$"))
        return not self._is_package(target, importer) and (
            is_marked or bool(self._by_ending.get(_stem(target)))
        )

    def _is_package(self, target: str, importer: str) -> bool:
        """True for an import of something that is, or should be, installed."""
        package = _package_in(target)
        return any(
            package in self.manifest(folder).dependencies
            or os.path.lexists(self.sources.root / folder / "node_modules" / package)
            for folder in folders_above(importer)
        )

    def _set_up_by(self, launch: Launch) -> list[str]:
        """A tool's configuration, and the files that it names, such as those that run before each test."""
        if launch not in self._set_ups:
            folder, script = launch.folder, launch.script
            names = [
                n for n in sorted(self.sources.children(folder)) if re.match(r"(vite|vitest|jest|babel)\.", n)
            ]
            words = [
                *names,
                *script.options,
                *script.node_options,
                *strings_in(self.manifest(folder).data.get(JEST)),
            ]
            configs = self._named(folder, words)
            inner = (
                word.decode(errors="replace")
                for c in configs
                for word in _STRING.findall(self.sources.read(c))
            )
            # The product's files that a configuration names are aliases, or what coverage leaves out.
            support = (n for n in self._named(folder, list(inner)) if self.is_test(n) or "setup" in n.lower())
            self._set_ups[launch] = [*configs, *(n for n in support if n not in self.test_files)]
        return self._set_ups[launch]

    def _named(self, folder: str, words: list[str]) -> list[str]:
        paths = (os.path.join(folder, word.rpartition("=")[2].removeprefix("<rootDir>/")) for word in words)
        return [name for path in paths for name in self._files_at(path)]

    def _resolved(self, target: str, importer: str) -> list[str]:
        if target.startswith("."):
            return self._files_at(os.path.join(os.path.dirname(importer), target))
        own, package = self.package_of(importer), _package_in(target)
        if target == ALL_UNDER or (_STARTS_PROGRAMS.fullmatch(target) and self.is_test(importer)):
            return [ALL_UNDER + own]
        if ":" in target or package in _OF_NODE.split() or not re.fullmatch(r"[\w@~#$][\w@./-]*", target):
            return []
        if package in self._members:
            folder = self._members[package]
            return self._entered(folder, "." + target.removeprefix(package)) or [ALL_UNDER + folder]
        if self._is_package(target, importer):
            return []
        found = self._entered(own, target) if target.startswith("#") else []
        ending = re.sub(r"^[@~#$]/?", "", _stem(target))
        for words in (ending, ending.partition("/")[2]):
            alike = self._by_ending.get(words, [])
            found = found or [name for name in alike if self.package_of(name) == own] or alike
        return found or ([ALL_UNDER + own] if not re.search(r"\.(s?css|svg|png|json)$|^\w+$", target) else [])

    def _entered(self, folder: str, path: str) -> list[str]:
        """A package's entry may be built from a source, which a test tool is often told to use in its place."""
        entries = [*self.manifest(folder).entries(path), path, os.path.join("src", path)]
        entries += [_BUILT.sub("src/", entry) for entry in entries]
        names = (name for entry in entries for name in self._files_at(os.path.join(folder, entry)))
        return list(dict.fromkeys(name for name in names if not re.search(r"\.d\.[cm]?ts$", name)))

    def _files_at(self, path: str) -> list[str]:
        path = "" if (plain := os.path.normpath(path)) == "." else plain
        if path.startswith(("..", "/")) or "node_modules" in path.split("/"):
            return []
        stem, index = _stem(path), os.path.join(path, "index")
        for names in ([path, *(stem + s for s in (*_SUFFIXES, ".json"))], [index + s for s in _SUFFIXES]):
            if found := list(dict.fromkeys(filter(self.sources.is_file, filter(None, names)))):
                return found
        main = self.manifest(path).entries(".")
        return [
            name
            for entry in main
            if self.sources.is_file(name := os.path.normpath(os.path.join(path, entry)))
        ]

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for name in sorted(name for name in self.sources.listed if name.endswith(_WITH_IMPORTS)):
            for stem in {_stem(name), _stem(name).removesuffix("/index")}:
                parts = stem.split("/")
                for start in range(len(parts)):
                    found["/".join(parts[start:])].append(name)
        return found

    @cached_property
    def _members(self) -> dict[str, str]:
        """The project's own packages, each with its folder."""
        files = sorted(
            (n for n in self.sources.listed if os.path.basename(n) == MANIFEST), key=len, reverse=True
        )
        names = {folder: self.manifest(folder).data.get("name") for folder in map(os.path.dirname, files)}
        return {name: folder for folder, name in names.items() if isinstance(name, str)}

    @cached_property
    def _manifests(self) -> dict[str, Manifest]:
        return {}

    @cached_property
    def _imports(self) -> dict[str, list[str]]:
        return {}

    @cached_property
    def _set_ups(self) -> dict[Launch, list[str]]:
        return {}


def _stem(path: str) -> str:
    stem, suffix = os.path.splitext(path)
    return stem if suffix in _SUFFIXES else path


def _package_in(target: str) -> str:
    return "/".join(target.split("/")[: 2 if target.startswith("@") else 1])
