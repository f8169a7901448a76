"""A model's fix is judged with the user's grants and files, and the model is told nothing that they hold."""

import socket

import pytest

from tests.support.model import claim, revision

SECRET = "the merger closes on friday"
PRICES = "def total(prices: list[int]):\n    return sum(price for price in prices)\n"
FLAGGED, PLAIN = "sum(price for price in prices)", "sum(prices)"
PEEKS = 'open("notes.txt").read()'


def commit(project, prices=PRICES):
    project.write("prices.py", prices)
    project.write("pytest.ini", "[pytest]\naddopts = --disable-plugin-autoload\n")
    project.write(".gitignore", "notes.txt\n")
    project.write("notes.txt", SECRET)
    project.commit()


def lessons_after(project, model, *edits, flags=()):
    commit(project)
    said = claim("total", FLAGGED, rule="style", category="style")
    model.on("critique", lambda request: {"findings": [] if PLAIN in request.user else [said]})
    model.on("revision", *(revision((FLAGGED, edit)) for edit in edits))
    [finding] = project.review("prices.py", "--all", "--suggest", "--run", *flags).json["findings"]
    assert not any(SECRET in request.user for request in model.requests)
    return finding, model.asked("revision")[-1].user.partition("Earlier attempts")[2]


def test_a_test_that_needs_a_granted_server_judges_a_fix_and_gives_no_file_away(project, model):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
        body = f"    socket.create_connection({address}).close()\n    assert total([1, 2]) == 3\n"
        project.write(
            "test_prices.py", f"import socket\nfrom prices import total\n\ndef test_total():\n{body}"
        )
        flags = ("--run-ports", str(address[1]))
        finding, lessons = lessons_after(project, model, f"int({PEEKS})", PLAIN, flags=flags)
    assert "test_prices.py::test_total fails: its message is withheld" in lessons
    assert finding["fix"]["checks"]["tests"] == "passed"


def test_a_failure_that_needs_nothing_withheld_is_told_in_full(project, model):
    project.write(
        "test_prices.py", "from prices import total\n\ndef test_total():\n    assert total([1, 2]) == 3\n"
    )
    _, lessons = lessons_after(project, model, "max(prices)", PLAIN)
    assert "total([1, 2]) returned 2, expected 3" in lessons


def test_a_generated_input_gives_no_file_away(project, model):
    finding, lessons = lessons_after(project, model, f"1 if prices else {PEEKS}", PLAIN)
    assert "now returns 1" in lessons and finding["fix"]["checks"]["behaviour"] == "passed"


def test_the_behaviour_of_a_withheld_file_is_still_checked(project, model):
    project.write("pyproject.toml", '[tool.reflect]\nexclude = ["pages.py"]\n')
    project.write(
        "pages.py", 'def last(count: int):\n    """\n    >>> last(3)\n    2\n    """\n    return count + 1\n'
    )
    [finding] = project.review("pages.py", "--suggest", "--run").json["findings"]
    assert (finding["fix"]["checks"]["behaviour"], model.requests) == ("passed", [])


def test_an_argument_that_a_test_reads_from_a_withheld_file_seeds_no_input(project, model):
    test = "def test_total():\n    assert total([int(open('pin.txt').read()), 1]) > 0\n"
    project.write("test_prices.py", f"from prices import total\n\n{test}")
    project.write("pin.txt", "987654")
    project.write("pyproject.toml", '[tool.reflect]\nexclude = ["pin.txt"]\n')
    finding, _ = lessons_after(
        project, model, "sum(price % 10**5 if price > 0 else price for price in prices)", PLAIN
    )
    assert finding["fix"]["checks"]["behaviour"] == "passed"
    assert not any("98765" in request.user for request in model.requests)


def test_with_no_model_behaviour_is_checked_in_a_module_that_reads_a_withheld_file(project):
    commit(project, f"NOTES = {PEEKS}\n\n\ndef floor(price: float):\n    return math.floor(price)\n")
    [finding] = project.review("prices.py", "--suggest", "--run").json["findings"]
    assert finding["fix"]["checks"]["behaviour"] == "passed"


@pytest.mark.parametrize(
    ("edit", "told"), [(PEEKS, "its message is withheld"), ("'other words'", "returned 'a other words'")]
)
def test_a_fix_that_refine_has_accepted_gives_no_file_away_in_the_next_round(project, model, edit, told):
    test = "def test_label():\n    assert label() == 'a long way off'\n"
    project.write("test_prices.py", f"from prices import label\n\n{test}")
    commit(project, "def label():\n    start = 'a '\n    end = 'soon'\n    return start + end\n")
    said = claim("label", "'soon'")
    model.on("critique", lambda request: {"findings": [] if edit in request.user else [said]})
    fix, refusal = revision(("'soon'", edit)), revision(declined="no idea")
    model.on("revision", lambda request: refusal if "Rule: failing-test" in request.user else fix)
    project.refine("prices.py", "--run", "--max-rounds", "2")
    assert told in model.asked("revision")[-1].user
    assert not any(SECRET in request.user for request in model.requests)
