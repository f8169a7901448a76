"""Reads how a project's packages start their tests, and finds the files that an import may mean.

Aliases can be set in any tool's configuration, which is code. So an import that names no package is taken to mean
every file whose path ends like it, and one that still leads nowhere to mean the whole package.
"""

import contextlib
import os
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from itertools import groupby
from typing import Any

from reflect_lsp.languages.running.layout import ALL_UNDER, ToolSources, folders_above
from reflect_lsp.languages.typescript.packages import MANIFEST, SUFFIXES, package_name, parse_json, table_in

VITEST, JEST, NODE = "vitest", "jest", "node"
_OTHERS = re.compile(r"mocha|ava|tape?|jasmine|karma|uvu|bun|deno|react-scripts|ng|borp")
"""We do not run these test tools."""

_VALUED = {
    VITEST: "-c --config -r --root --dir --environment --mode --pool --project --testTimeout --exclude",
    JEST: "-c --config --rootDir --env --testEnvironment --preset --testTimeout --testPathIgnorePatterns",
    NODE: "--import -r --require --loader --experimental-loader -C --conditions --test-timeout",
}
"""These options of a project's script are kept. They say how tests run, and not which run or how they show."""
_SWITCHES = {
    VITEST: r"--globals|--dom|--no-(isolate|file-parallelism)",
    JEST: r"-i|--runInBand",
    NODE: r"--expose[-_]gc|--(no-)?experimental-(?!test-coverage|test-isolation)[\w-]+(=.*)?|--test-concurrency=.*",
}
_USUAL_SCRIPT = re.compile(r"(?!.*(e2e|integ|browser|bench|type|dist|build|update)).*(test|unit|spec|jest)")
_ASSIGNMENT = re.compile(r"([A-Z_][A-Z_\d]*)=([^$`]*)")
_DEPENDENCIES = ("dependencies", "devDependencies", "peerDependencies", "optionalDependencies")
_WITH_IMPORTS = (*SUFFIXES, ".vue", ".svelte", ".astro", ".mdx")

_IMPORT = re.compile(
    rb"""(?:\bfrom|\bimport|(?:import|require|resolve|[mM]ock|Actual|URL)\s*(?:<[^()\n]*(?:\([^()]*\))?>)?\()"""
    rb"""(?:\s|/\*.*?\*/)*+(["'`])(?=((?:(?!\1|\$\{).)+)\1)"""
)
_NOT_RUN = re.compile(
    rb"""(?m)^[ \t]*(?:(?:import|export)\s+type\s[\w\s,{}*$]*from\s*["'].*?["']|(?://|\* ).*)"""
)
_COMPUTED = re.compile(
    rb"""(?<![\w.$])(?:import|require)\s*\(\s*(?!["'`][^"'`$]*["'`]\s*[,)]|[\s)/])|import\.meta\.glob"""
)
_BUILT = re.compile(r"^(?:\./)?(?:dist|lib|build|out)(?:/(?:esm|cjs|es|src))?/")
_CONFIG = {VITEST: re.compile(r"vitest\.(config|workspace)\.\w+"), JEST: re.compile(r"jest\.config\.\w+")}
_SET_UP = re.compile(rb"(?:[sS]etup|Teardown|[eE]nvironment)\w*\W?\s*[:=]\s*(\[[^]]*\]|.*)")
_STRING = re.compile(rb"""["'`]([^"'`\s*]+)["'`]""")
_INSTALL_RECORDS = (".package-lock.json", ".modules.yaml", ".yarn-state.yml", ".yarn-integrity")
_OF_NODE = (
    "assert async_hooks buffer child_process cluster console constants crypto dgram diagnostics_channel dns events fs "
    "http http2 https inspector module net os path perf_hooks process punycode querystring readline stream "
    "string_decoder timers tls tty url util v8 vm worker_threads zlib"
)


@dataclass(frozen=True)
class NodeCommand:
    """Says how a project starts its test tool. Test files with the same one run together."""

    tool: str
    options: tuple[str, ...] = ()
    node_options: tuple[str, ...] = ()
    variables: tuple[tuple[str, str], ...] = ()
    folder: str = ""


@dataclass(frozen=True)
class Manifest:
    data: Mapping[str, Any]
    """It is empty for one that is not valid. The test tool will tell what is wrong with it."""

    @cached_property
    def dependencies(self) -> set[str]:
        return {name for key in _DEPENDENCIES for name in table_in(self.data.get(key))}

    @cached_property
    def commands(self) -> list[NodeCommand]:
        """Returns the scripts that start a test tool, the usual ones first."""
        scripts = table_in(self.data.get("scripts"))
        usual = [name for name in scripts if isinstance(scripts[name], str) and _USUAL_SCRIPT.match(name)]
        usual.sort(key=lambda name: (name != "test", "unit" not in name, len(name)))
        return [found for name in usual for words in _split(scripts[name]) if (found := _command(words))]

    def entries(self, path: str) -> Iterator[str]:
        """Yields the files that an import of the package may lead to. `path` is `.`, `./part` or `#part`."""
        table = self.data.get("imports" if path.startswith("#") else "exports")
        is_by_path = isinstance(table, dict) and any(key.startswith((".", "#")) for key in table)
        for key, targets in table.items() if isinstance(table, dict) and is_by_path else [(".", table)]:
            if found := re.fullmatch(re.escape(key).replace(r"\*", "(.*)", 1), path):
                yield from (target.replace("*", "".join(found.groups())) for target in strings_in(targets))
        if path == ".":
            yield from strings_in([self.data.get(key) for key in ("source", "module", "main")])


def strings_in(value: object) -> list[str]:
    items = [value]
    for item in items:
        inner = item.values() if isinstance(item, dict) else item if isinstance(item, list) else ()
        items += inner  # reflect: ignore[mutated-while-iterating]
    return [item for item in items if isinstance(item, str)]


def _split(line: str) -> list[list[str]]:
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    with contextlib.suppress(ValueError):
        parts = groupby(lexer, key=lambda word: word in ("&&", "||", ";", "|"))
        return [list(words) for is_operator, words in parts if not is_operator]
    return []


def _command(words: list[str]) -> NodeCommand | None:
    names = [os.path.basename(word).removesuffix(".js") for word in words]
    variables = tuple((found[1], found[2]) for found in map(_ASSIGNMENT.fullmatch, words) if found)
    if "--test" in words and not {NODE, "tsx"}.isdisjoint(names):
        loader = ("--import", "tsx") if NODE not in names else ()
        return NodeCommand(NODE, (), (*loader, *_kept(NODE, words)), variables)
    for at, name in enumerate(names):
        if name in (VITEST, JEST) and words[at - 1 : at] != ["run"]:
            before = _kept(NODE, words[:at]) if NODE in names[:at] else ()
            return NodeCommand(name, _kept(name, words[at + 1 :]), before, variables)
        if _OTHERS.fullmatch(name) and words[at + 1 : at + 2] != ["run"]:
            return NodeCommand(name)
    return None


def _kept(tool: str, words: list[str]) -> tuple[str, ...]:
    kept: list[str] = []
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if word in _VALUED[tool].split():
            kept += [word, following]
        elif word.partition("=")[0] in _VALUED[tool].split() or re.fullmatch(_SWITCHES[tool], word):
            kept.append(word)
    return tuple(kept)


@lru_cache(maxsize=4096)
def _imports_in(text: bytes) -> tuple[str, ...]:
    """Returns imports as written, and `ALL_UNDER` for a computed one. An editor asks this on every edit."""
    code = _NOT_RUN.sub(b"", text)
    found = [word.decode(errors="replace").partition("?")[0] for _, word in _IMPORT.findall(code)]
    return (*dict.fromkeys(found), *([ALL_UNDER] if _COMPUTED.search(code) else []))


class NodePackages:
    def __init__(self, sources: ToolSources) -> None:
        self._sources = sources
        self.manifest = cache(self._manifest)
        self.files_at = cache(self._files_at)
        self.commands_in = cache(self._commands)
        self.installed_in = cache(self._installed)
        self.set_up_by = cache(self._set_up)
        self._entered = cache(self._entries)

    def package_of(self, name: str) -> str:
        return self._sources.nearest(name, MANIFEST) or ""

    def imports(self, name: str) -> tuple[str, ...]:
        return _imports_in(self._sources.read(name)) if name.endswith(_WITH_IMPORTS) else ()

    def resolved(self, target: str, importer: str) -> list[str]:
        if target.startswith("."):
            return self.files_at(os.path.normpath(os.path.join(os.path.dirname(importer), target)))
        own, package = self.package_of(importer), package_name(target)
        if target == ALL_UNDER:
            return [ALL_UNDER + own]
        if ":" in target or package in _OF_NODE.split() or not re.fullmatch(r"[\w@~#$][\w@./'-]*", target):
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
        return found or ([] if re.search(r"\.(s?css|svg|png|json)$|^\w+$", target) else [ALL_UNDER + own])

    def is_alias(self, target: str, importer: str) -> bool:
        """Returns True for an import with no dot that means a file of the project."""
        is_own = target.startswith(("@/", "~", "#", "$")) or _stem(target) in self._by_ending
        return is_own and not self._is_package(target, importer)

    def _is_package(self, target: str, importer: str) -> bool:
        """Returns True for an import of something that is, or should be, installed."""
        package, folders = package_name(target), folders_above(importer)
        places = (os.path.join(self._sources.root, folder, "node_modules", package) for folder in folders)
        is_declared = any(package in self.manifest(folder).dependencies for folder in folders)
        return is_declared or any(map(os.path.lexists, places))

    def _manifest(self, folder: str) -> Manifest:
        return Manifest(parse_json(self._sources.read(os.path.join(folder, MANIFEST))))

    def _commands(self, folder: str) -> list[NodeCommand]:
        manifest, files = self.manifest(folder), self._sources.children(folder)
        configured = [tool for tool, config in _CONFIG.items() if any(map(config.fullmatch, files))]
        commands = [*manifest.commands, *map(NodeCommand, [*configured, *({JEST} & manifest.data.keys())])]
        return [replace(command, folder=folder) for command in commands]

    def _installed(self, folder: str) -> str:
        packages, parts = self._sources.root / folder / "node_modules", list[str]()
        with contextlib.suppress(OSError):
            parts += sorted(name for name in os.listdir(packages) if not name.startswith("."))
            records = filter(os.path.exists, (packages / name for name in _INSTALL_RECORDS))
            parts += (str(record.stat().st_mtime_ns) for record in records)
        return " ".join(parts)

    def _set_up(self, command: NodeCommand) -> list[str]:
        """Returns a tool's configuration, and the files that it runs before or around each test."""
        folder, sources = command.folder, self._sources

        def named(words: Iterable[str]) -> list[str]:
            paths = (word.rpartition("=")[2].removeprefix("<rootDir>/") for word in words)
            return [name for path in paths for name in self.files_at(os.path.join(folder, path))]

        files = (n for n in sorted(sources.children(folder)) if re.match(r"(vite(st)?|jest|babel)\.", n))
        stated = strings_in(self.manifest(folder).data.get(JEST))
        configs = named([*files, *command.options, *command.node_options, *stated])
        lists = b"\n".join(found for config in configs for found in _SET_UP.findall(sources.read(config)))
        return [*configs, *named(word.decode(errors="replace") for word in _STRING.findall(lists))]

    def _entries(self, folder: str, path: str) -> list[str]:
        """A package's entry may be built from a source, which a test tool is often told to use in its place."""
        entries = [*self.manifest(folder).entries(path), path, os.path.join("src", path)]
        entries += [_BUILT.sub("src/", entry) for entry in entries]
        names = (name for entry in entries for name in self.files_at(os.path.join(folder, entry)))
        return list(dict.fromkeys(name for name in names if not re.search(r"\.d\.[cm]?ts$", name)))

    def _files_at(self, path: str) -> list[str]:
        path, is_file = "" if (plain := os.path.normpath(path)) == "." else plain, self._sources.is_file
        if path.startswith(("..", "/")) or "node_modules" in path.split("/"):
            return []
        stem, index = _stem(path), os.path.join(path, "index")
        for names in ([path, *(stem + s for s in (*SUFFIXES, ".json"))], [index + s for s in SUFFIXES]):
            if found := list(dict.fromkeys(filter(is_file, filter(None, names)))):
                return found
        entries = (os.path.normpath(os.path.join(path, entry)) for entry in self.manifest(path).entries("."))
        return list(filter(is_file, entries))

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for name in sorted(name for name in self._sources.listed if name.endswith(_WITH_IMPORTS)):
            for stem in {_stem(name), _stem(name).removesuffix("/index")}:
                parts = stem.split("/")
                for start in range(len(parts)):
                    found["/".join(parts[start:])].append(name)
        return dict(found)

    @cached_property
    def _members(self) -> dict[str, str]:
        """Maps the project's own packages to their folders. Of two with one name, the one nearer the root wins."""
        files = sorted(name for name in self._sources.listed if os.path.basename(name) == MANIFEST)
        folders = sorted(map(os.path.dirname, files), key=len, reverse=True)
        names = {folder: self.manifest(folder).data.get("name") for folder in folders}
        return {name: folder for folder, name in names.items() if isinstance(name, str)}


def _stem(path: str) -> str:
    stem, suffix = os.path.splitext(path)
    return stem if suffix in SUFFIXES else path
