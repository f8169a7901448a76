"""Reads the project's files as one run sees them, and gives the digests that say when a result is out of date."""

import builtins
import contextlib
import os
import re
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TypeVar

from reflect_lsp.execution.results import Place
from reflect_lsp.languages import grouped, reachable
from reflect_lsp.languages.python import nodes
from reflect_lsp.languages.python.grammar import GRAMMAR
from reflect_lsp.languages.syntax.nodes import text_of
from reflect_lsp.repo import Checkout, Revision
from reflect_lsp.store.database import Reads, digest
from reflect_lsp.text import MODULE, Snapshot, Unit

Result = TypeVar("Result")

_HEAD = "<head of {}>"
"""This part can be seen without calling a function: its signature and its docstring."""
NAMES = "<names>"
"""This part lists the file's functions. A new one breaks no import, and one that is gone may."""

_BUILT_IN = frozenset(vars(builtins))
_NAME = re.compile(r"\b[^\W\d]\w*")
_TEXT = re.compile(r"\"[^\"\n]*\"|'[^'\n]*'")
_PLAIN_DECORATORS = re.compile(
    r"(?:@(?:\w+\.)*(?:property|setter|getter|deleter|staticmethod|classmethod|abstractmethod|override|final"
    r"|cached_property|cache|lru_cache(?:\(.*\))?|(?:async)?contextmanager)\s*)*(?:async)?"
)
_TOKEN = re.compile(
    r"#[^\n]*|\b(?:def|class) +\w+"
    r"""|(?P<prefix>\b[bfrtuBFRTU]{1,2})?(?P<text>(?P<quote>"{3}|'{3}|["'])"""
    r"""(?:[^\\"']++|\\.|(?!(?P=quote))["'])*+(?P=quote))"""
    r"|(?P<name>\b[^\W\d]\w*+)",
    re.DOTALL,
)
_LATE_HINTS = re.compile(r"from __future__ .*\bannotations\b")
_CACHING = re.compile(r"(?im)^\s*@[\w.]*(?:cache|memo|lazy|once)")
_GLOBAL = re.compile(r"\b(?:global|nonlocal) +([\w, ]+)")
_CHANGING = re.compile(
    r"(?<![\w.])(\w++(?:\.\w++)*?)"
    r"(?:(?:\[[^\n]*\])? *[-+|]?=(?!=)|\.(?:append|add|update|setdefault|extend|insert|pop|remove|clear|set)\()"
)
_WHOLE = "<file>"
_UNCHANGED = "<when>"
"""This part is the file's digest at the time, which spares parsing a file that is still the same."""


def memoized(method: Callable[..., Result]) -> cached_property[Callable[..., Result]]:
    """Caches a method's results for as long as its object lives."""
    return cached_property(lambda self: cache(partial(method, self)))


class FileIndex:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._functions = [unit for unit in snapshot.units if unit.kind == "function"]
        self._outer = [unit.identity[1] for unit in snapshot.units if unit.kind != "function"]
        self._outer_names = frozenset(re.findall(r"\w+", "\n".join(self._outer)))
        self.units = defaultdict(list, grouped(snapshot.units, lambda unit: unit.symbol))
        symbols = {unit.symbol for unit in self._functions}
        self.called_as = grouped(symbols, lambda symbol: symbol.removesuffix(".__init__").rpartition(".")[2])
        """It gives the functions that a name calls. To name a class is to name its `__init__`."""

    @cached_property
    def digests(self) -> dict[str, str]:
        """The parts are each symbol, its head, `MODULE` for all that runs on import, and `NAMES`."""
        texts: dict[str, list[str]] = defaultdict(list)
        on_import, evaluated, taken = list(self._outer), set(), self._outer_names | _BUILT_IN
        are_hints_run = not any(map(_LATE_HINTS.match, self._imports))
        for unit in self._functions:
            head, expressions = self._head(unit, are_hints_run)
            texts[unit.symbol].append(unit.identity[1])
            texts[_HEAD.format(unit.symbol)].append(head)
            # A function counts without being called when it registers itself, overrides or hides another.
            is_special = "." in unit.symbol or unit.symbol in taken or unit.name.startswith(("__", "pytest_"))
            if _decorators(unit) or is_special:
                on_import.append(_decorators(unit) + unit.symbol)
            # Of the defaults and hints, a call may do anything on import, and all but a plain name may raise.
            for expression in set(expressions) - self._outer_names:
                if "(" in expression[1:]:
                    evaluated.add(f"{unit.symbol} {expression}")
                elif not _BUILT_IN.issuperset(_NAME.findall(_TEXT.sub("", expression))):
                    evaluated.add(expression)
        return {
            **{name: digest(*some) for name, some in texts.items()},
            MODULE: digest(*on_import, *sorted(evaluated)),
            NAMES: " ".join(unit.symbol for unit in self._functions if "." not in unit.symbol),
        }

    @cached_property
    def decorated(self) -> list[Unit]:
        """A decorator may read the signatures and docstrings of these functions."""
        return [unit for unit in self._functions if not _PLAIN_DECORATORS.fullmatch(_decorators(unit))]

    @cached_property
    def used_on_import(self) -> frozenset[str]:
        """These are the words in the statements of the module and its classes, imports aside."""
        text = "\n".join([*self._outer, *map(_decorators, self.decorated)])
        for statement in self._imports:
            text = text.replace(statement.replace("\r\n", "\n"), "", 1)
        return frozenset(re.findall(r"\w+", text))

    @cached_property
    def leads(self) -> dict[str, set[str]]:
        """For each constant and each alias of an import, it gives the names that it stands for."""
        found = defaultdict(set)
        for statement in nodes.module_statements(self._snapshot):
            if name := nodes.assigned_name(statement):
                found[name].update(re.findall(r"\w+", text_of(statement)))
        for original, alias in re.findall(r"(\w+) as (\w+)", "\n".join(self._imports)):
            found[alias].add(original)
        return found

    @memoized
    def symbol_at(self, line: int) -> str:
        return self._snapshot.unit_at(self._snapshot.lines.start(max(line - 1, 0))).symbol

    @memoized
    def names_in(self, symbol: str) -> frozenset[str]:
        """Returns the names and attributes that a unit uses. Tests reach into more files than there are trees kept."""
        names = set()
        for token in (token for unit in self.units[symbol] for token in _TOKEN.finditer(unit.text)):
            if token["name"]:
                names.add(token["name"])
            elif token["prefix"] and set(token["prefix"]) & set("fFtT"):
                names.update(_NAME.findall(" ".join(re.findall(r"\{[^{}]*", token["text"]))))
        return frozenset(names)

    @memoized
    def state_left_by(self, symbol: str) -> set[str]:
        """Returns the names of the caches and variables in which later calls find what a function worked out."""
        functions = [unit for unit in self.units[symbol] if unit.kind == "function"]
        text = "\n".join(unit.text for unit in functions)
        found = {unit.name for unit in functions if _CACHING.search(_decorators(unit))}
        found.update(re.findall(r"\w+", " ".join(_GLOBAL.findall(text))))
        for match in _CHANGING.finditer(text):
            owner, _, attributes = match[1].partition(".")
            is_local = not attributes and match[0][len(owner)] not in "[."
            if not is_local and (owner in self._outer_names or owner == "cls"):
                found.add(match[1].rpartition(".")[2])
        return found

    @cached_property
    def _imports(self) -> list[str]:
        return [text_of(s) for s in nodes.module_statements(self._snapshot) if s.type in nodes.IMPORTS]

    def _head(self, unit: Unit, are_hints_run: bool) -> tuple[str, list[str]]:
        """Returns a function's text up to its first statement, and the defaults and hints that defining it runs."""
        snapshot, statement = self._snapshot, nodes.statement_of(self._snapshot, unit)
        if statement is None or (definition := nodes.definition_of(statement)).type != nodes.FUNCTION:
            return unit.identity[1], []
        listed = definition.child_by_field_name("parameters")
        fields = ("value", "type") if are_hints_run else ("value",)
        run = [p.child_by_field_name(name) for p in (listed.children if listed else ()) for name in fields]
        run.append(definition.child_by_field_name("return_type") if are_hints_run else None)
        text = snapshot.slice(nodes.header(statement)) + text_of(nodes.docstring_of(snapshot, unit))
        return text.replace("\r\n", "\n"), [text_of(node) for node in run if node]


def _decorators(unit: Unit) -> str:
    return unit.identity[1].partition("def ")[0].strip()


class TracedSources:
    """A revision's files by their paths from the project's root. `overlays` stand in for some."""

    def __init__(
        self, revision: Revision, checkout: Checkout, root: Path, overlays: Mapping[str, Snapshot]
    ) -> None:
        self.revision, self.checkout, self.root, self.overlays = revision, checkout, root, overlays
        self.folder = checkout.place(root)
        """The saved files lie here."""

    @memoized
    def saved(self, path: str) -> bytes | None:
        with contextlib.suppress(OSError, ValueError):
            return self.revision.tree.read(self.root / path) if self.is_own(path) else None
        return None

    def is_saved(self, path: str, snapshot: Snapshot) -> bool:
        return self.saved(path) == snapshot.text.encode(snapshot.encoding, "replace")

    @memoized
    def snapshot(self, path: str) -> Snapshot | None:
        """Returns None for a file that is not Python."""
        if path in self.overlays:
            return self.overlays[path]
        is_script = not Path(path).suffix and self.revision.grammar_of(self.root / path) is GRAMMAR
        is_source = (path.endswith(nodes.SUFFIXES) or is_script) and self.is_own(path)
        return self.revision.find(self.root / path) if is_source else None

    @memoized
    def index(self, path: str) -> FileIndex:
        return FileIndex(self.snapshot(path) or Snapshot(b"", GRAMMAR))

    @memoized
    def is_own(self, path: str) -> bool:
        """The worker names files, and must not lead us out of the project."""
        return "\0" not in path and Path(os.path.realpath(self.root / path)).is_relative_to(self.root)

    def places(self, lines: Mapping[str, Iterable[int]]) -> set[Place]:
        """Returns the units that hold some lines."""
        files = filter(self.snapshot, lines)
        return {(path, self.index(path).symbol_at(line)) for path in files for line in lines[path]}

    def places_of(self, frames: Iterable[tuple[str, int]]) -> set[Place]:
        return {place for path, line in frames for place in self.places({path: [line]})}

    def names_in(self, places: Iterable[Place]) -> set[str]:
        return set().union(*(self.index(path).names_in(symbol) for path, symbol in places))

    def functions_named(self, names: set[str], files: Iterable[str]) -> set[Place]:
        found: set[Place] = set()
        for path in filter(self.snapshot, files):
            called_as = self.index(path).called_as
            found.update((path, symbol) for name in called_as.keys() & names for symbol in called_as[name])
        return found

    def heads_read_on_import(self, files: Collection[str], executed: Collection[Place]) -> set[Place]:
        """A framework builds its routes or its help from the functions that it is handed."""
        modules = list(filter(self.snapshot, files))
        words = self.names_in(executed).union(*(self.index(path).used_on_import for path in modules))
        decorated = {(path, unit.symbol) for path in modules for unit in self.index(path).decorated}
        handed = self.functions_named(words, modules) | decorated
        return {(path, _HEAD.format(symbol)) for path, symbol in handed}

    def callable_from(self, places: Iterable[Place], files: Iterable[str]) -> set[Place]:
        """Returns all that some units may call in `files`, going by names. It stands in for a trace that was cut."""
        found = set(places)
        by_name: dict[str, list[Place]] = defaultdict(list)
        leads: dict[str, set[str]] = defaultdict(set)
        for path in filter(self.snapshot, {*files, *(path for path, _ in found)}):
            for symbol in self.index(path).units:
                # Whoever names a class may use any of its methods, and those of its bases.
                for name in symbol.split(".")[-2:]:
                    by_name[name].append((path, symbol))
            for name, others in self.index(path).leads.items():
                leads[name] |= others
        names = reachable(self.names_in(found), lambda name: leads[name] | self.names_in(by_name[name]))
        return found.union(*(by_name[name] for name in names))

    def needs(self, places: Iterable[Place], files: Iterable[str], whole: bool) -> Reads:
        """Returns the digests of some units, and of what `files` hold besides their functions."""
        symbols: dict[str, set[str]] = defaultdict(set, {path: {MODULE} for path in files})
        for path, symbol in places:
            symbols[path].add(symbol)
        return {path: self._needs(path, frozenset(() if whole else some)) for path, some in symbols.items()}

    @memoized
    def _needs(self, path: str, symbols: frozenset[str]) -> dict[str, str]:
        if not (symbols and self.snapshot(path)):
            return {_WHOLE: self.digest(path)}
        parts = self.index(path).digests
        names = symbols & parts.keys()
        names |= {MODULE, NAMES} if MODULE in symbols or names != symbols else set()
        return {_UNCHANGED: self.digest(path), **{name: parts[name] for name in sorted(names)}}

    def changed(self, needs: Reads) -> set[Place]:
        found: set[Place] = set()
        for path, parts in needs.items():
            if self.digest(path) == parts.get(_WHOLE, parts.get(_UNCHANGED)):
                continue
            now = self.index(path).digests if _WHOLE not in parts and self.snapshot(path) else {}
            names = parts.keys() - {NAMES, _UNCHANGED}
            found.update((path, name) for name in names if now.get(name) != parts[name])
            if not set(parts.get(NAMES, "").split()) <= set(now.get(NAMES, "").split()):
                found.add((path, MODULE))
        return found

    async def are_as(self, reads: Reads) -> bool:
        return not self.changed(reads)

    def were_saved_meanwhile(self, paths: Iterable[str]) -> bool:
        """Says whether the worker may have read other text than we did."""
        for path in paths if self.checkout.is_work_tree else ():
            with contextlib.suppress(OSError, ValueError):
                if self.revision.opened_at <= os.stat(f"{self.root}/{path}").st_mtime_ns <= time.time_ns():
                    return True
        return False

    @memoized
    def digest(self, path: str) -> str:
        """A path with a slash stands for what is on disk there: a saved file, a folder's names, or nothing."""
        name = path.removesuffix("/")
        if name == path:
            snapshot = self.snapshot(path)
            return digest(snapshot.data if snapshot else self.saved(path) or b"<none>")
        if name.endswith(nodes.SUFFIXES) and (data := self.saved(name)) is not None:
            return digest("<file>", data)
        return self.revision.tree.stamp(self.root / name) if self.is_own(name) else digest("<outside>")
