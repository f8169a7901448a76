"""A fix that only a failing test speaks for is written only where it cannot undo what the user meant."""

import pytest

from tests.changes.samples import CART, PYPROJECT, RUN, write
from tests.support.model import claim, error, revision

TAX = "RATE = 20\n\n\ndef tax(net):\n    return net * RATE // 100\n"
TEST = "from tax import tax\n\n\ndef test_tax():\n    assert tax(100) == 20\n"
FIX, REFINE = ("review", "--fix", *RUN), ("refine", "tax.py", "--write", *RUN)


def commit(project, files, branch=None):
    if branch:
        project.git("switch", "--quiet", "--create", branch)
    write(project, {"pyproject.toml": PYPROJECT, **files})
    project.commit()


@pytest.mark.parametrize(
    ("command", "branch"), [(FIX, "work"), (REFINE, None)], ids=["on a branch", "on main"]
)
def test_a_committed_change_that_an_old_test_contradicts_is_kept(project, command, branch):
    commit(project, {"tax.py": TAX, "test_tax.py": TEST})
    commit(project, {"tax.py": TAX.replace("20", "21") + f"\n\n{CART}"}, branch)
    commit(project, {"notes.txt": "later\n"})
    run = project.cli(*command)
    assert (run.code, "takes back your change" in run.out) == (1, True)
    assert project.read("tax.py").startswith("RATE = 21") and "items=None" in project.read("tax.py")


@pytest.fixture
def reviser(model):
    """Its fix is one that the search over small edits does not find."""
    model.on("revision", revision(("net * 2 + 37", "net * RATE // 100")))
    return TAX.replace("net * RATE // 100", "net * 2 + 37")


@pytest.mark.parametrize(("command", "is_committed"), [(FIX, True), (REFINE, False)])
def test_a_new_file_is_not_edited_to_suit_a_test(project, reviser, command, is_committed):
    commit(project, {})
    project.git("switch", "--quiet", "--create", "work")
    (commit if is_committed else write)(project, {"tax.py": reviser, "test_tax.py": TEST})
    run = project.cli(*command)
    assert (run.code, project.read("tax.py"), "edits a new file" in run.out) == (1, reviser, True)


def test_a_fault_that_the_branch_did_not_bring_is_still_fixed(project, reviser):
    commit(project, {"tax.py": TAX, "test_tax.py": TEST})
    commit(project, {"tax.py": reviser})
    commit(project, {"notes.txt": "later\n"}, "work")
    assert (project.cli(*FIX).code, project.read("tax.py")) == (0, TAX)


def test_what_the_search_found_is_suggested_by_fix_and_written_by_refine(project):
    commit(project, {"tax.py": TAX.replace("net * RATE", "net + RATE"), "test_tax.py": TEST})
    run = project.review("--fix", *RUN)
    assert (run.code, run.json["fixed"], run.json["findings"][0]["fix"]["source"]) == (1, [], "search")
    assert any("a search over small edits found it" in note for note in run.json["notes"])
    assert project.cli(*REFINE).code == 0


@pytest.fixture
def slip(project):
    """The search mends it."""
    commit(project, {"tax.py": TAX.replace("net * RATE", "net + RATE"), "test_tax.py": TEST})
    commit(project, {"notes.txt": "later\n"}, "work")


def test_the_model_is_asked_when_the_fix_of_the_search_may_not_be_written(project, model, slip):
    model.on("revision", revision(("net + RATE", "RATE * net")))
    assert project.review("--suggest", *RUN).json["findings"][0]["fix"]["source"] == "search"
    assert project.cli(*FIX).code == 0
    assert project.read("tax.py") == TAX.replace("net * RATE", "RATE * net")


@pytest.mark.parametrize(
    ("reply", "code"),
    [({"declined": "I see no way"}, 1), (error(401, "No such key"), 3)],
    ids=["no", "error"],
)
def test_the_fix_of_the_search_is_suggested_when_the_model_has_none(project, model, slip, reply, code):
    model.on("revision", reply)
    run = project.review("--fix", *RUN)
    assert (run.code, run.json["fixed"], run.json["findings"][0]["fix"]["source"]) == (code, [], "search")


@pytest.mark.parametrize("command", [FIX, REFINE])
def test_the_model_is_not_pressed_for_a_way_around_a_change(project, model, command):
    commit(project, {"tax.py": TAX, "test_tax.py": TEST})
    write(project, {"tax.py": TAX.replace("20", "21")})
    model.on("revision", revision(("RATE = 21", "RATE = 20")))
    run = project.cli(*command)
    assert (run.code, "takes back your change" in run.out) == (1, True)
    assert (project.read("tax.py"), len(model.asked("revision"))) == (TAX.replace("20", "21"), 1)


def test_a_regression_that_the_model_proves_gets_the_models_fix(project, model):
    source = "def text_of(tag):\n    return tag[3:-4]\n"
    commit(project, {"tags.py": source})
    write(project, {"tags.py": source.replace("4]", "4].strip().lower()")})
    model.flags(claim("text_of", ".lower()", witness='assert text_of("<b>Hi</b>") == "Hi"'))
    model.on("revision", revision((".strip().lower()", ".strip()")))
    assert project.cli(*FIX, "--diff", "HEAD").code == 0
    assert project.read("tags.py") == source.replace("4]", "4].strip()")
