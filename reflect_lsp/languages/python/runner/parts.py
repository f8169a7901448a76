"""The parts of a file that a result can rest on, and the state that a function leaves for later calls."""

import builtins
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from reflect_lsp.languages.python.syntax.grammar import FUNCTION, IMPORTS
from reflect_lsp.languages.python.syntax.nodes import code_children, definition_of, is_docstring, text_of
from reflect_lsp.languages.python.syntax.outline import module_statements, statement_of
from reflect_lsp.store.cache import digest
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.units import MODULE, Unit

NAMES = "<names>"
"""The file's own functions. A new one breaks no import; one that is gone may."""

_BUILT_IN = frozenset(vars(builtins))
_NAME = re.compile(r"\b[^\W\d]\w*")
_TEXT = re.compile(r"\"[^\"\n]*\"|'[^'\n]*'")
_PLAIN_DECORATORS = re.compile(
    r"(?:@(?:\w+\.)*(?:property|setter|getter|deleter|staticmethod|classmethod|abstractmethod|override|final"
    r"|cached_property|cache|lru_cache(?:\(.*\))?|(?:async)?contextmanager)\s*)*"
)
_TOKEN = re.compile(
    r"#[^\n]*|\b(?:def|class) +\w+"
    r"""|(?P<prefix>\b[bfrtuBFRTU]{1,2})?(?P<text>(?P<quote>"{3}|'{3}|["'])"""
    r"""(?:[^\\"']++|\\.|(?!(?P=quote))["'])*+(?P=quote))"""
    r"|(?P<name>\b[^\W\d]\w*+)",
    re.DOTALL,
)
_FIELD = re.compile(r"\{[^{}]*")
_CACHING = re.compile(r"(?im)^\s*@[\w.]*(?:cache|memo|lazy|once)")
_GLOBAL = re.compile(r"\b(?:global|nonlocal) +([\w, ]+)")
_CHANGING = re.compile(
    r"(?<![\w.])(\w++(?:\.\w++)*?)"
    r"(?:(?:\[[^\n]*\])? *[-+|]?=(?!=)|\.(?:append|add|update|setdefault|extend|insert|pop|remove|clear|set)\()"
)


@dataclass(frozen=True)
class Parts:
    digests: dict[str, str]
    """By symbol; `head_of` a symbol; `MODULE` for all that runs on import; and `NAMES`."""
    used_on_import: frozenset[str]
    """The words in the statements of the module and its classes, imports aside."""
    outer_names: frozenset[str]
    """Those, and the words of the imports."""
    decorated: tuple[str, ...]
    """Functions whose signature and docstring a decorator may read."""


def head_of(symbol: str) -> str:
    """The part that can be seen without calling a function: its signature and its docstring."""
    return f"<head of {symbol}>"


def parts_of(snapshot: Snapshot) -> Parts:
    functions: dict[str, list[str]] = defaultdict(list)
    heads: dict[str, list[str]] = defaultdict(list)
    frame = [unit.identity[1] for unit in snapshot.units if unit.kind != "function"]
    outer = frozenset(re.findall(r"\w+", "\n".join(frame)))
    taken = outer | _BUILT_IN
    imports = [text_of(s) for s in module_statements(snapshot) if s.type in IMPORTS]
    used = list(frame)
    for statement in imports:
        used[0] = used[0].replace(statement.replace("\r\n", "\n"), "", 1)
    are_hints_run = not any(re.match(r"from __future__ .*\bannotations\b", text) for text in imports)
    # Of the defaults and hints, a call may do anything on import, and all but a plain name may raise.
    evaluated, decorated = set(), []
    for unit in snapshot.units:
        if unit.kind != "function":
            continue
        text = unit.identity[1]
        functions[unit.symbol].append(text)
        decorators = text[: text.find("def ")].strip()
        # A function counts without being called when it registers itself, overrides or hides another.
        if (
            decorators
            or "." in unit.symbol
            or unit.symbol in taken
            or unit.name.startswith(("__", "pytest_"))
        ):
            frame.append(decorators + unit.symbol)
        if not _PLAIN_DECORATORS.fullmatch(decorators.removesuffix("async").strip()):
            decorated.append(unit.symbol)
            used.append(decorators)
        head, expressions = _head(snapshot, unit, are_hints_run)
        heads[head_of(unit.symbol)].append(head)
        for expression in expressions:
            if "(" in expression[1:]:
                evaluated.add(f"{unit.symbol} {expression}")
            elif expression not in outer and not _BUILT_IN.issuperset(
                _NAME.findall(_TEXT.sub("", expression))
            ):
                evaluated.add(expression)
    digests = {name: digest(*texts) for name, texts in (*functions.items(), *heads.items())}
    digests[MODULE] = digest(*frame, *sorted(evaluated))
    digests[NAMES] = " ".join(name for name in functions if "." not in name)
    return Parts(digests, frozenset(re.findall(r"\w+", "\n".join(used))), outer, tuple(decorated))


def _head(snapshot: Snapshot, unit: Unit, are_hints_run: bool) -> tuple[str, list[str]]:
    """A function's text up to its first statement, and the defaults and hints that defining it works out."""
    statement = statement_of(snapshot, unit)
    definition = definition_of(statement) if statement else None
    body = definition.child_by_field_name("body") if definition and definition.type == FUNCTION else None
    if statement is None or definition is None or body is None:
        return unit.identity[1], []
    listed = definition.child_by_field_name("parameters")
    fields = ("value", "type") if are_hints_run else ("value",)
    nodes = [
        item.child_by_field_name(name) for item in (listed.children if listed else ()) for name in fields
    ]
    nodes.append(definition.child_by_field_name("return_type") if are_hints_run else None)
    end = max((node.end_byte for node in definition.children if node.type == ":"), default=body.start_byte)
    docstrings = [text_of(first) for first in code_children(body)[:1] if is_docstring(first)]
    text = "".join([snapshot.data[statement.start_byte : end].decode(errors="replace"), *docstrings])
    return text.replace("\r\n", "\n"), [text_of(node) for node in nodes if node]


def names_in(unit: Unit) -> Iterator[str]:
    """The names and attributes that a unit uses. Tests reach into more files than there are trees kept."""
    for token in _TOKEN.finditer(unit.text):
        if token["name"]:
            yield token["name"]
        elif token["prefix"] and set(token["prefix"]) & set("fFtT"):
            yield from _NAME.findall(" ".join(_FIELD.findall(token["text"])))


def state_left_by(unit: Unit, outer_names: frozenset[str]) -> Iterator[str]:
    """The names under which later calls find what a function worked out. `outer_names` are its module's."""
    if _CACHING.search(unit.text[: unit.text.find("def ")]):
        yield unit.name
    for names in _GLOBAL.findall(unit.text):
        yield from re.findall(r"\w+", names)
    for match in _CHANGING.finditer(unit.text):
        owner, _, attributes = match[1].partition(".")
        is_local = not attributes and match[0][len(owner)] not in "[."
        if not is_local and (owner in outer_names or owner == "cls"):
            yield match[1].rpartition(".")[2]
