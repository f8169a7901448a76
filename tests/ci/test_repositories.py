"""The shapes that a repository comes in, the index, and standard input."""

import shlex
import subprocess
import tempfile

import pytest

from reflect_lsp.repo.git import Repository
from tests.ci.samples import CALLER, MUTABLE, NEW_BUG, OLD_BUG, PRICES, PRICES_WITH_TAX, found, notes
from tests.support.projects import COMMAND, Folder

BOTH = f"{OLD_BUG}\n\n{NEW_BUG}"
LOCAL = ("-c", "protocol.file.allow=always")


@pytest.mark.parametrize("flags", [("--diff", "main"), ("--staged",)])
def test_odd_paths(branch, flags):
    names = ["a b/naïve 日本.py", "-dash.py", "line\nbreak.py", ":(top)[x]*.py", 'q"\\.py']
    project = branch(dict.fromkeys(names, OLD_BUG))
    for name in names:
        project.write(name, BOTH)
    project.git("add", "--all")
    assert sorted(found(project.review(*flags))) == sorted((name, "new", MUTABLE) for name in names)


def test_a_subfolder_is_reviewed_with_what_changed_outside_it(branch, monkeypatch):
    project = branch({"prices.py": PRICES, "shop/cart.py": CALLER})
    project.write("prices.py", f"{PRICES_WITH_TAX}\n\n{NEW_BUG}")
    monkeypatch.chdir("shop")
    assert found(project.review("--diff", "main")) == [("cart.py", "total", "wrong-arguments")]


def test_a_deleted_file_may_be_named(branch):
    project = branch({"gone/a.py": OLD_BUG})
    project.git("rm", "--quiet", "gone/a.py")
    assert project.review("--diff", "main", "gone/a.py", "gone").code == 0
    assert project.review("--diff", "main", "never.py").code == 2


def test_a_script_without_a_suffix_is_compared_when_it_is_named(branch):
    project = branch({"bin/tool": OLD_BUG})
    project.write("bin/tool", BOTH)
    assert found(project.review("--diff", "main", "bin/tool")) == [("bin/tool", "new", MUTABLE)]


def test_a_worktree(branch, tmp_path, monkeypatch):
    project = branch({"a.py": OLD_BUG})
    project.git("worktree", "add", "--quiet", str(tmp_path / "tree"))
    tree = Folder(tmp_path / "tree")
    tree.write("a.py", BOTH)
    tree.git("add", "a.py")
    monkeypatch.chdir(tree.root)
    assert (
        found(tree.review("--diff", "main")) == found(tree.review("--staged")) == [("a.py", "new", MUTABLE)]
    )


def test_a_submodule_update_that_breaks_a_caller(project, tmp_path):
    library = Folder(tmp_path / "library")
    library.write("prices.py", f"{PRICES}\n\n{OLD_BUG}")
    library.commit()
    project.write("cart.py", CALLER.replace("prices", "library.prices"))
    project.commit()
    project.git(*LOCAL, "submodule", "--quiet", "add", str(library.root), "library")
    project.commit()
    inner = Folder(project.root / "library")
    inner.write("prices.py", f"{PRICES_WITH_TAX}\n\n{BOTH}")
    inner.commit()
    project.git("add", "library")
    for flags in (("--diff", "HEAD"), ("--staged",)):
        run = project.review(*flags)
        assert found(run) == [("cart.py", "total", "wrong-arguments")]
        assert "The submodule library changed" in notes(run)
        assert run.json["skipped"] == [{"path": "library", "reason": "it is a repository of its own"}]
    assert found(project.review("--diff", "HEAD~1", "library")) == [("library/prices.py", "new", MUTABLE)]
    assert "one git repository" in project.review("--diff", "HEAD", "library", "cart.py").err
    project.commit()
    project.git("submodule", "--quiet", "deinit", "library")
    assert project.review("--diff", "HEAD~").json["skipped"] == [
        {"path": "library", "reason": "it is a repository of its own"}
    ]
    assert project.review("--diff", "HEAD").json["skipped"] == []


def test_an_edit_in_a_submodule_that_breaks_a_caller(project, tmp_path):
    library = Folder(tmp_path / "library")
    library.write("prices.py", PRICES)
    library.commit()
    project.write("cart.py", CALLER.replace("prices", "library.prices"))
    project.commit()
    project.git(*LOCAL, "submodule", "--quiet", "add", str(library.root), "library")
    project.commit()
    project.write("library/prices.py", PRICES)
    assert "Nothing is changed" in notes(project.review("--diff", "HEAD"))
    project.write("library/prices.py", PRICES_WITH_TAX)
    run = project.review("--diff", "HEAD")
    assert found(run) == [("cart.py", "total", "wrong-arguments")]
    assert "The submodule library changed" in notes(run) and "Nothing" not in notes(run)


def test_a_changed_file_outside_a_sparse_checkout_makes_the_review_incomplete(branch):
    project = branch({"far/a.py": OLD_BUG, "near/a.py": OLD_BUG})
    for name in ("far/a.py", "far/b.py", "near/a.py"):
        project.write(name, BOTH)
    project.commit()
    project.git("sparse-checkout", "set", "near")
    run = project.review("--diff", "main")
    assert (run.code, [failure["path"] for failure in run.json["failures"]]) == (3, ["far/a.py", "far/b.py"])
    assert run.rules == [MUTABLE] and "sparse-checkout add" in run.json["failures"][0]["message"]
    assert ("far/a.py", "new", MUTABLE) in found(project.review("--diff", "main", "--staged"))


def test_a_local_branch_that_is_behind_its_upstream_is_not_the_base(branch):
    project = branch({"a.py": ""})
    project.write("theirs.py", OLD_BUG)
    project.commit()
    project.git("update-ref", "refs/remotes/origin/main", "HEAD")
    project.write("a.py", OLD_BUG)
    project.commit()
    run = project.review("--diff", "main")
    assert found(run) == [("a.py", "old", MUTABLE)] and "`main` is behind `origin/main`" in notes(run)
    assert len(found(project.review("--diff", "HEAD~2"))) == 2


def test_a_sparse_checkout_is_not_blamed_for_what_it_lacks(branch):
    project = branch(
        {"shop/__init__.py": "", "shop/far/prices.py": PRICES, "shop/near/a.py": "import shop.far.prices\n"}
    )
    project.git("sparse-checkout", "set", "shop/near")
    project.write("shop/near/a.py", "import shop.far.prices\n\nx = 1\n")
    assert found(project.review("--all")) == [("shop/near/a.py", "<module>", "unknown-import")]
    assert found(project.review("--diff", "main")) == []


@pytest.mark.parametrize("flags", [("--diff", "main"), ("--staged",), ("--staged", "--settings-from-base")])
def test_before_the_first_commit_everything_is_new(project, flags):
    project.write("a.py", OLD_BUG)
    project.git("init", "--quiet")
    project.git("add", "a.py")
    assert found(project.review(*flags)) == [("a.py", "old", MUTABLE)]


def test_a_shallow_clone_says_how_to_deepen_it_and_that_works(branch, tmp_path, monkeypatch):
    project = branch({"a.py": OLD_BUG})
    project.write("a.py", BOTH)
    project.commit()
    clone = Folder(tmp_path / "clone")
    project.git("clone", "--quiet", "--depth=1", "--no-single-branch", project.root.as_uri(), str(clone.root))
    monkeypatch.chdir(clone.root)
    for ref in ("origin/main", "HEAD~1"):
        run = clone.review("--diff", ref)
        assert (run.code, run.out, run.err.count("\n")) == (2, "", 1)
        assert "`git fetch --unshallow`" in run.err
    assert "did you mean `origin/main`" in clone.review("--diff", "main").err
    clone.git("fetch", "--quiet", "--unshallow")
    assert found(clone.review("--diff", "origin/main")) == [("a.py", "new", MUTABLE)]


def test_a_partial_clone_that_lacks_the_base_is_incomplete(branch, tmp_path, monkeypatch):
    project = branch({"a.py": OLD_BUG})
    project.write("a.py", BOTH)
    project.commit()
    project.git("config", "uploadpack.allowFilter", "true")
    project.git("clone", "--quiet", "--filter=blob:none", project.root.as_uri(), str(tmp_path / "clone"))
    monkeypatch.chdir(tmp_path / "clone")
    run = project.review("--diff", "origin/main")
    assert (run.code, "clone without `--filter`" in run.err) == (3, True)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (("--diff", "nowhere"), "no commit `nowhere`"),
        (("--diff=--output=x",), "no commit `--output=x`"),
        (("--diff", ""), "needs a ref"),
        (("--diff", "main...HEAD"), "one ref"),
        (("--staged", "--fix"), "not written to the index"),
        (("--staged", "-"), "not both"),
        (("--settings-from-base",), "needs --diff or --staged"),
        (("--shard", "0/3"), "count from 1"),
        (("--shard", "two"), "such as 1/4"),
        (("-", "a.py"), "by itself"),
        (("-", "--fix"), "use --suggest"),
        (("--dry-run", "--format", "sarif"), "would look clean"),
        (("--output", "out.sarif"), "FORMAT=FILE"),
        (("--output", "sarf=out"), "did you mean `sarif`"),
        (("--output", "json=a.py"), "would replace it"),
        (("--output", "json=a.py/out"), "not a folder"),
        (("--output", "json=out", "--output", "sarif=out"), "named twice"),
    ],
)
def test_wrong_usage_gets_one_line(branch, arguments, said):
    project = branch({"a.py": OLD_BUG})
    run = project.cli("review", *arguments, stdin="")
    assert (run.code, run.out, run.err.count("\n"), said in run.err) == (2, "", 1, True), run.err
    assert project.git("status", "--porcelain") == ""


def test_a_folder_without_git(project):
    project.write("a.py", OLD_BUG)
    run = project.review("--diff", "main")
    assert (run.code, "need a git repository" in run.err) == (2, True)


def test_nothing_that_the_repository_configures_is_run_and_nothing_is_left(branch, tmp_path, monkeypatch):
    project = branch({"a.py": OLD_BUG, ".gitattributes": "*.py filter=mark diff=mark\n"})
    project.write("a.py", BOTH)
    project.git("add", "a.py")
    project.write("a.py", BOTH + "\n")
    touch = f"touch {tmp_path}/ran; cat"
    for key in (
        "filter.mark.clean",
        "filter.mark.smudge",
        "diff.mark.textconv",
        "diff.external",
        "core.fsmonitor",
    ):
        project.git("config", key, touch)
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    index = (project.root / ".git/index").read_bytes()
    for flags in (("--diff", "main", "--settings-from-base"), ("--staged",)):
        assert found(project.review(*flags)) == [("a.py", "new", MUTABLE)]
    assert not (tmp_path / "ran").exists()
    assert (list((tmp_path / "scratch").iterdir()), (project.root / ".git/index").read_bytes()) == ([], index)


async def test_a_filter_that_is_set_up_while_an_editor_runs_is_not_run(branch, tmp_path):
    project = branch({"a.py": OLD_BUG, ".gitattributes": "*.py filter=mark\n"})
    repository = Repository(project.root)
    assert await repository.changed("HEAD") == {}
    project.git("config", "filter.mark.clean", f"touch {tmp_path}/ran; cat")
    # Looking for a rename makes git read the new file.
    (project.root / "a.py").rename(project.root / "b.py")
    project.git("-c", "filter.mark.clean=", "add", "b.py")
    project.write("b.py", OLD_BUG + "\n")
    assert project.root / "b.py" in await repository.changed("HEAD")
    assert not (tmp_path / "ran").exists()


def test_links_in_the_base_resolve_as_in_the_work_tree(project, branch):
    project.write("real/prices.py", PRICES_WITH_TAX)
    (project.root / "linked").symlink_to("real")
    branch({"cart.py": CALLER.replace("prices", "linked.prices")})
    project.write("a.py", NEW_BUG)
    assert found(project.review("--diff", "main")) == [("a.py", "new", MUTABLE)]


def test_staged_reviews_the_index_and_not_the_work_tree(branch):
    project = branch({"a.py": OLD_BUG, "b.py": "x = 1\n"})
    project.write("a.py", BOTH)
    project.git("add", "a.py")
    (project.root / "a.py").unlink()
    project.write("b.py", NEW_BUG)
    project.write("c.py", NEW_BUG)
    project.write("pyproject.toml", f'[tool.reflect.rules]\n{MUTABLE} = "off"\n')
    run = project.review("--staged", "--suggest")
    assert found(run) == [("a.py", "new", MUTABLE)]
    assert run.json["findings"][0]["fix"]["checks"]["types"] == "passed"


def test_ty_reads_the_index_for_every_file(branch):
    project = branch({"prices.py": PRICES, "cart.py": CALLER})
    project.write("prices.py", PRICES_WITH_TAX)
    project.write("cart.py", CALLER.replace("'a'", "'a', 2"))
    project.git("add", "cart.py")
    assert found(project.review("--staged")) == [("cart.py", "total", "wrong-arguments")]
    project.git("add", "prices.py")
    assert found(project.review("--staged")) == []


def test_a_module_that_was_never_added_is_missed(branch):
    project = branch({"a.py": ""})
    project.write("prices.py", PRICES)
    project.write("cart.py", CALLER)
    project.git("add", "cart.py")
    assert found(project.review("--staged")) == [("cart.py", "<module>", "unknown-import")]


@pytest.mark.parametrize("how", ["--all", "a.py"])
def test_in_a_hook_the_index_is_the_one_that_git_is_committing(branch, how):
    project = branch({"a.py": OLD_BUG})
    project.write(".git/hooks/pre-commit", f"#!/bin/sh\n{shlex.join(COMMAND)} review --staged\n").chmod(0o755)
    project.write("a.py", BOTH)
    with pytest.raises(subprocess.CalledProcessError) as refusal:
        project.git("commit", "--message", "Add", how)
    assert "1 new finding (1 major) in 1 file." in refusal.value.stderr


def test_an_index_with_conflicts_is_refused(branch):
    project = branch({"a.py": "x = 0\n"})
    for name, value in (("work", 1), ("main", 2)):
        project.git("switch", "--quiet", name)
        project.write("a.py", f"x = {value}\n")
        project.commit()
    with pytest.raises(subprocess.CalledProcessError):
        project.git("merge", "work")
    run = project.review("--staged")
    assert (run.code, "unresolved conflicts" in run.err) == (2, True)


def test_standard_input_stands_in_for_a_file(branch):
    project = branch({"shop/a.py": OLD_BUG})

    def review(*arguments, stdin=BOTH):
        return project.cli("review", "--format", "json", *arguments, stdin=stdin)

    assert found(review("--stdin-filename", "shop/a.py", "--diff", "main")) == [("shop/a.py", "new", MUTABLE)]
    assert len(found(review("-", "--stdin-filename", "shop/new/b.py"))) == len(found(review("-"))) == 2
    assert found(review("-", stdin="# coding: latin-1\nx = 'é'\n".encode("latin-1"))) == []
    assert review("-", stdin=b"\xff\xfe").code == 3


@pytest.mark.parametrize(("ref", "meant"), [("main", "master"), ("a.py", "--diff HEAD a.py")])
def test_a_base_that_is_missing_gets_the_likely_one(branch, ref, meant):
    project = branch({"a.py": ""})
    project.git("branch", "--move", "main", "master")
    run = project.review("--diff", ref)
    assert run.code == 2 and run.err.endswith(f"did you mean `{meant}`?\n")
