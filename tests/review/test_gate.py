"""What is shown, and under which id."""

import pytest

from tests.support.model import claim

SETTLED = """\
def price(item):
    return item


def shout(text: str):
    loud = True
    return text.uper()


def checkout():
    return price(1), nope
"""


@pytest.fixture
def settled(project):
    project.write("shop.py", SETTLED)
    project.commit()
    return project


def test_a_lead_in_settled_code_is_counted_and_shown_on_request(settled):
    run = settled.review()
    assert (run.rules, run.json["hidden"]) == (["undefined-name"], {"leads": 1})
    assert "Hidden: 1 lead in unchanged code (--all" in settled.cli("review").out
    assert settled.review("--all").rules == ["unknown-attribute", "undefined-name"]
    assert settled.review("shop.py", "--lines", "5-7").rules == ["unknown-attribute"]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("True", "False", ["unknown-attribute"]),
        ("    loud = True\n", "", ["unknown-attribute"]),
        ("price(item)", "price(item, tax)", ["wrong-arguments"]),
        ("def price", "\n\nimport os\ndef price", []),
        ("\n", "\r\n", []),
    ],
)
def test_leads_show_in_changed_units_and_in_users_of_a_changed_definition(settled, old, new, expected):
    settled.write("shop.py", SETTLED.replace(old, new).encode())
    assert settled.review().rules == [*expected, "undefined-name"]


def test_a_caller_in_another_file_uses_a_changed_definition(settled):
    settled.write(
        "till.py",
        "from shop import price\n\ndef ring():\n    price(1)\n\ndef other(n: int):\n    n.nope\n    return 1\n",
    )
    settled.commit()
    settled.write("shop.py", SETTLED.replace("price(item)", "price(item, tax)"))
    assert settled.review("till.py").rules == ["wrong-arguments"]


def test_an_untracked_file_is_all_changed_and_a_renamed_one_is_not(settled):
    settled.git("mv", "shop.py", "store.py")
    settled.write("new.py", SETTLED + "# new\n")
    assert [(f["path"], f["rule"]) for f in settled.review().json["findings"] if f["lead"]] == [
        ("new.py", "unknown-attribute")
    ]


def test_a_repository_with_no_commit_is_all_changed(project):
    project.git("init", "--quiet")
    project.write("shop.py", SETTLED)
    run = project.review()
    assert (run.rules, run.json["notes"]) == (["unknown-attribute", "undefined-name"], [])


def test_nothing_that_a_repository_configures_is_run(settled):
    settled.write(".gitattributes", "*.py filter=x diff=x\n")
    for key in ("core.fsmonitor", "filter.x.clean", "filter.x.process", "diff.x.textconv", "diff.external"):
        settled.git("config", key, "touch ran; cat")
    settled.write("shop.py", SETTLED.replace("True", "None"))
    settled.write("pyproject.toml", "[tool.reflect]\nrun = true\n")
    settled.write("conftest.py", "open('ran', 'w')\n")
    assert settled.review().rules == ["unknown-attribute", "undefined-name"]
    assert not (settled.root / "ran").exists()


def test_an_id_survives_moves_and_layout_and_tells_twins_apart(project):
    def ids(text):
        project.write("a.py", text)
        return [finding["id"] for finding in project.review().json["findings"]]

    first = ids("def f():\n    print(nope)\n    print(nope)\n")
    assert len(set(first)) == 2
    assert ids("import os\n\ndef f():\n    x = 1\n    print( nope )  # why\n    print(nope)\n") == first
    assert not set(ids("def f():\n    print(nope, 1)\n")) & set(first)


def test_a_model_that_repeats_a_tool_adds_to_its_finding(project, model):
    model.flags(claim("f", "nope", message="No such name"))
    project.write("a.py", "def f():\n    return nope\n")
    (finding,) = project.review().json["findings"]
    assert (finding["rule"], finding["grounding"]) == ("undefined-name", "tool")
    assert {"kind": "model", "text": "No such name"} in finding["evidence"]


def test_the_model_cannot_make_a_hidden_lead_fail_the_run(project, model):
    project.write("shop.py", "def shout(text: str):\n    return text.uper()\n")
    project.commit()
    model.flags(claim("shout", "text.uper"))
    run = project.review()
    assert (run.code, [finding["grounding"] for finding in run.json["findings"]]) == (0, ["unverified"])
