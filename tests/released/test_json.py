"""The JSON that programs read, with its ids and fingerprints."""

import json

import pytest

from reflect_lsp.critique.model import judge
from tests.released import samples
from tests.released.recording import assert_as_released
from tests.support.model import error

AS_BEFORE = ("--languages", "python")
"""The changelog's step for those who want no other files reviewed."""


def test_the_findings_of_tools_and_queries_with_their_fixes(project):
    project.write("shop/cart.py", samples.CART)
    project.write("shop/kind.py", samples.KIND)
    project.write("shop/caller.py", samples.CALLER)
    project.write("shop/quiet.py", "print(missing)  # reflect: ignore[undefined-name]\n")
    run = project.review("--suggest")
    assert run.code == 1
    assert_as_released("review_tools", run.json)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_the_ids_of_statements_that_are_alike(project, newline):
    project.write("shop/greet.py", samples.GREET.replace("\n", newline).encode())
    findings = project.review().json["findings"]
    assert_as_released("ids", [[f["id"], f["symbol"], *f["range"]["start"].values()] for f in findings])


def test_an_id_counts_its_path_from_the_root_and_ignores_the_line(project, monkeypatch):
    project.write("shop/cart.py", "# A cart.\n\n\n" + samples.CART)
    monkeypatch.chdir("shop")
    assert [(f["id"], f["path"]) for f in project.review().json["findings"]] == [("e797b9c605", "cart.py")]


def test_a_models_finding_with_its_fix(project, model, monkeypatch):
    # The record is of a claim that got a second opinion, which is now for less confident ones.
    monkeypatch.setattr(judge, "_SURE", 1)
    project.write("area.py", samples.AREA)
    samples.script_area(model)
    run = project.review("--suggest", *AS_BEFORE)
    assert (run.code, project.review("--fail-unverified").code) == (0, 1)
    assert_as_released("review_model", run.json)


def test_the_findings_of_a_doctest_and_a_test(project):
    project.write("double.py", samples.DOUBLE)
    project.write("half.py", samples.HALF)
    project.write("test_half.py", samples.TEST_HALF)
    run = project.review(*samples.RUN)
    assert run.code == 1
    assert_as_released("review_run", run.json)


def test_what_was_fixed(project):
    project.write("shop/cart.py", samples.CART)
    run = project.review("--fix")
    assert run.code == 0
    assert_as_released("review_fixed", run.json)


def test_failures(project, model):
    project.write("area.py", samples.AREA)
    model.on("critique", error(400, "no such thing"))
    failed, missing = project.review(*AS_BEFORE), project.review("gone.py")
    assert (failed.code, missing.code) == (3, 2)
    assert_as_released("review_failures", [failed.json, missing.json])


def test_a_dry_run(project, model):
    project.write("area.py", samples.AREA)
    run = project.review("--dry-run", *AS_BEFORE)
    assert (run.code, model.requests) == (0, [])
    assert_as_released("dry_run", run.json)


def test_a_refine_and_the_stats_after_it(project, model):
    project.write("area.py", samples.AREA)
    samples.script_area(model)
    run = project.refine("area.py", "--write")
    assert (run.code, project.read("area.py")) == (0, samples.AREA_FIXED)
    assert_as_released("refine", run.json)
    assert_as_released("stats", project.cli("stats", "--format", "json").json)


def test_sarif_and_gitlab_with_their_fingerprints(project):
    project.write("shop/cart.py", samples.CART)
    project.write("shop/twice over.py", "print(missing)\nprint(missing)\n")
    project.cli("review", "--output", "sarif=out.sarif", "--output", "gitlab=gitlab.json")
    (run,) = json.loads(project.read("out.sarif"))["runs"]
    keys = ("ruleId", "level", "locations", "partialFingerprints")
    assert_as_released("sarif", [{key: result[key] for key in keys} for result in run["results"]])
    assert_as_released("gitlab", json.loads(project.read("gitlab.json")))
