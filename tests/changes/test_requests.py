"""What the model is shown of a change, and when it is asked again."""

import pytest

from tests.changes.samples import write
from tests.changes.shop import FILES, GUARD, asking, edit, shown
from tests.support.model import claim
from tests.support.projects import user_settings

SHAPES = """
class Shape:
    def __init__(self, name):
        self.name = name

    def area(self):
        return len(self.name)
"""
SQUARES = """
from shapes import Shape


class Square(Shape):
    def area(self):
        return super().area() ** 2


def unit_shape():
    return Shape("unit")
"""


@pytest.fixture
def shop(branch):
    project = branch(FILES)
    edit(project, "prices.py", GUARD, "")
    project.commit("Tidy the price list")
    return project


def request_for(project, model, *arguments):
    asked = len(model.requests)
    assert project.review("--diff", "main", *arguments).json["failures"] == []
    (request,) = model.requests[asked:]
    return request


def test_one_request_holds_the_intent_and_each_changed_unit_with_its_marks(shop, model):
    edit(shop, "stock.py", "shelf.get(name, 0)", "shelf[name]")
    request = request_for(shop, model, "--goal", "Unknown names cost nothing")
    assert shown(request, "Unit") == {
        "price_of in prices.py (edited)": (
            "4|def price_of(prices, name):\n-|    if name not in prices:\n-|        return 0\n"
            "5|    return rounded(prices[name])"
        ),
        "in_stock in stock.py (edited)": (
            "5|def in_stock(shelf, name):\n-|    return shelf.get(name, 0)\n+6|    return shelf[name]"
        ),
    }
    assert "Tidy the price list" in request.user and "Unknown names cost nothing" in request.user
    assert "Python 3." in request.system


def test_callers_and_callees_come_from_any_file(shop, model):
    assert [title.partition(":")[0] for title in sorted(shown(request_for(shop, model), "Neighbour"))] == [
        "rounded in stock.py",
        "total in cart.py",
    ]


@pytest.mark.parametrize(
    ("old", "new", "neighbour"),
    [
        ("len(self.name)", "str(self.name)", "Square.area in squares.py"),
        ("self.name = name", "self.name = name.title()", "unit_shape in squares.py"),
    ],
)
def test_overrides_and_construction_sites_are_neighbours(branch, model, old, new, neighbour):
    project = branch({"shapes.py": SHAPES, "squares.py": SQUARES})
    edit(project, "shapes.py", old, new)
    assert any(title.startswith(neighbour) for title in shown(request_for(project, model), "Neighbour"))


def test_a_namesake_or_a_stub_is_no_neighbour(branch, model):
    files = {
        "shapes.py": "import towns\n\n\ndef size(shape):\n    return shape.area()\n",
        "towns.py": "class Town:\n    def area(self):\n        return 99\n\n\ndef plan(): ...\n",
        "maps.py": "def draw(page):\n    return page.size(1)\n",
    }
    project = branch(files)
    edit(project, "shapes.py", "shape.area()", "shape.area() + towns.plan()")
    assert shown(request_for(project, model), "Neighbour") == {}


def test_a_deleted_unit_is_shown_and_a_claim_about_it_sits_at_its_class(branch, model):
    project = branch({"shapes.py": SHAPES, "squares.py": SQUARES})
    edit(project, "squares.py", "    def area(self):\n        return super().area() ** 2", "    sides = 4")
    model.on("critique", {"findings": [claim("Square.area", "super().area() ** 2")]})
    (finding,) = project.review("--diff", "main").json["findings"]
    assert (
        "-|        return super().area() ** 2"
        in shown(model.requests[0], "Unit")["Square.area in squares.py (deleted)"]
    )
    assert (finding["path"], finding["range"]["start"]["line"], finding["symbol"]) == (
        "squares.py",
        4,
        "Square",
    )


def test_changed_tests_are_judged_too(shop, model):
    write(shop, {"test_prices.py": "def test_known():\n    assert 1 or 2\n"})
    model.flags(claim("test_known", "1 or 2"))
    assert [finding["path"] for finding in shop.review("--diff", "main").json["findings"]] == [
        "test_prices.py"
    ]
    assert [request.symbols for request in model.requests] == [["price_of", "test_known"]]


def test_a_new_overload_does_not_repeat_the_old_function(branch, model):
    project = branch(FILES)
    stubs = "".join(f"@overload\ndef label(name: {kind}) -> {kind}: ...\n" for kind in ("str", "bytes"))
    edit(project, "prices.py", "def label(name):", f"{stubs}def label(name, /):")
    assert request_for(project, model).user.count("name.strip().title()") == 1


def test_an_overloaded_callee_is_shown_by_its_body(branch, model):
    stubs = "".join(f"@overload\ndef rounded(amount: {kind}) -> {kind}: ...\n" for kind in ("int", "float"))
    project = branch(FILES | {"stock.py": f"from typing import overload\n{stubs}{FILES['stock.py']}"})
    edit(project, "prices.py", GUARD, "")
    request = request_for(project, model)
    assert "round(amount, 2)" in request.user and "@overload" not in request.user


def test_an_import_that_gives_a_name_to_something_else_is_shown_with_its_users(branch, model):
    project = branch({"a.py": "from math import floor as whole\n\n\ndef half(n):\n    return whole(n / 2)\n"})
    edit(project, "a.py", "floor", "ceil")
    request = request_for(project, model)
    assert "-|from math import floor" in request.user and "return whole(n / 2)" in request.user


@pytest.mark.parametrize("there", ["    sides = 4\n", "    def area(self):\n        return 4\n"])
def test_a_namesake_in_another_file_hides_no_deletion(branch, model, there):
    method = "    def area(self):\n        return super().area() ** 2\n"
    project = branch({"shapes.py": SHAPES, "squares.py": SQUARES, "town.py": f"class Square:\n{there}"})
    edit(project, "squares.py", method, "    pass\n")
    edit(project, "town.py", there, method)
    assert "Square.area in squares.py (deleted)" in shown(request_for(project, model), "Unit")


def test_a_report_holds_no_value_of_an_ignored_file(project):
    write(project, {".gitignore": "local.py", "local.py": 'WORD = "hunter2horse"\n'})
    project.commit()
    write(project, {"app.py": "from local import WORD\n\n\ndef f(n: int): ...\n\n\nf(WORD)\n"})
    run = project.review()
    assert "Literal[...]" in run.out and "hunter2horse" not in run.out


def test_a_finding_may_sit_in_unchanged_code_that_the_change_breaks(shop, model):
    model.on("critique", {"findings": [claim("total", "price_of(prices, name)", path="cart.py", new=True)]})
    first, again = (shop.review("--diff", "main").json["findings"] for _ in range(2))
    assert [(finding["path"], finding["symbol"]) for finding in first] == [("cart.py", "total")]
    assert again == first and len(model.asked("critique")) == 1


def test_a_claim_of_a_syntax_error_that_ruff_does_not_share_is_dropped(shop, model):
    model.flags(claim("price_of", "prices[name]", message="SyntaxError: this line does not parse"))
    report = shop.review("--diff", "main").json
    assert (report["findings"], report["hidden"]["refuted"]) == ([], 1)


def test_a_large_change_splits_along_its_calls(branch, model):
    def module(name, call):
        body = "".join(f"    value = value * {row} + len(str(value))\n" for row in range(30))
        imports = f"from {call} import {call}\n\n" if call else ""
        return f"{imports}def {name}(value):\n{body}    return {call or 'abs'}(value)\n"

    calls = {"apple": "cherry", "banana": "date", "cherry": "", "date": ""}
    project = branch({f"{name}.py": module(name, call) for name, call in calls.items()})
    for name in calls:
        edit(project, f"{name}.py", "value * 7 +", "value * 7 -")
    user_settings("batch-tokens = 1500")
    project.review("--diff", "main")
    assert sorted(request.symbols for request in model.requests) == [["apple", "cherry"], ["banana", "date"]]


def test_a_one_line_edit_in_a_long_file_is_one_short_request(branch, model):
    functions = (f"def f{n}(value):\n    value += {n}\n    return value * 2\n\n\n" for n in range(200))
    project = branch({"long.py": "".join(functions)})
    edit(project, "long.py", "+= 77\n", "-= 77\n")
    request = request_for(project, model)
    assert request.symbols == ["f77"] and len(request.system) + len(request.user) <= 6000


def test_a_user_can_keep_other_files_from_being_sent(shop, model):
    user_settings("send-other-files = false")
    model.on("critique", asking(("definition", "rounded"), ("search", "sum(")), {"findings": []})
    shop.review("--diff", "main")
    sent = str([request.messages[1:] for request in model.requests])
    assert "-|        return 0" in sent
    assert not any(part in sent for part in ("round(amount", "def total", "sum(price_of", "Tidy"))


@pytest.mark.parametrize(
    ("name", "old", "new", "asked"),
    [
        ("prices.py", ".title()", ".upper()", ["label"]),
        ("prices.py", "from stock", "\n\nfrom stock", None),
        ("cart.py", "sum(", "max(", ["price_of", "total"]),
        ("stock.py", "name, 0", "name, 1", ["in_stock"]),
    ],
)
def test_a_second_push_asks_only_about_what_it_made_stale(shop, model, name, old, new, asked):
    request_for(shop, model)
    edit(shop, name, old, new)
    shop.commit("Another message")
    shop.review("--diff", "main")
    assert [sorted(request.symbols) for request in model.requests[1:]] == ([asked] if asked else [])


def test_a_critique_is_stale_when_what_was_looked_up_changes(shop, model):
    model.on("critique", asking(("definition", "in_stock")), {"findings": []})
    shop.review("--diff", "main")
    shop.review("--diff", "main")
    assert len(model.requests) == 2
    edit(shop, "stock.py", "name, 0", "name, 1")
    assert sorted(request_for(shop, model).symbols) == ["in_stock", "price_of"]


@pytest.mark.parametrize("sought", ["except KeyError", "try:\n    pass\nexcept KeyError"])
def test_a_finding_is_stale_when_a_push_adds_what_the_model_sought_in_vain(shop, model, sought):
    finding = claim("price_of", "prices[name]", severity="minor")
    model.on("critique", asking(("search", sought)), {"findings": [finding]}, {"findings": []})
    assert len(shop.review("--diff", "main").json["findings"]) == 1
    edit(shop, "stock.py", "name, 0", "name, 1")
    assert request_for(shop, model).symbols == ["in_stock"]
    edit(shop, "stock.py", "name, 1)", "name, 1)  # Callers need no except KeyError.")
    assert sorted(request_for(shop, model).symbols) == ["in_stock", "price_of"]
