"""Compares what versions of a function do on the same generated arguments. The sandbox only sees them as literals.

Each parameter has seeds: the values that examples gave it, and values that its type hint suggests. A generated value
is a number in their range, or a seed with a stretch of it replaced.
"""

import ast
import contextlib
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from random import Random
from typing import Any

from reflect_lsp.execution.results import clipped
from reflect_lsp.findings import Check, Finding
from reflect_lsp.languages.python.runner.context import RunContext
from reflect_lsp.languages.python.runner.module_runner import ModuleRunner, quick_limit, quickest
from reflect_lsp.languages.python.runner.records import Example, ExampleResult, Outcome, RunOptions
from reflect_lsp.languages.python.runner.suites import parsed
from reflect_lsp.text import Snapshot, Unit

COMPARE = RunOptions(seconds=0.1, most_hangs=5)
_MOST_SAMPLED, _MOST_SAMPLES = 20, 40
_MUST_KEEP_BEHAVIOUR = ("style", "performance")
_COUNT = 200
# Small numbers keep a slow function, such as a naive `fib`, from looking like one that hangs.
_LARGEST = 20
_Seeds = Mapping[str, list[Any]]
_SEEDS: _Seeds = {
    "int": [-_LARGEST, 0, _LARGEST],
    "float": [-float(_LARGEST), 0.0, float(_LARGEST)],
    "bool": [False, True],
    "str": ["", "abc xyz", "ABZ_019 a-b.c,"],
    "bytes": [b"", b"ab\x00\xff"],
    "None": [None],
}
_ANY = [-5, 12]
"""These stand for the items of a bare `list`, which the function may not be meant for."""
_CONTAINERS = {
    **dict.fromkeys(("list", "List", "Sequence", "MutableSequence", "Iterable", "Collection"), "list"),
    **dict.fromkeys(("dict", "Dict", "Mapping", "MutableMapping"), "dict"),
    **{name: name.lower() for name in ("set", "Set", "tuple", "Tuple")},
}
_TYPING = ("", "t", "typing", "typing_extensions", "collections.abc", "abc", "cabc", "builtins")
_TRANSPARENT = frozenset({"staticmethod", "classmethod", "cache", "lru_cache"})


class _Choice(str):
    """It is the source of one value of a `Literal`, and no other like it will do."""

    def __repr__(self) -> str:
        return str(self)


async def compared(flagged: RunContext, fixed: RunContext, finding: Finding) -> Check:
    """Compares a fixed function with the flagged one. Raises RunError."""
    path, unit = flagged.name_of(finding.path), finding.snapshot.unit_at(finding.span.start)
    reaching = [r for r in await ModuleRunner(flagged, path).results() if (path, unit.symbol) in r.executed]
    if flagged.settings.model and not await flagged.revision.withheld([finding.path] if finding.path else []):
        # A model may be told a call and its result, so the calls and the tests that seed them run as its own.
        flagged, fixed = flagged.for_author("prover"), fixed.for_author("prover")
    async with ModuleRunner(flagged, path) as old, ModuleRunner(fixed, path) as new:
        samples = await samples_of(old, quickest(reaching))
        calls = generated_calls(path, old.snapshot, unit, samples[unit.symbol])
        if not calls or (await old.load(calls))[0].status != "passed":
            return Check("not-run")
        if (module := (await new.load(calls))[0]).status != "passed":
            return Check("failed", f"The module can no longer be imported: {module.error} {module.message}")
        before, again, after = [await runner.run(calls, COMPARE) for runner in (old, old, new)]
    # A function that reads the clock or draws lots differs even from itself.
    if differences(before, again) or not any(o.status == "passed" for o in (*before, *after)):
        return Check("not-run")
    is_faster = finding.category == "performance"
    apart = [i for i in differences(before, after) if not (is_faster and before[i].status == "hung")]
    if not apart:
        return Check("passed")
    # The plainest input on which the fix raises or hangs says the most.
    plainest = sorted(apart, key=lambda i: len(calls[i].text))
    index = min(plainest, key=lambda i: (after[i].status == "passed", before[i].status != "passed"))
    was, now = (clipped(_described(outcomes[index]), 70) for outcomes in (before, after))
    change = f"now {now} (before: {was})" if was != now else "now leaves its arguments in another state"
    count = f"{len(apart)} of {min(len(before), len(after))} generated inputs"
    call = clipped(f"{unit.symbol}({calls[index].text})", 80)
    detail = f"Behaviour changes on {count}: {call} {change}"
    return Check("failed" if finding.category in _MUST_KEEP_BEHAVIOUR else "passed", detail)


async def samples_of(runner: ModuleRunner, results: Iterable[ExampleResult]) -> dict[str, list[str]]:
    """Runs some examples, and returns the arguments that they give each function, in the order of its first call."""
    usable = [r for r in results if r.outcome.status == "passed" or r.outcome.failing][:_MOST_SAMPLED]
    options = RunOptions(seconds=2 * quick_limit(usable) + 0.2, trace="lines")
    found: dict[str, list[str]] = defaultdict(list)
    for outcome in await runner.run([result.example for result in filter(runner.can_run, usable)], options):
        for line, samples in outcome.samples.items():
            known = found[runner.context.sources.index(runner.path).symbol_at(line)]
            known += samples[: _MOST_SAMPLES - len(known)]
    return found


def conduct(outcome: Outcome) -> tuple[str, ...] | None:
    """Returns what a caller would see, or None where the call could not be judged."""
    if outcome.status == "passed":
        return (outcome.actual or "", outcome.arguments_after)
    return (outcome.status, outcome.error) if outcome.failing else None


def differences(one: Sequence[Outcome], other: Sequence[Outcome]) -> list[int]:
    """Returns the indexes of the inputs on which both could be judged, and differ."""
    pairs = enumerate(zip(map(conduct, one), map(conduct, other), strict=False))
    return [index for index, (a, b) in pairs if a and b and a != b]


def _described(outcome: Outcome) -> str:
    if outcome.status == "passed":
        return f"returns {outcome.actual}"
    return "does not finish" if outcome.status == "hung" else f"raises {outcome.error}"


def generated_calls(path: str, snapshot: Snapshot, unit: Unit, samples: Iterable[str]) -> list[Example]:
    """Returns distinct calls of a function with literals alone. They are the same each time.

    There are none for what needs an instance, is wrapped by a decorator, or has a parameter of unknown kind.
    """
    is_unique = unit.kind == "function" and sum(each.symbol == unit.symbol for each in snapshot.units) == 1
    function = next(iter(parsed(textwrap.dedent(unit.identity[1]))), None) if is_unique else None
    if not isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef):
        return []
    decorators = {ast.unparse(node).partition("(")[0].rpartition(".")[2] for node in function.decorator_list}
    is_bound = "." in unit.symbol and not decorators & {"staticmethod", "classmethod"}
    body = function.body[bool(ast.get_docstring(function)) :]
    if is_bound or not decorators <= _TRANSPARENT or all(ast.unparse(s) in ("pass", "...") for s in body):
        return []
    examples, listed = list(filter(None, map(_evaluated, samples))), function.args
    ordered = [*listed.posonlyargs, *listed.args][int("classmethod" in decorators) :]
    optional = ordered[len(ordered) - len(listed.defaults) :]
    optional += (each for each, default in zip(listed.kwonlyargs, listed.kw_defaults, strict=True) if default)
    seeds, positional = {}, 0
    for index, parameter in enumerate([*ordered, *listed.kwonlyargs]):
        hinted = _seeds_of(parameter.annotation)
        seen = [example[parameter.arg] for example in examples if parameter.arg in example]
        # Examples say what is usual, and the hint fills their gaps.
        usual = {type(value) for value in seen if value}
        has_choices = hinted and "Literal[" in ast.unparse(parameter)
        if values := hinted if has_choices else seen + [v for v in hinted if type(v) not in usual]:
            seeds[parameter.arg] = values
            positional += index == positional and index < len(ordered)
        elif parameter not in optional or parameter in listed.posonlyargs:
            return []
    if not seeds and (listed.vararg or listed.kwarg or function.returns is None):
        return []
    values = [node.value for part in body for node in ast.walk(part) if isinstance(node, ast.Constant)]
    generator = _Generator([value for value in values if type(value) in (int, str) and len(str(value)) < 12])
    drawn = (generator.arguments(seeds, examples, positional) for _ in range(3 * _COUNT))
    return [Example("call", path, unit.symbol, text) for text in list(dict.fromkeys(drawn))[:_COUNT]]


def _seeds_of(hint: ast.expr | None) -> list[Any]:
    """Returns some values of a type, or none for a type that has no literals."""
    match hint:
        case ast.Constant(str(quoted)):
            return next((_seeds_of(each.value) for each in parsed(quoted) if isinstance(each, ast.Expr)), [])
        case ast.BinOp(left, ast.BitOr(), right):
            dotted, arguments = "Union", [left, right]
        case ast.Subscript(generic, inner):
            dotted, arguments = ast.unparse(generic), inner.elts if isinstance(inner, ast.Tuple) else [inner]
        case _:
            dotted, arguments = ast.unparse(hint) if hint else "", []
    module, _, name = dotted.rpartition(".")
    if name == "Literal":
        return [_Choice(ast.unparse(each)) for each in arguments if isinstance(each, ast.Constant)]
    parts = [_seeds_of(each) for each in arguments if ast.unparse(each) != "..."]
    if module not in _TYPING or not all(parts):
        return []
    if name in ("Optional", "Union"):
        return [seed for part in parts for seed in part] + [None] * (name == "Optional")
    items, values, *_ = [*parts, _ANY, _ANY]
    # A seed of some types cannot be a key.
    with contextlib.suppress(TypeError):
        match _CONTAINERS.get(name):
            case "tuple" if parts and len(parts) == len(arguments):
                return [tuple(part[end] for part in parts) for end in (0, -1)]
            case "tuple":
                return [(), tuple(items)]
            case "dict":
                return [{key: value} for key in items for value in values]
            case "set":
                return [set(items)]
            case "list":
                return [items]
    return _SEEDS.get(name, [])


class _Generator(Random):
    def __init__(self, constants: Sequence[int | str]) -> None:
        """`constants` are the numbers and strings in a function's body, which its conditions look for."""
        super().__init__(0)
        self._constants = constants

    def arguments(self, seeds: _Seeds, examples: Sequence[Mapping[str, Any]], positional: int) -> str:
        """Writes those of one call. So many `positional` ones, from the first, are passed without their names."""
        example, texts = self.choice(examples or [{}]), []
        for index, (name, own) in enumerate(seeds.items()):
            # Random values seldom get past a function's checks, or fit one another, so half are an example's.
            value = example[name] if name in example and self.random() < 0.5 else self.like(own)
            # A set's order changes from one process to the next.
            is_set = value and isinstance(value, set)
            text = "{" + ", ".join(sorted(map(repr, value))) + "}" if is_set else repr(value)
            texts.append(text if index < positional else f"{name}={text}")
        return ", ".join(texts)

    def like(self, seeds: Sequence[Any]) -> Any:
        """Returns a value of one of the seeds' types, made of parts like theirs."""
        kind = self.choice(list(dict.fromkeys(map(type, seeds))))
        alike: list[Any] = [seed for seed in seeds if type(seed) is kind]
        if kind in (int, float):
            fraction = self.choice((0.0, 0.5, 0.25, 0.1, 0.9)) if kind is float else 0
            return self._number(list(map(int, alike))) + fraction
        if kind is tuple and len(set(map(len, alike))) == 1:
            return tuple(self.like(column) for column in zip(*alike, strict=True))
        if kind is str:
            texts = [*alike, *(constant for constant in self._constants if isinstance(constant, str))]
            return "".join(self._spliced(self.choice(texts), lambda: self.choice("".join(texts) + " a")))
        if kind in (list, tuple, set, dict, bytes) and any(alike):
            parts = [seed.items() if kind is dict else seed for seed in alike]
            each = [sorted(seed, key=repr) if kind is set else list(seed) for seed in parts]
            items = [item for seed in each for item in seed]
            drawn = self._spliced(self.choice(each), lambda: self.like(items))
            return bytes(item % 256 for item in drawn) if kind is bytes else kind(drawn)
        return self.choice([False, True] if kind is bool else alike)

    def _spliced(self, items: Sequence[Any], draw: Callable[[], Any]) -> list[Any]:
        """Replaces all of some items, or a few of them, by new ones."""
        if self.random() < 0.4:
            return [draw() for _ in range(self.randint(0, self.choice((3, 6, 12))))]
        at, dropped, added = self.randint(0, len(items)), *self.choices((0, 1, 1, 2), k=2)
        return [*items[:at], *(draw() for _ in range(added)), *items[at + dropped :]]

    def _number(self, seen: list[int]) -> int:
        """The seeds set the range: a function that is only shown positive numbers may take no others."""
        low = min(min(seen), 1) if min(seen) >= 0 else max(min(*seen, -5), -_LARGEST)
        high = min(max(12, *seen), 1000)
        known = [*seen, *(constant for constant in self._constants if isinstance(constant, int))]
        near = [n + step for n in known for step in (0, -1, 1) if low <= n + step <= max(1001, *seen)]
        return self.choice(self.choice([range(low, high + 1), range(low, 13), near or [low]]))


def _evaluated(arguments: str) -> dict[str, Any]:
    """Reads the keyword arguments of a call."""
    match parsed(f"f({arguments})"):
        case [ast.Expr(ast.Call(keywords=keywords))]:
            with contextlib.suppress(ValueError, TypeError, RecursionError, MemoryError):
                return {keyword.arg or "": ast.literal_eval(keyword.value) for keyword in keywords}
    return {}
