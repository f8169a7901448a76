"""The kinds of value that a function takes, from its type hints or from its examples."""

import ast
import textwrap
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.units import Unit

_SCALARS = ("int", "float", "bool", "str", "bytes")
_CONTAINERS = {
    **{name: name.lower() for name in ("list", "List", "set", "Set", "dict", "Dict", "tuple", "Tuple")},
    **dict.fromkeys(("Sequence", "MutableSequence", "Iterable", "Collection"), "list"),
    **dict.fromkeys(("Mapping", "MutableMapping"), "dict"),
}
_CONCRETE = ("list", "set", "dict", "tuple")
_TRANSPARENT = frozenset({"staticmethod", "classmethod", "cache", "lru_cache"})
_ACCEPTED: dict[str, tuple[type, ...]] = {"int": (int,), "float": (int, float), "bool": (bool,)}
_ACCEPTED |= {kind.__name__: (kind,) for kind in (str, bytes, list, set, dict, tuple)}


@dataclass(frozen=True)
class Shape:
    kind: str
    """A built-in type's name; `record` for a tuple of fixed length; `choice`; `union`; `any`; or `unknown`."""
    parts: tuple["Shape", ...] = ()
    values: tuple[Any, ...] = ()
    """The choices, or the values that examples used."""
    abstract: bool = False
    """Other types than the built-in one would do."""

    def holds(self, *kinds: str) -> bool:
        return self.kind in kinds or any(part.holds(*kinds) for part in self.parts)

    def admits(self, value: Any) -> bool:
        if self.kind == "union":
            return any(part.admits(value) for part in self.parts)
        if self.kind == "choice":
            return value in self.values
        if self.kind in ("unknown", "any") or (
            self.abstract and value is not None and not isinstance(value, int | float)
        ):
            return True
        if self.kind == "record":
            fits = isinstance(value, tuple) and len(value) == len(self.parts)
            return fits and all(part.admits(item) for part, item in zip(self.parts, value, strict=True))
        if not isinstance(value, _ACCEPTED[self.kind]):
            return False
        columns: list[Any] = [value, value.values()] if isinstance(value, dict) else [value]
        return all(
            part.admits(item) for part, column in zip(self.parts, columns, strict=False) for item in column
        )


UNKNOWN = Shape("unknown")
ANY = Shape("any")
"""The items of a bare `list`. Numbers are tried, which the function may not be meant for."""


@dataclass(frozen=True)
class Signature:
    """A function that can be called with literals alone."""

    symbol: str
    parameters: Mapping[str, Shape]
    positional: int
    """How many of them, from the first, are passed without their names."""
    constants: tuple[Any, ...]
    """The numbers and strings in its body, which its conditions look for."""
    docstring: str
    examples: tuple[Mapping[str, Any], ...]
    is_hinted: bool
    """Without hints, the types come from examples, and some mixtures of them were never meant."""

    @property
    def is_guessed(self) -> bool:
        return not self.is_hinted or any(shape.holds("any") for shape in self.parameters.values())

    def written(self, arguments: Mapping[str, Any]) -> str:
        """Arguments as they stand in a call."""
        items = enumerate((name, _written(arguments[name])) for name in self.parameters)
        return ", ".join(
            text if index < self.positional else f"{name}={text}" for index, (name, text) in items
        )


def _written(value: Any) -> str:
    """A set's order changes from one process to the next."""
    return (
        "{" + ", ".join(sorted(map(repr, value))) + "}" if value and isinstance(value, set) else repr(value)
    )


def signature_of(
    snapshot: Snapshot, unit: Unit, samples: Iterable[Mapping[str, str]] = ()
) -> Signature | None:
    """None for what needs an instance, is wrapped by a decorator, or has a parameter of unknown kind."""
    function = _definition(unit) if sum(u.symbol == unit.symbol for u in snapshot.units) == 1 else None
    if function is None:
        return None
    decorators = {ast.unparse(node).partition("(")[0].rpartition(".")[2] for node in function.decorator_list}
    is_bound = "." in unit.symbol and not decorators & {"staticmethod", "classmethod"}
    if is_bound or not decorators <= _TRANSPARENT or _is_stub(function):
        return None
    examples = [example for sample in samples if (example := _evaluated(sample))]
    listed = function.args
    ordered = [*listed.posonlyargs, *listed.args][int("classmethod" in decorators) :]
    optional = {parameter.arg for parameter in ordered[len(ordered) - len(listed.defaults) :]}
    optional |= {p.arg for p, default in zip(listed.kwonlyargs, listed.kw_defaults, strict=True) if default}
    parameters, positional = {}, 0
    for index, parameter in enumerate([*ordered, *listed.kwonlyargs]):
        seen = from_values([example[parameter.arg] for example in examples if parameter.arg in example])
        shape = _combined(from_hint(parameter.annotation), seen)
        if not shape.holds("unknown"):
            parameters[parameter.arg] = shape
            positional += index == positional and index < len(ordered)
        elif parameter.arg not in optional or parameter in listed.posonlyargs:
            return None
    if not parameters and (listed.vararg or listed.kwarg or function.returns is None):
        return None
    body = function.body[bool(ast.get_docstring(function)) :]
    constants = (node.value for part in body for node in ast.walk(part) if isinstance(node, ast.Constant))
    return Signature(
        unit.symbol,
        parameters,
        positional,
        tuple(
            dict.fromkeys(value for value in constants if type(value) in (int, str) and len(str(value)) < 12)
        ),
        ast.get_docstring(function) or "",
        tuple(example for example in examples if parameters.keys() <= example.keys()),
        not any(
            from_hint(p.annotation) == UNKNOWN for p in ordered + listed.kwonlyargs if p.arg in parameters
        ),
    )


def from_hint(node: ast.expr | None) -> Shape:
    if isinstance(node, ast.Constant):
        quoted = _parsed(node.value) if isinstance(node.value, str) else None
        if isinstance(quoted, ast.Expr):
            return from_hint(quoted.value)
        return Shape("choice", values=(None,)) if node.value is None else UNKNOWN
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr):
        return Shape("union", (from_hint(node.left), from_hint(node.right)))
    if node is None:
        return UNKNOWN
    if not isinstance(node, ast.Subscript):
        return _generic(ast.unparse(node), [])
    return _generic(
        ast.unparse(node.value), node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
    )


def _generic(dotted: str, arguments: Sequence[ast.expr]) -> Shape:
    module, _, name = dotted.rpartition(".")
    if module not in ("", "t", "typing", "typing_extensions", "collections.abc", "abc", "cabc", "builtins"):
        return UNKNOWN
    if name in _SCALARS:
        return Shape(name)
    if name == "Literal" and all(isinstance(argument, ast.Constant) for argument in arguments):
        return Shape("choice", values=tuple(map(ast.literal_eval, arguments)))
    parts = tuple(map(from_hint, arguments))
    if name in ("Optional", "Union") and parts:
        return Shape("union", (*parts, Shape("choice", values=(None,))) if name == "Optional" else parts)
    kind = _CONTAINERS.get(name)
    if kind == "tuple" and arguments and ast.unparse(arguments[-1]) != "...":
        return Shape("record", parts)
    if kind is None:
        return UNKNOWN
    return Shape(kind, (*parts, ANY, ANY)[: 1 + (kind == "dict")], abstract=name.lower() not in _CONCRETE)


def from_values(values: Sequence[Any]) -> Shape:
    by_kind: dict[str, list[Any]] = {}
    for value in values:
        by_kind.setdefault(type(value).__name__, []).append(value)
    shapes = [_of_one_kind(kind, some) for kind, some in by_kind.items()]
    return shapes[0] if len(shapes) == 1 else Shape("union", tuple(shapes)) if shapes else UNKNOWN


def _of_one_kind(kind: str, values: list[Any]) -> Shape:
    if kind in _SCALARS:
        return Shape(kind, values=tuple(dict.fromkeys(values)))
    if kind not in _CONCRETE or not any(values):
        return Shape("choice", values=(values[0],))
    if kind == "tuple" and len({len(value) for value in values}) == 1 and len(values[0]) <= 4:
        return Shape("record", tuple(from_values(column) for column in zip(*values, strict=True)))
    parts = [
        from_values(
            [item for value in values for item in (sorted(value, key=repr) if kind == "set" else value)]
        )
    ]
    if kind == "dict":
        parts.append(from_values([item for value in values for item in value.values()]))
    return Shape(kind, tuple(parts), tuple(values))


def _combined(hint: Shape, seen: Shape) -> Shape:
    """The hint says what is allowed. Examples of that kind say what is usual, and fill its gaps."""
    if hint.kind == "unknown" or (hint.kind == "any" and seen.kind != "unknown"):
        return seen
    if hint.kind != seen.kind or hint.kind in ("union", "choice") or len(hint.parts) != len(seen.parts):
        return hint
    parts = tuple(_combined(*pair) for pair in zip(hint.parts, seen.parts, strict=True))
    return Shape(hint.kind, parts, tuple(filter(hint.admits, seen.values)))


def _parsed(source: str) -> ast.stmt | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source).body[0]
    except (SyntaxError, ValueError, IndexError, RecursionError):
        return None


def _definition(unit: Unit) -> ast.FunctionDef | ast.AsyncFunctionDef | None:
    found = _parsed(textwrap.dedent(unit.identity[1])) if unit.kind == "function" else None
    return found if isinstance(found, ast.FunctionDef | ast.AsyncFunctionDef) else None


def _is_stub(function: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    return all(
        isinstance(part, ast.Pass) or (isinstance(part, ast.Expr) and isinstance(part.value, ast.Constant))
        for part in function.body
    )


def _evaluated(sample: Mapping[str, str]) -> dict[str, Any]:
    try:
        return {name: ast.literal_eval(text) for name, text in sample.items()}
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return {}
