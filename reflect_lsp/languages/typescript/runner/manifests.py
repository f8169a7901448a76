"""What a package.json says of its tests: which tool runs them, and how."""

import json
import os
import re
import shlex
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any

MANIFEST = "package.json"
VITEST, JEST, NODE = "vitest", "jest", "node"
_OTHERS = re.compile(r"mocha|ava|tape?|jasmine|karma|uvu|bun|deno|react-scripts|ng|borp")
"""Test tools that we do not run."""

_VALUED = {
    VITEST: "-c --config -r --root --dir --environment --mode --pool --project --testTimeout --exclude",
    JEST: "-c --config --rootDir --env --testEnvironment --preset --testTimeout --testPathIgnorePatterns",
    NODE: "--import -r --require --loader --experimental-loader -C --conditions --test-timeout",
}
"""The options of a project's script that are kept: those that say how tests run, and not which or how they show."""
_SWITCHES = {
    VITEST: r"--globals|--dom|--no-(isolate|file-parallelism)",
    JEST: r"-i|--runInBand",
    NODE: r"--expose[-_]gc|--(no-)?experimental-(?!test-coverage|test-isolation)[\w-]+(=.*)?|--test-concurrency=.*",
}
_USUAL_SCRIPT = re.compile(r"(?!.*(e2e|integ|browser|bench|type|dist|build|update)).*(test|unit|spec|jest)")
_ASSIGNMENT = re.compile(r"([A-Z_][A-Z_\d]*)=([^$`]*)")
_DEPENDENCIES = ("dependencies", "devDependencies", "peerDependencies", "optionalDependencies")


@dataclass(frozen=True)
class NodeCommand:
    """How a project starts its test tool. Test files with the same one run together."""

    tool: str
    options: tuple[str, ...] = ()
    node_options: tuple[str, ...] = ()
    variables: tuple[tuple[str, str], ...] = ()
    folder: str = ""


@dataclass(frozen=True)
class Manifest:
    data: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def read(cls, raw: bytes) -> "Manifest":
        """One that is not valid says nothing. The test tool will tell what is wrong with it."""
        try:
            data = json.loads(raw)
        except (ValueError, RecursionError):
            data = None
        return cls(data if isinstance(data, dict) else {})

    @cached_property
    def dependencies(self) -> set[str]:
        return {name for key in _DEPENDENCIES for name in self._table(key)}

    @cached_property
    def commands(self) -> list[NodeCommand]:
        """Returns the scripts that start a test tool, the usual ones first."""
        scripts = {name: line for name, line in self._table("scripts").items() if isinstance(line, str)}
        usual = [name for name in scripts if _USUAL_SCRIPT.match(name)]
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

    def _table(self, key: str) -> Mapping[str, Any]:
        table = self.data.get(key)
        return table if isinstance(table, dict) else {}


def strings_in(value: object) -> Iterator[str]:
    pending = deque([value])
    while pending:
        item = pending.popleft()
        if isinstance(item, str):
            yield item
        elif isinstance(item, dict | list):
            pending += item.values() if isinstance(item, dict) else item


def _split(line: str) -> list[list[str]]:
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        parts = groupby(lexer, key=lambda word: word in ("&&", "||", ";", "|"))
        return [list(words) for is_operator, words in parts if not is_operator]
    except ValueError:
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
