"""A change in any kind of file: what is shown of it, where a claim lands, and what a second push costs."""

import pytest

from tests.changes.samples import write
from tests.changes.shop import FILES, GUARD, asking, edit
from tests.support.model import claim
from tests.support.projects import user_settings

JAVA = "class Till {\n    int open(int count) {\n        check(count);\n        return count;\n    }\n}\n"
PAGE = "".join(f"<p>Paragraph number {n} of {{{{ shop.name }}}}</p>\n\n" for n in range(200))
STEPS = [
    "".join(f"RUN step-{name} --part {n}\n" for n in range(12)) + "\n" for name in ("fetch", "build", "pack")
]


def flagging(model, path, quote, **fields):
    """The claim is made whenever a request shows the quote."""
    said = claim("", quote, path=path, **fields)
    model.on("critique", lambda request: {"findings": [said] if quote in request.user else []})


def places(project, *arguments):
    report = project.review("--diff", "main", *arguments).json
    assert report["failures"] == []
    return [(finding["path"], finding["range"]["start"]["line"]) for finding in report["findings"]]


def test_one_request_holds_every_language_and_names_what_it_does_not_show(branch, model):
    project = branch(
        FILES | {"Till.java": JAVA, "page.html.erb": PAGE, "uv.lock": "a = 1\n", ".env": "A=1\n"}
    )
    edit(project, "prices.py", GUARD, "")
    edit(project, "Till.java", "return count;", "return count - 1;")
    edit(project, "page.html.erb", "number 70 of", "number 70 off")
    write(project, {"uv.lock": "locked = 2\n", ".env": "hidden=2\n", "logo.png": b"\x89PNG\0"})
    said = claim("Till.open", "count - 1", explanation="One item is left out, so the till is short.")
    model.on("critique", {"summary": "It tidies the till.", "findings": [said]})
    first, again = (project.review("--diff", "main").json for _ in range(2))
    (request,) = model.requests
    for part in ("-|        return 0", "+4|        return count - 1;", "+141|<p>Paragraph number 70 off"):
        assert part in request.user
    assert "uv.lock: edited; not shown" in request.user and "logo.png: added; not shown" in request.user
    assert not any(part in request.user for part in ("locked", "hidden", "number 120"))
    for report in (first, again):
        assert (report["summary"], report["findings"][0]["explanation"]) == (
            "It tidies the till.",
            said["explanation"],
        )
        assert {file["path"]: file["by"] for file in report["reviewed"]} == {
            "Till.java": ["model"],
            "page.html.erb": ["model"],
            "prices.py": ["model", "ruff", "ty"],
        }
        assert sorted(file["path"] for file in report["skipped"]) == [".env", "logo.png", "uv.lock"]


def test_with_no_model_each_changed_file_is_still_accounted_for(branch):
    project = branch(
        FILES | {"Till.java": JAVA, "run.sh": "true\n", "old.txt": "old\n", "same.txt": "same\n"}
    )
    edit(project, "Till.java", "check(count);", "")
    write(project, {"old.txt": None, "same.txt": "same\n"})
    (project.root / "run.sh").chmod(0o755)
    run = project.review("--diff", "main")
    assert (run.code, run.json["reviewed"]) == (0, [])
    assert {file["path"]: file["reason"].partition(";")[0] for file in run.json["skipped"]} == {
        "Till.java": "reviewing it takes a model",
        "old.txt": "it is deleted",
        "run.sh": "only its name, mode or line ends changed",
    }
    assert "Nothing was reviewed" in project.cli("review", "--diff", "main").out


def test_one_edited_line_of_a_long_function_is_shown_in_a_window(branch, model):
    body = "".join(f"    total += weight({row}) * factor + len(str(total))\n" for row in range(1500))
    project = branch({"long.py": f"def long(weight, factor, total):\n{body}    return total\n"})
    edit(project, "long.py", "+= weight(700)", "-= weight(700)")
    flagging(model, "long.py", "total -= weight(700)")
    assert places(project) == [("long.py", 702)]
    (request,) = model.requests
    assert "1|def long(" in request.user and len(request.system) + len(request.user) < 10_000


@pytest.mark.parametrize(
    ("name", "old", "new", "is_asked"),
    [
        ("a.py", "f('a', [1, 2])\n", 'f(\n    "a",\n    [1, 2],\n)\n', False),
        ("A.java", JAVA, JAVA.replace("    ", "\t").replace("(count)", "( count )"), False),
        ("a.json", '{"a": [1, 2]}\n', '{\n  "a": [\n    1,\n    2\n  ]\n}\n', False),
        ("a.py", "if a:\n    b()\n    c()\n", "if a:\n    b()\nc()\n", True),
        ("a.yaml", "a:\n  b: 1\n  c: 2\n", "a:\n  b: 1\nc: 2\n", True),
        ("Dockerfile", "".join(STEPS), "".join(reversed(STEPS)), True),
    ],
)
def test_what_a_formatter_changes_costs_no_request(branch, model, name, old, new, is_asked):
    project = branch({name: old})
    write(project, {name: new})
    report = project.review("--diff", "main").json
    assert (len(model.requests), len(report["reviewed"] + report["skipped"])) == (is_asked, 1)


@pytest.mark.parametrize(
    ("name", "text", "lost", "line"),
    [
        ("Till.java", JAVA, "        check(count);\n", 3),
        ("Dockerfile", "".join(STEPS), "RUN step-build --part 3\n", 17),
        ("prices.py", FILES["prices.py"], GUARD, 5),
    ],
)
def test_a_quote_of_deleted_code_is_anchored_at_the_deletion(branch, model, name, text, lost, line):
    project = branch(FILES | {name: text})
    edit(project, name, lost, "")
    flagging(model, name, lost.splitlines()[0].strip())
    assert places(project) == [(name, line)]


def test_a_quote_of_a_replaced_line_is_anchored_at_what_replaces_it(branch, model):
    project = branch({"Till.java": JAVA})
    edit(project, "Till.java", "check(count);", "log();")
    flagging(model, "Till.java", "check(count)")
    assert places(project) == [("Till.java", 3)]


def test_a_change_that_only_deletes_a_file_is_reviewed(branch, model):
    project = branch({"Till.java": JAVA})
    write(project, {"Till.java": None})
    flagging(model, "Till.java", "int open(int count)")
    assert places(project, "--suggest") == [("Till.java", 2)]
    assert model.asked("revision") == []


def test_a_renamed_function_is_shown_as_an_edit(branch, model):
    project = branch({"Till.java": JAVA})
    edit(project, "Till.java", "open", "start")
    places(project)
    assert "Till.start in Till.java (renamed from Till.open)" in model.requests[0].user
    assert model.requests[0].user.count("check(count)") == 1


def test_a_renamed_template_is_asked_about(branch, model):
    project = branch({"row.html": "<td>{{ price }}</td>\n", "table.html": '{% include "row.html" %}\n'})
    project.git("mv", "row.html", "line.html")
    model.on(
        "critique", asking(("search", "row.html")), {"findings": [claim("", "row.html", path="table.html")]}
    )
    assert places(project) == [("table.html", 1)]
    assert "line.html: renamed from row.html" in model.requests[0].user


@pytest.mark.parametrize("mend", [{"page.html": "{{ cost_of(tea) }}\n"}, {"aliases.py": "price_of = None\n"}])
def test_a_finding_is_judged_again_when_what_the_model_searched_for_changes(branch, model, mend):
    project = branch(
        {"prices.py": "def price_of(name):\n    return 1\n", "page.html": "{{ price_of(tea) }}\n"}
    )
    edit(project, "prices.py", "price_of", "cost_of")
    model.on("critique", asking(("search", "price_of")), {"findings": [claim("cost_of", "def cost_of")]})
    assert places(project) == places(project) == [("prices.py", 1)]
    assert len(model.requests) == 2
    write(project, mend)
    model.on("critique", {"findings": []})
    assert places(project) == []


def test_a_second_push_to_a_text_file_asks_only_about_its_own_block(branch, model):
    project = branch({"page.erb": PAGE})
    edit(project, "page.erb", "number 20 of", "number 20 off")
    flagging(model, "page.erb", "number 20 off")
    assert places(project) == [("page.erb", 41)]
    edit(project, "page.erb", "number 150 of", "number 150 on")
    assert places(project) == [("page.erb", 41)]
    assert [("number 20 off" in r.user, "number 150 on" in r.user) for r in model.requests] == [
        (True, False),
        (False, True),
    ]


def test_reading_a_changed_file_does_not_tie_its_clean_units_together(branch, model):
    project = branch(FILES)
    edit(project, "stock.py", "amount, 2", "amount, 3")
    edit(project, "stock.py", "name, 0", "name, 1")
    model.on("critique", asking(("read", "stock.py")), {"findings": []})
    places(project)
    edit(project, "stock.py", "name, 1", "name, 2")
    places(project)
    assert [request.symbols for request in model.requests[2:]] == [["in_stock"]]


def test_one_fault_is_one_finding_across_requests_and_two_in_one_reply_stay_two(branch, model):
    lines = "".join(f"    value = value * {row} + len(str(value))\n" for row in range(30))
    project = branch({"user.html": "{{ apple(1) + pear(2) }}\n"})
    write(
        project,
        {f"{name}.py": f"def {name}(value):\n{lines}    return value\n" for name in ("apple", "pear")},
    )
    user_settings("batch-tokens = 700")

    def critique(request):
        words = {"message": f"It fails in {request.symbols[0]}", "rule": request.symbols[0]}
        return {"findings": [claim("", "apple(1)", path="user.html", **words)]}

    model.on("critique", critique)
    assert (places(project), len(model.requests)) == ([("user.html", 1)], 2)
    user_settings("")
    project.cli("cache", "clear")
    model.on("critique", {"findings": [claim("", "apple(1)", path="user.html", message=m) for m in "AB"]})
    assert len(places(project)) == 2


def test_a_claim_that_the_change_does_not_cause_is_counted(branch, model):
    project = branch({"Till.java": JAVA})
    edit(project, "Till.java", "return count;", "return -count;")
    flagging(model, "Till.java", "int open(", new=False)
    assert project.review("--diff", "main").json["hidden"] == {"old": 1}
