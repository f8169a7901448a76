"""Source that was named or changed, and was not reviewed, is listed."""

import pytest

from tests.changes.samples import CART, DIFF, HALF, MUTABLE, PYPROJECT, STAGED, found, write

RUST = "fn main() {\n    let total: u8 = 1;\n}\n"
SOURCES = {
    "core/lib.rs": RUST,
    "core/speed.c": "int speed(void) { return 1; }\n",
    "main.go": "package main\n\nfunc main() {}\n",
    "web/Cart.java": "class Cart {}\n",
    "web/cart.ts": "export const total: number = 1;\n",
    "work.ipynb": '{"cells": [], "metadata": {}, "nbformat": 4, "nbformat_minor": 5}\n',
}


def skipped(run):
    assert all(entry["reason"] for entry in run.json["skipped"])
    return sorted(entry["path"] for entry in run.json["skipped"])


@pytest.mark.parametrize("mode", [DIFF, STAGED], ids=["diff", "staged"])
def test_changed_files_in_other_languages(branch, mode):
    project = branch({"core/lib.rs": "", "half.py": ""})
    write(project, {**SOURCES, "half.py": HALF})
    project.git("add", "--all")
    run = project.review(*mode)
    assert (run.code, found(run), skipped(run)) == (0, [], list(SOURCES))


@pytest.mark.parametrize("name", ["text", "markdown"])
def test_the_summary_names_what_was_skipped(branch, name):
    project = branch({})
    project.write("lib.rs", RUST)
    assert "lib.rs" in project.cli("review", *DIFF, "--format", name).out.replace("\\", "").replace(
        "\u200b", ""
    )


@pytest.mark.parametrize("name", ["core/lib.rs", "core/speed.c", "web/Cart.java"])
def test_a_named_file_in_another_language_is_not_read_as_python(project, model, name):
    write(project, {name: SOURCES[name], "cart.py": CART})
    run = project.review(name, "cart.py")
    assert [(finding["path"], finding["rule"]) for finding in run.json["findings"]] == [("cart.py", MUTABLE)]
    assert (skipped(run), run.json["files"]) == ([name], 1)
    assert not any(SOURCES[name].splitlines()[0] in request.user for request in model.requests)


def test_a_file_that_is_named_alone_or_piped_in(project):
    project.write("x.rs", RUST)
    for arguments in (["x.rs"], ["--stdin-filename", "x.rs"]):
        run = project.cli("review", "--format", "json", *arguments, stdin=RUST)
        assert (run.rules, skipped(run)) == ([], ["x.rs"])
    assert "x.rs" in project.cli("review", "x.rs").out


def test_a_changed_python_file_that_is_excluded(branch):
    project = branch({"pyproject.toml": PYPROJECT + '[tool.reflect]\nexclude = ["legacy/"]\n'})
    project.write("legacy/cart.py", CART)
    for arguments in (DIFF, ["--force-exclude", "legacy/cart.py"]):
        run = project.review(*arguments)
        assert (found(run), skipped(run)) == ([], ["legacy/cart.py"])


def test_paths_count_from_the_working_directory_and_other_folders_are_left_out(branch, monkeypatch):
    project = branch({})
    write(project, SOURCES)
    monkeypatch.chdir("core")
    assert skipped(project.review(*DIFF)) == ["lib.rs", "speed.c"]


def test_what_is_unchanged_deleted_ignored_or_no_source_is_not_listed(branch):
    project = branch({"same.rs": RUST, "gone.rs": RUST + "\n", ".gitignore": "target/\n"})
    write(project, {"gone.rs": None, "target/made.rs": RUST, "half.py": HALF})
    write(project, {"README.md": "Hello\n", "rates.json": "{}\n", "logo.png": b"\x89PNG\0"})
    assert skipped(project.review(*DIFF)) == []


@pytest.mark.parametrize("opening", ["#!/usr/bin/env python3\n", ""], ids=["shebang", "none"])
def test_a_named_script_with_no_suffix_is_still_reviewed(project, opening):
    project.write("manage", opening + CART)
    assert found(project.review("manage")) == [("manage", MUTABLE)]
