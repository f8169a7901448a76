"""Arguments from Hypothesis. It runs here, in our process; the sandbox only ever sees literals."""

import asyncio
import contextlib
import string
import threading
from random import Random
from typing import Any

from hypothesis import HealthCheck, Phase, find, settings
from hypothesis import strategies as st
from hypothesis.configuration import set_hypothesis_home_dir
from hypothesis.errors import HypothesisException
from hypothesis.internal.conjecture import providers

from reflect_lsp.languages.python.runner.shapes import Shape, Signature
from reflect_lsp.settings.places import cache_folder

_COUNT = 200
_LETTERS = "abcxyzABZ019 _-.,"
# Small numbers keep a slow function, such as a naive `fib`, from looking like one that hangs.
_LARGEST = 20

# Hypothesis keeps tables in the working directory unless told otherwise.
set_hypothesis_home_dir(cache_folder() / "hypothesis")
# It would also read every module outside site-packages for constants to try: ours, in an editable install.
if _no_constants := vars(providers).get("Constants"):
    vars(providers)["_get_local_constants"] = _no_constants
_one_at_a_time = threading.Lock()


async def generate(signature: Signature) -> list[str]:
    """Distinct arguments, as written in a call. The same signature always gets the same."""
    found: dict[str, None] = {}
    options = settings(
        max_examples=_COUNT,
        database=None,
        deadline=None,
        phases=(Phase.generate,),
        suppress_health_check=list(HealthCheck),
    )

    def draw_all() -> None:
        with _one_at_a_time, contextlib.suppress(HypothesisException):
            find(
                _arguments(signature).map(signature.written),
                lambda text: bool(found.setdefault(text)),
                settings=options,
                random=Random(0),
            )

    await asyncio.to_thread(draw_all)
    return list(found)


def _arguments(signature: Signature) -> st.SearchStrategy[dict[str, Any]]:
    each = {name: _values(shape, signature.constants) for name, shape in signature.parameters.items()}
    fresh = st.fixed_dictionaries(each)
    return fresh | _near_an_example(signature, each) if signature.examples and each else fresh


@st.composite
def _near_an_example(
    draw: st.DrawFn, signature: Signature, each: dict[str, st.SearchStrategy[Any]]
) -> dict[str, Any]:
    """Random values seldom get past a function's checks, or fit one another. These differ in one place."""
    arguments = dict(draw(st.sampled_from(signature.examples)))
    name, other = draw(st.sampled_from(list(each))), draw(st.sampled_from(list(each)))
    way = draw(st.integers(0, 5))
    if way == 0:
        value = draw(each[name])
    elif way == 1 and type(arguments[other]) is type(arguments[name]):
        # A tie between two arguments tells `<` from `<=`.
        value = arguments[other][::-1] if isinstance(arguments[other], list) else arguments[other]
    else:
        value = _nudged(draw, arguments[name])
    return {**arguments, name: value} if signature.parameters[name].admits(value) else arguments


def _nudged(draw: st.DrawFn, value: Any) -> Any:
    if type(value) in (int, float):
        return value + draw(st.sampled_from((1, -1, 2))) if abs(value) > 1 else value + 1
    if not isinstance(value, str | list | tuple) or not value:
        return value
    at, way = draw(st.integers(0, len(value) - 1)), draw(st.integers(0, 4))
    item: Any = value[at : at + 1]
    if way < 2:
        item *= 2 * way
    elif isinstance(value, str):
        item = draw(st.sampled_from(string.digits if item.isdigit() else (item.swapcase(), *" a1A")))
    else:
        item = type(value)([_nudged(draw, value[at])])
    return value[:at] + item + value[at + 1 :]


def _values(shape: Shape, constants: tuple[Any, ...]) -> st.SearchStrategy[Any]:
    parts = [_values(part, constants) for part in shape.parts]
    if shape.kind == "union":
        return st.one_of(parts)
    if shape.kind == "choice":
        return st.sampled_from(shape.values)
    if shape.kind == "record":
        return st.tuples(*parts)
    if shape.kind in ("list", "tuple"):
        lists = st.lists(parts[0], max_size=8) | st.lists(parts[0], min_size=3, max_size=12)
        return lists.map(tuple) if shape.kind == "tuple" else lists
    if shape.kind == "set":
        return st.lists(parts[0].filter(_is_hashable), max_size=6).map(set)
    if shape.kind == "dict":
        return st.dictionaries(parts[0].filter(_is_hashable), parts[1], max_size=5)
    if shape.kind in ("int", "float"):
        return _numbers(shape, [value for value in constants if isinstance(value, int)])
    if shape.kind == "any":
        return st.integers(-5, 12)
    if shape.kind == "bool":
        return st.booleans()
    if shape.kind == "bytes":
        return st.binary(max_size=8) | st.sampled_from(shape.values or (b"",))
    return _texts(shape, [value for value in constants if isinstance(value, str)])


def _numbers(shape: Shape, constants: list[int]) -> st.SearchStrategy[Any]:
    """Examples set the range: a function that is only shown positive numbers may take no others."""
    seen = [int(value) for value in shape.values]
    low = max(min(seen, default=-_LARGEST), -_LARGEST)
    low, high = min(low, 1) if low >= 0 else min(low, -5), min(max([12, *seen]) if seen else _LARGEST, 1000)
    near = [
        n + step for n in (*seen, *constants) for step in (0, -1, 1) if low <= n + step <= max([1001, *seen])
    ]
    whole = st.integers(low, high) | st.integers(low, min(high, 12)) | st.sampled_from(near or [low])
    if shape.kind == "int":
        return whole
    fractions = st.sampled_from([0.0, 0.5, 0.25, 0.1, 0.9])
    return st.builds(lambda a, b: a + b, whole, fractions) | st.sampled_from(shape.values or (0.0,))


def _texts(shape: Shape, constants: list[str]) -> st.SearchStrategy[str]:
    """Text like that of the examples: their letters, their words, and the examples with a piece cut out."""
    seen: list[str] = list(shape.values)
    alphabet = sorted(set("".join(seen) or _LETTERS + "".join(constants)) & set(string.printable)) or ["a"]
    options = [st.text(alphabet, max_size=10), st.sampled_from([*seen, *([] if seen else constants)] or [""])]
    if words := sorted({word for text in seen for word in text.split() if word != text}):
        options.append(st.lists(st.sampled_from(words), min_size=1, max_size=6).map(" ".join))
    if seen:
        cuts = st.integers(0, max(map(len, seen)))
        spliced = st.builds(
            lambda a, b, i, j: a[:i] + b[j:], st.sampled_from(seen), st.sampled_from(seen), cuts, cuts
        )
        options.append(spliced)
    return st.one_of(options)


def _is_hashable(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True
