"""With `--settings-from-base`, a change cannot switch off its own review."""

import pytest

from tests.ci.samples import CALLER, MUTABLE, NEW_BUG, OLD_BUG, PRICES, PRICES_WITH_TAX, found, notes

GUARDED = ("--diff", "main", "--settings-from-base")
NO_PRINT = '[[rule]]\nid = "no-print"\nruff = ["T201"]\n'


def with_comment(comment):
    return NEW_BUG.replace(":\n", f":  {comment}\n", 1)


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": f'[tool.reflect.rules]\n{MUTABLE} = "off"\n'},
        {"pyproject.toml": '[tool.reflect]\nexclude = ["shop"]\n'},
        {"pyproject.toml": '[tool.reflect]\nfail-on = "never"\n'},
        {"shop/pyproject.toml": '[tool.reflect]\nexclude = ["*"]\n'},
        {"ruff.toml": '[lint]\nignore = ["B"]\n'},
        {".reflect/critics/bugs.toml": NO_PRINT},
        {"shop/a.py": with_comment("# reflect: ignore")},
        {"shop/a.py": with_comment("# noqa: B006 é")},
        {"shop/a.py": "# ruff: noqa\n" + NEW_BUG},
    ],
    ids=lambda files: repr(files)[:70],
)
def test_a_switch_in_the_change_works_only_without_the_guard(branch, files):
    project = branch({"shop/a.py": ""})
    for name, content in {"shop/a.py": NEW_BUG, **files}.items():
        project.write(name, content)
    project.commit()
    assert project.review("--diff", "main").code == 0
    run = project.review(*GUARDED)
    assert (run.code, found(run)) == (1, [("shop/a.py", "new", MUTABLE)])
    assert "once it is merged" in notes(run)


def test_dismissals_count_once_the_base_has_them(branch):
    project = branch({"a.py": ""})
    project.write("a.py", NEW_BUG)
    project.cli("baseline")
    assert (project.review("--diff", "main").code, project.review(*GUARDED).code) == (0, 1)
    project.git("add", ".reflect")
    project.git("commit", "--quiet", "--message", "Dismiss")
    assert project.review("--diff", "HEAD", "--settings-from-base").json["hidden"] == {"dismissed": 1}


def test_the_teams_critics_outlast_their_deletion_and_a_new_project_root(branch):
    project = branch({".reflect/critics/team.toml": NO_PRINT, "shop/a.py": ""})
    project.git("rm", "--quiet", ".reflect/critics/team.toml")
    project.write("shop/pyproject.toml", "")
    project.write("shop/a.py", "print(1)\n")
    assert found(project.review(*GUARDED)) == [("shop/a.py", "<module>", "no-print")]


@pytest.mark.parametrize("flags", [("--diff", "main"), ("--staged",)])
def test_the_change_cannot_blind_ty(branch, flags):
    project = branch({"prices.py": PRICES, "cart.py": CALLER})
    project.write("prices.py", PRICES_WITH_TAX)
    project.write("ty.toml", '[analysis]\nreplace-imports-with-any = ["prices"]\n')
    project.git("add", "--all")
    assert found(project.review(*flags)) == []
    assert found(project.review(*flags, "--settings-from-base")) == [("cart.py", "total", "wrong-arguments")]


def test_old_comments_still_count_when_their_lines_move_or_are_edited(branch):
    silenced = with_comment("# reflect: ignore")
    project = branch({"a.py": silenced, "b.py": f"x = 1\n{OLD_BUG.replace(':', ':  # noqa')}"})
    project.write("a.py", 'text = "# noqa"\n' + silenced.replace("seen={}", "seen={}, more=[]"))
    project.write("b.py", "x = 1\n")
    project.write("c.py", OLD_BUG.replace(":", ":  # noqa"))
    run = project.review(*GUARDED)
    assert (found(run), notes(run)) == ([], "")


def test_new_comments_can_be_allowed_and_are_then_listed(branch):
    project = branch({"a.py": ""})
    project.write("a.py", with_comment("# noqa"))
    run = project.review(*GUARDED, "--allow-new-ignores")
    assert (run.code, notes(run)) == (0, "The change adds suppression comments, which are honoured: a.py:1")


def test_the_report_and_a_fix_keep_the_comments_text(branch):
    project = branch({"a.py": ""})
    project.write("a.py", with_comment("# noqa: B006"))
    shown = project.cli("review", *GUARDED).out
    assert "# noqa: B006" in shown
    assert "this change adds a comment that would silence it" in shown
    assert project.review(*GUARDED, "--fix").code == 0
    assert project.read("a.py").startswith("def new(seen=None):  # noqa: B006\n")


def test_settings_that_the_change_breaks_are_caught_before_they_are_merged(branch):
    project = branch({"a.py": ""})
    project.write("pyproject.toml", '[tool.reflect]\nfail-on = "mayor"\n')
    run = project.review(*GUARDED)
    assert (run.code, "mayor" in run.err) == (2, True)


def test_a_changed_file_that_is_passed_over_is_named(branch):
    project = branch({"pyproject.toml": '[tool.reflect]\nexclude = ["old"]\n', "a.py": ""})
    project.write("old/a.py", NEW_BUG)
    project.write("hidden/pyvenv.cfg", "")
    project.write("hidden/b.py", NEW_BUG)
    run = project.review(*GUARDED)
    assert notes(run) == "Changed, but excluded from review: old/a.py"
    assert [file["path"] for file in run.json["skipped"]] == ["hidden", "old/a.py"]
    assert (project.review("old/a.py").code, project.review("old/a.py", "--force-exclude").code) == (1, 0)
