"""A fix is judged in the whole project, and not in its own file alone."""

import pytest

from tests.changes.samples import found, write
from tests.support.model import claim, revision
from tests.support.session import editing

LIMITS = "MAX_ITMES = 10\n"
RENAMED = "MAX_ITEMS = 10\n"
IMPORTER = "from limits import MAX_ITMES\n\nprint(MAX_ITMES)\n"


@pytest.fixture(autouse=True)
def _renaming(project, model):
    project.write("limits.py", LIMITS)
    model.flags(claim("<module>", "MAX_ITMES = 10", message="The name is misspelt"))
    model.on("revision", revision(("MAX_ITMES = 10", "MAX_ITEMS = 10")))


def offered(project, model, name="limits.py"):
    run = project.review(name, "--suggest")
    assert found(run) == [(name, "logic")]
    assert model.asked("revision")
    (finding,) = run.json["findings"]
    return bool(finding["fix"] or finding.get("patch"))


@pytest.mark.parametrize(
    "files",
    [
        pytest.param({"app.py": IMPORTER}, id="from"),
        pytest.param(
            {"app.py": "import limits\n\n\ndef most():\n    return limits.MAX_ITMES\n"}, id="attribute"
        ),
        pytest.param({"app.py": "from limits import *\n\nprint(MAX_ITMES)\n"}, id="star"),
        pytest.param(
            {"tests/test_app.py": "from limits import MAX_ITMES as MOST\n\nprint(MOST)\n"}, id="a test"
        ),
        pytest.param(
            {"api.py": "from limits import *\n", "app.py": IMPORTER.replace("limits", "api")},
            id="through a third file",
        ),
    ],
)
def test_renaming_a_constant_that_another_file_uses_is_not_offered(project, model, files):
    write(project, files)
    assert not offered(project, model)


def test_renaming_a_class_attribute_that_another_file_uses_is_not_offered(project, model):
    project.write("limits.py", f"class Limits:\n    {LIMITS}")
    project.write("app.py", "from limits import Limits\n\nprint(Limits.MAX_ITMES)\n")
    model.flags(claim("Limits", "MAX_ITMES = 10"))
    assert not offered(project, model)


def test_refine_does_not_write_it(project, model):
    project.write("app.py", IMPORTER)
    result = project.refine("limits.py", "--write").json
    assert model.asked("revision")
    assert (result["changed"], project.read("limits.py"), project.read("app.py")) == (False, LIMITS, IMPORTER)


def test_a_fix_that_was_offered_is_withdrawn_once_a_file_imports_the_name(project, model):
    assert offered(project, model)
    project.write("app.py", IMPORTER)
    assert not offered(project, model)


async def test_the_editor_does_not_apply_it_where_an_unsaved_buffer_imports_the_name(project):
    async with editing(project) as editor:
        app = await editor.open("app.py", "pass\n")
        app.replace("pass\n", IMPORTER)
        limits = await editor.open("limits.py")
        (finding,) = (await limits.command("reviewFile"))["findings"]
        result = await limits.command("fix", id=finding["id"])
        assert (result["applied"], limits.text) == (False, LIMITS)


@pytest.mark.parametrize(
    "other",
    [
        pytest.param("MAX_ITMES = 3\nprint(MAX_ITMES)\n", id="its own constant of that name"),
        pytest.param("import limits\n\nprint(limits.GONE, missing)\n", id="faults from before"),
    ],
)
def test_a_rename_that_breaks_nothing_is_written(project, other):
    project.write("app.py", other)
    assert project.refine("limits.py", "--write").json["written"]
    assert project.read("limits.py") == RENAMED


def test_a_new_value_for_an_imported_constant_is_offered(project, model):
    project.write("app.py", IMPORTER)
    model.on("revision", revision(("MAX_ITMES = 10", "MAX_ITMES = 100")))
    assert offered(project, model)
