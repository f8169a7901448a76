"""The arguments that the `behaviour` check generates. Nothing runs here."""

import ast

import pytest

from reflect_lsp.languages.python.grammar import GRAMMAR
from reflect_lsp.languages.python.runner.behaviour import generated_calls
from reflect_lsp.text import Snapshot


def calls(parameters, *samples, body="return x"):
    snapshot = Snapshot.from_text(f"def f({parameters}):\n    {body}\n", GRAMMAR)
    return generated_calls("", snapshot, snapshot.units[1], samples)


def values(parameters, *samples, **named):
    return [ast.literal_eval(call.text) for call in calls(parameters, *samples, **named)]


@pytest.mark.parametrize(
    ("hint", "fits", "edge"),
    [
        ("int", lambda x: type(x) is int, 0),
        ("'float | None'", lambda x: x is None or type(x) is float, None),
        ("str", lambda x: type(x) is str, ""),
        ("bytes", lambda x: type(x) is bytes, b""),
        ("Literal['up', 'down']", lambda x: x in ("up", "down"), "down"),
        ("typing.Sequence[bool]", lambda x: all(type(item) is bool for item in x), []),
        ("tuple[int, ...]", lambda x: all(type(item) is int for item in x), ()),
        ("tuple[bool, Literal[1]]", lambda x: x[1:] == (1,), (False, 1)),
        ("set[int]", lambda x: type(x) is set, set()),
        ("dict[str, list[int]]", lambda x: all(type(item) is list for item in x.values()), {}),
    ],
)
def test_a_hint_gives_values_of_its_type_and_an_edge_case(hint, fits, edge):
    generated = values(f"x: {hint}")
    assert all(map(fits, generated)) and edge in generated
    assert generated == values(f"x: {hint}")


def test_examples_set_the_range_and_the_bodys_constants_are_tried():
    generated = values("x", "x=3", "x=8", body="return x > 500")
    assert min(generated) == 1 and {499, 500, 501} <= set(generated)


def test_an_example_of_a_choice_is_not_varied():
    assert set(values("x: Literal['up', 'down']", "x='up'")) == {"up", "down"}


def test_an_optional_parameter_of_an_unknown_type_is_left_out():
    texts = [call.text for call in calls("x: bool, log: Logger = None, strict: bool = False")]
    assert sorted(texts)[0] == "False, strict=False" and len(texts) == 4


@pytest.mark.parametrize("parameters", ["x", "x: Order", "x: list[Order]", "x: dict[list[int], int]"])
def test_a_function_that_takes_no_literals_is_not_called(parameters):
    assert calls(parameters) == []
