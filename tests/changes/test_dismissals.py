"""A dismissal follows its statement through formatting and renames, and `baseline --prune` ends it."""

import json
import subprocess
import sys

import pytest

from tests.changes.samples import CART, DIFF, HALF, MUTABLE, RUN, TEST_HALF, found, move, replace, write
from tests.support.model import claim, error

FILE = ".reflect/dismissed.jsonl"
LONG = ", ".join(f'"argument number {number}"' for number in range(5))
UNFORMATTED = {
    "quotes": "print('total', missing)\n",
    "escaped quotes": "print('it\\'s', missing)\n",
    "a trailing comma": f"print({LONG}, missing)\n",
    "brackets dropped": "if (missing):\n    print(1)\n",
    "brackets added": f"total = missing + {' + '.join(['1000000'] * 9)} if __name__ else 0\n",
    "numbers and prefixes": 'print(0XFF, 1E5, U"total", missing)\n',
    "strings joined": 'print("to" "tal", missing)\n',
}


def dismiss_all(project, *flags):
    ids = [finding["id"] for finding in project.review(*flags).json["findings"]]
    assert project.cli("dismiss", *ids).code == 0
    return ids


def reformat(project, name):
    before = project.read(name)
    subprocess.run([sys.executable, "-m", "ruff", "format", "--quiet", "--no-cache", name], check=True)
    assert project.read(name) != before


def assert_still_dismissed(project):
    run = project.review()
    assert (found(run), run.json["hidden"]) == ([], {"dismissed": 1})


def entries(project):
    return sorted(
        (entry["path"], entry["rule"]) for entry in map(json.loads, project.read(FILE).splitlines())
    )


@pytest.mark.parametrize("source", UNFORMATTED.values(), ids=UNFORMATTED)
def test_formatting_keeps_a_dismissal(project, source):
    project.write("a.py", source)
    dismiss_all(project)
    reformat(project, "a.py")
    assert_still_dismissed(project)


def test_formatting_keeps_the_dismissal_of_a_models_finding(project, model):
    project.write("a.py", "def label(count):\n    return ('items', count - 1)\n")
    model.flags(claim("label", "count - 1"))
    dismiss_all(project)
    reformat(project, "a.py")
    model.flags(claim("label", "count - 1", category="edge-case"))
    assert_still_dismissed(project)


def test_of_two_statements_that_formatting_makes_equal_only_the_dismissed_one_is_hidden(project):
    project.write("a.py", "print(\"total\", missing)\nprint('total', missing)\n")
    project.cli("dismiss", project.review().json["findings"][1]["id"])
    reformat(project, "a.py")
    assert [finding["range"]["start"]["line"] for finding in project.review().json["findings"]] == [1]


def test_a_baseline_holds_through_formatting_and_a_rename_and_its_id_undoes_it(branch):
    project = branch({"a.py": UNFORMATTED["quotes"]})
    (finding,) = project.review().json["findings"]
    project.cli("baseline")
    project.commit()
    reformat(project, "a.py")
    project.commit()
    move(project, "a.py", "b.py")
    assert_still_dismissed(project)
    assert project.cli("dismiss", "--undo", finding["id"]).code == 0
    assert found(project.review()) == [("b.py", "undefined-name")]


@pytest.mark.parametrize("step", ["moved", "staged", "committed"])
def test_renaming_the_file_keeps_a_dismissal(branch, step):
    project = branch({"cart.py": CART})
    dismiss_all(project)
    project.commit()
    write(project, {"cart.py": None, "shop/basket.py": CART})
    if step == "staged":
        project.git("add", "--all")
    if step == "committed":
        project.commit()
    assert_still_dismissed(project)


def test_renaming_the_file_keeps_a_dismissal_that_the_first_release_wrote(branch):
    entry = {"path": "shop/cart.py", "symbol": "add", "rule": MUTABLE, "id": "e797b9c605", "version": 1}
    project = branch({"shop/cart.py": CART, FILE: json.dumps(entry) + "\n"})
    assert_still_dismissed(project)
    move(project, "shop/cart.py", "shop/basket.py")
    assert_still_dismissed(project)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('print("total", missing)', 'print("sum", missing)'),
        ("print((1 + missing) * 2)", "print(1 + missing * 2)"),
        ("print((missing,))", "print((missing))"),
        ('print(b"total", missing)', 'print("total", missing)'),
        ('print(r"a\\n", missing)', 'print("a\\n", missing)'),
    ],
)
def test_an_edit_that_changes_the_meaning_brings_the_finding_back(project, old, new):
    project.write("a.py", old + "\n")
    dismiss_all(project)
    project.write("a.py", new + "\n")
    assert found(project.review()) == [("a.py", "undefined-name")]


def test_a_copy_of_a_dismissed_fault_is_reported(branch):
    project = branch({"cart.py": CART})
    dismiss_all(project)
    project.write("copy.py", CART)
    assert found(project.review()) == [("copy.py", MUTABLE)]


def test_one_dismissal_covers_one_of_two_files_that_replace_its_own(branch):
    project = branch({"cart.py": CART})
    dismiss_all(project)
    write(project, {"cart.py": None, "one.py": CART, "two.py": CART})
    assert [rule for _, rule in found(project.review())] == [MUTABLE]


def test_pruning_drops_the_entries_that_match_nothing(project):
    write(project, dict.fromkeys(["kept.py", "mended.py", "deleted.py"], CART))
    project.cli("baseline")
    write(project, {"mended.py": HALF, "deleted.py": None})
    project.cli("baseline")
    assert len(entries(project)) == 3
    assert project.cli("baseline", "--prune").code == 0
    assert entries(project) == [("kept.py", MUTABLE)]


def test_pruning_keeps_a_dismissal_that_was_formatted_and_renamed_with_its_reason(branch):
    project = branch({"a.py": UNFORMATTED["quotes"] + "\n\n" + HALF})
    project.cli("dismiss", project.review().json["findings"][0]["id"], "--reason", "It is injected")
    reformat(project, "a.py")
    move(project, "a.py", "b.py")
    assert project.cli("baseline", "--prune").code == 0
    assert [json.loads(line)["reason"] for line in project.read(FILE).splitlines()] == ["It is injected"]
    assert_still_dismissed(project)


def test_pruning_keeps_the_entries_of_files_that_it_was_not_given_or_could_not_read(project):
    write(
        project, dict.fromkeys(["shop/broken.py", "shop/binary.py", "shop/mended.py", "other/cart.py"], CART)
    )
    project.cli("baseline")
    replace(project, "shop/broken.py", "def add(", "def add((")
    write(project, {"shop/binary.py": b"\xff\xfe\0", "shop/mended.py": HALF})
    project.cli("baseline", "--prune", "shop")
    kept = [path for path, rule in entries(project) if rule == MUTABLE]
    assert kept == ["other/cart.py", "shop/binary.py", "shop/broken.py"]


def test_pruning_judges_the_entries_of_a_run_only_with_run(project):
    write(project, {"half.py": HALF.replace("//", "*"), "test_half.py": TEST_HALF})
    project.cli("baseline", *RUN)
    assert project.cli("baseline", "--prune").code == 0
    assert entries(project) == [("half.py", "failing-test")]
    project.write("half.py", HALF)
    assert project.cli("baseline", "--prune", *RUN).code == 0
    assert entries(project) == []


BY_RATE = "RATE = {}\n\n\ndef half(n):\n    return n // RATE\n"


def test_a_baselined_failure_stays_hidden_wherever_it_is_blamed_until_it_fails_anew(branch):
    project = branch({"half.py": BY_RATE.format(2), "test_half.py": TEST_HALF})
    project.write("half.py", BY_RATE.format(0))
    project.commit()
    places = [project.review(*mode, *RUN).json["findings"][0]["symbol"] for mode in ((), DIFF)]
    assert places == ["half", "<module>"]
    project.cli("baseline", *RUN)
    run = project.review(*DIFF, *RUN)
    assert (found(run), run.json["hidden"]) == ([], {"dismissed": 1})
    project.write("half.py", BY_RATE.format(None))
    assert project.review(*DIFF, *RUN).rules == ["failing-test"]

    project.write("half.py", BY_RATE.format(2))
    project.commit()
    project.write("half.py", BY_RATE.format(0))
    assert project.review("--diff", "HEAD", *RUN).rules == ["failing-test"]


def test_a_failure_that_is_baselined_before_its_commit_stays_hidden_after_it(branch):
    project = branch({"half.py": BY_RATE.format(2), "test_half.py": TEST_HALF})
    project.write("half.py", BY_RATE.format(0))
    project.cli("baseline", *RUN)
    project.commit()
    project.cli("baseline", "--prune", *RUN)
    run = project.review(*RUN)
    assert (found(run), run.json["hidden"]) == ([], {"dismissed": 1})


def test_a_baseline_holds_both_a_failure_and_the_tools_finding_that_is_shown_with_it(project):
    write(project, {"half.py": "def half(n):\n    return n // missing\n", "test_half.py": TEST_HALF})
    project.cli("baseline", *RUN)
    project.cli("baseline", "--prune", *RUN)
    run = project.review(*RUN)
    assert (found(run), run.json["hidden"]) == ([], {"dismissed": 2})


def test_pruning_keeps_the_entries_of_a_model_that_failed_or_is_not_set(project, model, monkeypatch):
    project.write("half.py", HALF)
    model.flags(claim("half", "n // 2"))
    project.cli("baseline")
    project.cli("cache", "clear")
    model.on("critique", error(400, "not today"))
    assert project.cli("baseline", "--prune").code == 3
    monkeypatch.delenv("REFLECT_MODEL")
    monkeypatch.delenv("REFLECT_BASE_URL")
    assert project.cli("baseline", "--prune").code == 0
    assert entries(project) == [("half.py", "logic")]


MEAN = "def mean(items):\n    return sum(items) // len(items)\n"
ROUNDS = claim("mean", "sum(items) // len(items)", message="It rounds down")
DIVIDES = {**ROUNDS, "message": "It divides by zero", "witness": "mean([])"}


def review_again(project, model, said):
    project.cli("cache", "clear")
    model.flags(said)
    return project.review(*RUN)


@pytest.mark.parametrize("category", ["logic", "edge-case"])
def test_a_dismissed_claim_does_not_hide_another_fault_there_that_a_test_proves(project, model, category):
    project.write("a.py", MEAN)
    model.flags(ROUNDS)
    dismiss_all(project)
    assert review_again(project, model, {**ROUNDS, "message": "It drops the fraction"}).rules == []
    run = review_again(project, model, {**DIVIDES, "category": category})
    (proved,) = run.json["findings"]
    assert (run.code, proved["grounding"]) == (1, "reproduced")
    assert project.cli("dismiss", proved["id"]).code == 0
    assert review_again(project, model, {**DIVIDES, "category": category, "message": "It fails"}).rules == []


def test_a_dismissed_claim_stays_hidden_when_a_test_proves_that_very_claim(project, model):
    project.write("a.py", MEAN)
    model.flags(DIVIDES)
    dismiss_all(project)
    assert review_again(project, model, DIVIDES).rules == []
