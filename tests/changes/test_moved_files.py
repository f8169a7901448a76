"""Files that a change renames, deletes, or brings under review."""

import pytest

from tests.changes.samples import CART, DIFF, MUTABLE, PYPROJECT, STAGED, found, move, notes, replace, write
from tests.support.session import editing

HELPERS = "def slug(text):\n    return text.lower()\n"
IMPORTER = 'from helpers import slug\n\nprint(slug("A"))\n'
EXCLUDING = PYPROJECT + '\n[tool.reflect]\nexclude = ["legacy/"]\n'
CRITIC = """
    format = 1
    version = 1
    description = "The library prints nothing."
    paths = ["src/"]

    [[rule]]
    id = "no-print"
    severity = "major"
    query = '(call function: (identifier) @name (#eq? @name "print")) @match'
    message = "Log it"
    """


def assert_broken_import(run, path):
    assert (run.code, found(run)) == (1, [(path, "unknown-import")])
    assert "helpers" not in notes(run)


@pytest.mark.parametrize(
    ("module", "renamed", "importer", "text"),
    [
        pytest.param("helpers.py", "slugs.py", "app.py", IMPORTER, id="from"),
        pytest.param(
            "helpers.py", "shop/helpers.py", "app.py", "import helpers\n\nprint(helpers)\n", id="import"
        ),
        pytest.param("src/helpers.py", "src/slugs.py", "src/app.py", IMPORTER, id="under src"),
        pytest.param(
            "scripts/helpers.py", "scripts/slugs.py", "scripts/app.py", IMPORTER, id="beside a script"
        ),
    ],
)
def test_an_importer_keeps_the_old_name_of_a_module(branch, module, renamed, importer, text):
    project = branch({module: HELPERS, importer: text})
    assert found(project.review()) == []
    move(project, module, renamed)
    assert_broken_import(project.review("."), importer)


def test_an_importer_keeps_the_old_name_of_a_package(branch):
    project = branch({"helpers/__init__.py": HELPERS, "app.py": IMPORTER})
    move(project, "helpers", "slugs")
    assert_broken_import(project.review("."), "app.py")


@pytest.mark.parametrize("files", [{}, {"slugs.py": HELPERS}], ids=["deleted", "moved"])
def test_a_module_that_goes_without_git_being_told(branch, files):
    project = branch({"helpers.py": HELPERS, "app.py": IMPORTER})
    write(project, {"helpers.py": None, **files})
    assert_broken_import(project.review("app.py"), "app.py")


async def test_the_editor_shows_the_broken_import(branch):
    project = branch({"helpers.py": HELPERS, "app.py": IMPORTER})
    move(project, "helpers.py", "slugs.py")
    async with editing(project) as editor:
        assert (await editor.open("app.py")).shown == [("unknown-import", "helpers")]


def test_a_whole_rename_is_quiet_and_a_package_that_is_not_installed_stays_a_note(branch):
    project = branch({"helpers.py": HELPERS, "app.py": "import not_installed_here\n" + IMPORTER})
    move(project, "helpers.py", "slugs.py")
    replace(project, "app.py", "helpers", "slugs")
    run = project.review(".")
    assert (run.code, found(run)) == (0, [])
    assert "not_installed_here" in notes(run)


def test_deleting_a_copy_of_a_module_that_python_has_is_quiet(branch):
    project = branch({"tomllib.py": "def loads(text):\n    return {}\n", "app.py": "import tomllib\n"})
    write(project, {"tomllib.py": None})
    assert found(project.review(".")) == []


@pytest.mark.parametrize(
    "mode", [DIFF, STAGED, (*DIFF, "--settings-from-base")], ids=["diff", "staged", "guarded"]
)
def test_a_faulty_file_leaves_an_excluded_folder(branch, mode):
    project = branch({"pyproject.toml": EXCLUDING, "legacy/cart.py": CART})
    move(project, "legacy/cart.py", "shop/cart.py")
    run = project.review(*mode)
    assert (run.code, found(run)) == (1, [("shop/cart.py", MUTABLE)])


def test_a_faulty_function_leaves_an_excluded_file(branch):
    project = branch({"pyproject.toml": EXCLUDING, "legacy/old.py": f"{HELPERS}\n\n{CART}", "cart.py": ""})
    write(project, {"legacy/old.py": HELPERS, "cart.py": CART})
    project.commit()
    assert found(project.review(*DIFF)) == [("cart.py", MUTABLE)]


@pytest.mark.parametrize(
    ("files", "old", "rule"),
    [
        pytest.param({"cart.txt": CART}, "cart.txt", MUTABLE, id="it was no Python file"),
        pytest.param(
            {"ruff.toml": '[lint.per-file-ignores]\n"scripts/*" = ["B006"]\n', "scripts/cart.py": CART},
            "scripts/cart.py",
            MUTABLE,
            id="ruff ignored the rule there",
        ),
        pytest.param(
            {".reflect/critics/team.toml": CRITIC, "scripts/cart.py": "print(1)\n"},
            "scripts/cart.py",
            "no-print",
            id="the critic did not apply there",
        ),
    ],
)
def test_a_fault_that_no_review_of_the_base_showed_is_new(branch, files, old, rule):
    project = branch(files)
    assert found(project.review()) == []
    move(project, old, "src/cart.py")
    project.commit()
    assert found(project.review(*DIFF)) == [("src/cart.py", rule)]


def test_the_model_is_asked_about_a_file_that_leaves_an_excluded_folder(branch, model):
    project = branch({"pyproject.toml": EXCLUDING, "legacy/helpers.py": HELPERS})
    move(project, "legacy/helpers.py", "helpers.py")
    assert found(project.review(*DIFF)) == []
    assert any("text.lower()" in request.user for request in model.asked("critique"))


@pytest.mark.parametrize("new", ["store/cart.py", "legacy/cart.py"])
def test_an_old_fault_that_moves_elsewhere_stays_old(branch, new):
    project = branch({"pyproject.toml": EXCLUDING, "shop/cart.py": CART})
    move(project, "shop/cart.py", new)
    run = project.review(*DIFF)
    assert (run.code, found(run)) == (0, [])
