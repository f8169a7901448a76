"""What the shared runner makes of results."""

import json
from dataclasses import replace

import pytest

from reflect_lsp.app.project import Project
from reflect_lsp.app.running import open_runner
from reflect_lsp.execution.proof_files import ProofOutcome
from reflect_lsp.execution.results import RunRequest, TestReport
from reflect_lsp.languages.typescript.runner.adapter import NodeTestbed
from reflect_lsp.repo import Change, Revision
from reflect_lsp.repo.stored_tree import StoredTree
from tests.execution.claims import guided, tried
from tests.runners.reports import evidence, failures, findings, replace_in
from tests.runners.scripted import ScriptedTool
from tests.sandbox.back_ends import only_landlock
from tests.support.model import claim, revision
from tests.support.projects import user_settings

PRICE = """
export function discount(sum: number) {
  return sum >= 100 ? 10 : 0;
}

export function tax(sum: number) {
  return sum * 0.2;
}
"""
TESTS = """
import { test } from "vitest";
import "./price";
test("discount"); // price.ts has sum >= 100
test("tax"); // price.ts has sum * 0.2
"""
PLANTED = ("price.ts", "discount", "failing-test", "reproduced", "change")


@pytest.fixture
def tool(project, model, only_git, monkeypatch):
    scripted = ScriptedTool()
    scripted.stand_in_for_node(monkeypatch)
    user_settings(f"run-folders = ['{project.root}']\nsandbox = false\nsecond-opinion = false")
    project.write("package.json", json.dumps({"devDependencies": {"vitest": "*"}}))
    project.write("price.ts", PRICE)
    project.write("price.test.ts", TESTS)
    project.write("other.ts", "export const name = 'shop';\n")
    project.write("other.test.ts", 'import "./other";\ntest("name"); // other.ts has shop\n')
    project.commit()
    return scripted


def review(project, *arguments):
    return project.review("--diff", "HEAD", "--languages", "typescript", *arguments)


def test_each_cause_is_one_finding_and_unchanged_code_runs_nothing(tool, project):
    replace_in(project, "price.ts", ">= 100", "> 100")
    replace_in(project, "price.ts", "* 0.2", "* 0.3")
    run = review(project)
    assert findings(run) == [PLANTED, ("price.ts", "tax", *PLANTED[2:])]
    assert {suite for trial in tool.trials for suite in trial.suites} == {"price.test.ts"}

    tool.trials.clear()
    replace_in(project, "other.ts", "export", "/* A name. */ export")
    again = review(project)
    assert (findings(again), again.json["ran"]) == (findings(run), {"tests": 1, "cached": 2})
    assert [trial.suites for trial in tool.trials] == [("other.test.ts",)]


def test_a_file_with_crlf_is_blamed_in_the_same_place(tool, project):
    edited = PRICE.lstrip().replace("* 0.2", "* 0.3").replace("10 : 0", "10 : 0.0")
    project.write("price.ts", b"\xef\xbb\xbf" + edited.replace("\n", "\r\n").encode())
    assert findings(review(project)) == [("price.ts", "tax", *PLANTED[2:])]


def test_text_that_is_not_saved_is_what_runs(tool, project):
    unsaved = PRICE.lstrip().replace(">= 100", "> 100")
    run = project.cli("review", "--format", "json", "--stdin-filename", "price.ts", stdin=unsaved)
    assert findings(run) == [PLANTED]


@pytest.mark.parametrize("passes_at", [2, 3])
def test_a_flaky_failure_is_a_note(tool, project, passes_at):
    replace_in(project, "price.ts", ">= 100", "> 100")
    tool.overrule = lambda outcome, trial: (
        replace(outcome, status="passed") if trial.attempt == passes_at else outcome
    )
    run = review(project)
    assert (run.code, findings(run)) == (0, [])
    assert "Flaky, since it did not fail alike when run again: price.test.ts::discount" in run.json["notes"]


def test_a_failure_from_before_is_a_note_and_a_new_test_is_not(tool, project):
    replace_in(project, "price.ts", "* 0.2", "* 0.3")
    project.commit()
    replace_in(project, "price.ts", "10 : 0", "10 : 0.0")
    run = review(project)
    assert (run.code, run.json["notes"][-1]) == (0, "Failing alike before this change: price.test.ts::tax")

    project.write("price.test.ts", TESTS + 'test("free"); // price.ts has free\n')
    assert findings(review(project)) == [(*PLANTED[:4], None)]


def test_a_deleted_file_and_changed_data_run_the_tests_that_used_them(tool, project):
    project.write("rates.json", '{"tax": 20}')
    project.write("rates.test.ts", 'read("./rates.json");\ntest("rate"); // rates.json has 20\n')
    project.commit()
    project.write("rates.json", '{"tax": 25}')
    (project.root / "other.ts").unlink()
    run = review(project)
    assert [(path, since) for path, *_, since in findings(run)] == [
        ("other.test.ts", "change"),
        ("rates.test.ts", "change"),
    ]


@pytest.mark.parametrize(
    ("message", "cure"),
    [
        ("connect ECONNREFUSED 127.0.0.1:5432", "`--run-ports 5432`"),
        ("fetch failed: getaddrinfo EAI_AGAIN shop.example", "needs the network"),
        ("spawnSync pandoc ENOENT", "it starts `pandoc`"),
        ("SHOP_KEY is not set", "`--run-variables SHOP_KEY`"),
        ("ENOENT: no such file or directory, open '.env.test'", "`--run-env-file .env.test`"),
    ],
)
def test_our_surroundings_are_not_blamed_on_the_code_nor_cached(tool, project, monkeypatch, message, cure):
    monkeypatch.setenv("SHOP_KEY", "the value")
    replace_in(project, "price.ts", ">= 100", "> process.env.SHOP_KEY")
    tool.overrule = lambda outcome, trial: replace(outcome, message=message) if outcome.failing else outcome
    for count in (1, 2):
        run = review(project)
        assert (run.code, findings(run), len(tool.trials)) == (3, [], count)
        assert cure in failures(run)[0]


def test_what_the_back_end_lacks_is_named(tool, project, monkeypatch):
    only_landlock(monkeypatch)
    user_settings(f"run-folders = ['{project.root}']")
    replace_in(project, "price.ts", ">= 100", "> 100")
    tool.overrule = lambda outcome, trial: replace(outcome, message="listen EPERM: operation not permitted")
    run = review(project)
    assert (run.code, findings(run)) == (3, [])
    assert "in this sandbox it cannot listen on a port or socket of its own" in failures(run)[0]


def test_a_variable_that_was_not_granted_leaves_an_old_failure_in_doubt(tool, project):
    project.write(".env", "SHOP_RATE=20")
    replace_in(project, "price.ts", "* 0.2", "* process.env.SHOP_RATE")
    project.commit()
    run = project.review("price.ts")
    assert (run.code, findings(run)) == (3, [])
    assert "may need the environment variable SHOP_RATE; grant the file" in failures(run)[0]


def test_a_granted_value_is_masked(tool, project, monkeypatch):
    monkeypatch.setenv("SHOP_REGION", "northern-isles")
    replace_in(project, "price.ts", ">= 100", "> 100")
    tool.overrule = lambda outcome, trial: replace(outcome, message="got northern-isles")
    run = review(project, "--run-variables", "SHOP_REGION")
    assert "fails: got <$SHOP_REGION>" in evidence(run.json["findings"][0])["test"]
    assert "northern-isles" not in run.out


def test_a_suite_that_never_loads_is_no_clean_review(tool, project):
    replace_in(project, "price.ts", "10 : 0", "10 : 0.0")
    tool.overrule = lambda outcome, trial: TestReport(outcome.suite, "", "unloadable", "bad config", "Error")
    run = review(project)
    assert (run.code, failures(run)) == (
        3,
        ["price.test.ts could not be checked: it does not load: Error: bad config"],
    )


def test_a_fix_must_pass_the_test_and_break_none_and_is_not_written_over_a_change(tool, project, model):
    replace_in(project, "price.ts", ">= 100 ? 10", "> 100 ? 10")
    project.write("price.test.ts", TESTS + 'test("ten"); // price.ts has ? 10 :\n')
    edits = [("> 100", "> 99"), ("> 100 ? 10", ">= 100 ? 11"), ("> 100", ">= 100")]
    lessons = []
    for edit in edits:
        model.on("revision", revision(edit))
        project.cli("cache", "clear")
        run = review(project, "--fix")
        lessons.append(model.asked("revision")[-1].user)
    assert "failed `witness`: The failing example still fails: price.test.ts::discount fails" in lessons[0]
    assert "failed `tests`: It breaks a test that passed: price.test.ts::ten fails" in lessons[1]
    assert run.json["findings"][0]["fix"]["checks"]["tests"] == "passed"
    assert any("takes back your change" in note for note in run.json["notes"])
    assert "> 100" in project.read("price.ts")


@pytest.mark.parametrize(
    ("witness", "error", "verdict"),
    [
        ("enters discount, wants 10 : 0;", "", ("reproduced", "change", "the witness fails")),
        ("enters discount, wants 20", "", ("reproduced", "before", "only the model says")),
        ("enters tax, wants 10 : 0;", "", ("unverified", None, "without running the flagged code")),
        ("enters discount, wants 20", "ReferenceError", ("unverified", None, "in its own lines")),
        ("enters discount, wants 10 : 1", "", None),
    ],
)
def test_a_witness_settles_its_claim(tool, project, model, witness, error, verdict):
    replace_in(project, "price.ts", "10 : 0", "10 : 1")
    tool.overrule = lambda outcome, trial: replace(outcome, error=error)
    model.flags(claim("discount", "10 : 1", witness=f"// {witness}"))
    run = project.review("price.ts")
    if verdict is None:
        assert (findings(run), run.json["hidden"]) == ([], {"refuted": 1})
        return
    (finding,) = run.json["findings"]
    assert (finding["grounding"], finding["since"]) == verdict[:2]
    assert verdict[2] in " ".join(evidence(finding).values())
    tool.trials.clear()
    assert (project.review("price.ts").json["findings"], tool.trials) == ([finding], [])


def test_a_hang_that_does_not_recur_is_incomplete_and_is_not_kept(tool, project):
    replace_in(project, "price.ts", ">= 100", "> 100")
    slow = TestReport("price.test.ts", "", "hung", "did not finish in 60 s")
    tool.overrule = lambda outcome, trial: slow if outcome.failing and len(tool.trials) == 1 else outcome
    assert (review(project).code, findings(review(project))) == (3, [PLANTED])


def test_what_cannot_be_run_is_said(project, model, only_git):
    project.write("go.mod", "module shop\n")
    project.write("cart.go", "package shop\n")
    project.write("cart_test.go", "package shop\n")
    project.write("package.json", json.dumps({"scripts": {"test": "mocha"}}))
    project.write("cart.js", "exports.name = 'cart';\n")
    project.write("test/cart.js", "require('../cart');\nit('is', () => {});\n")
    run = project.review("--run", "cart.go", "cart.js")
    assert (run.code, failures(run)) == (
        3,
        ["no test was run: `go` is not on the PATH; install it outside the repository"],
    )
    assert "Not run, since mocha is none of vitest, jest or `node --test`: test/cart.js" in run.json["notes"]


def test_a_program_from_elsewhere_in_the_repository_runs_no_test(project, only_git, monkeypatch):
    project.write("shop/pyproject.toml", "")
    project.write("shop/go.mod", "module shop\n")
    project.write("shop/cart_test.go", "package shop\n")
    project.write("bin/go", "#!/bin/sh\nexit 1\n")
    (project.root / "bin/go").chmod(0o755)
    project.commit()
    monkeypatch.setenv("PATH", str(project.root / "bin"), prepend=":")
    run = project.review("--run", "shop/cart_test.go")
    refusal = "no test was run: `go` is not on the PATH; install it outside the repository"
    assert (run.code, failures(run)) == (3, [refusal])


def test_a_build_that_tests_may_use_in_place_of_the_change_is_named(tool, project):
    project.write(".gitignore", "dist")
    project.write("tax/package.json", json.dumps({"name": "tax", "main": "dist/index.js"}))
    for folder in ("src", "dist"):
        project.write(f"tax/{folder}/index.js", "export const rate = 20;\n")
    project.write("tax.test.ts", 'import "tax";\ntest("rate"); // tax/dist/index.js has 20\n')
    notes = project.review("tax/src/index.js").json["notes"]
    assert "Nothing is built for a run, so tests may use these as they last were: tax/dist/index.js" in notes


def test_only_failing_tests_run_again_unless_they_need_the_others(tool, project):
    replace_in(project, "price.ts", "* 0.2", "* 0.3")
    assert findings(review(project)) == [("price.ts", "tax", *PLANTED[2:])]
    assert [trial.only for trial in tool.trials] == [{}, *[{"price.test.ts": ("tax",)}] * 3]

    replace_in(project, "price.ts", "* 0.3", "* 0.4")
    tool.overrule = lambda outcome, trial: replace(outcome, status="passed") if trial.only else outcome
    assert findings(review(project)) == [("price.ts", "tax", *PLANTED[2:])]

    replace_in(project, "price.ts", "* 0.4", "* 0.5")
    project.cli("cache", "clear")
    needy = TestReport("price.test.ts", "tax", "failed", "no sum * 0.2")
    tool.overrule = lambda outcome, trial: needy if trial.only else outcome
    assert findings(review(project)) == [("price.ts", "tax", *PLANTED[2:])]


def test_a_language_that_is_switched_off_runs_no_test(tool, project):
    project.write("half.py", "HALF = 0.5\n")
    replace_in(project, "price.ts", ">= 100", "> 100")
    assert (project.review("--diff", "HEAD", "--languages", "python").code, tool.trials) == (0, [])


POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 2\n"


@pytest.mark.parametrize(
    ("pointer", "code", "status"),
    [
        ("docs/logo.png", "", 0),
        ("docs/logo.png", 'load("docs/logo.png");', 3),
        ("docs/logo.png", "load(`docs/${name}`);", 3),
        ("__snapshots__/page.png", "", 3),
    ],
)
def test_an_unfetched_file_excuses_only_a_test_that_may_read_it(tool, project, pointer, code, status):
    project.write(pointer, POINTER)
    project.write("price.test.ts", f'{TESTS}test("old"); // price.ts has gold\n{code}\n')
    project.commit()
    replace_in(project, "price.ts", "* 0.2", "* 0.20")
    assert review(project).code == status


def test_a_new_test_that_needs_an_unfetched_file_is_no_finding(tool, project):
    project.write("rates.bin", POINTER)
    project.commit()
    project.write("price.test.ts", f'{TESTS}test("new"); // rates.bin has gold\nload("rates.bin");\n')
    run = review(project)
    assert (run.code, findings(run)) == (3, [])
    assert "it may need rates.bin" in failures(run)[0]


async def failures_of_a_patch(project, files):
    """Runs price.test.ts as `check_patch` does."""
    async with Project(project.root, {}) as opened:
        saved = (await opened.context()).head
        tree = await StoredTree.patched(project.root, {project.root / n: text.encode() for n, text in files})
        change = Change(Revision(tree, saved.grammars), saved, {})
        runner = open_runner(project.root, opened.settings, opened.memo, "prover")
        head = await runner.open("typescript", change, [])
        results = await head.run(RunRequest(("price.test.ts",)))
        return [report.name for report in results["price.test.ts"].failures]


async def test_a_patch_is_not_judged_by_a_hang_of_an_earlier_check(tool, project):
    tool.overrule = lambda outcome, trial: replace(outcome, status="hung")
    assert await failures_of_a_patch(project, []) == ["discount", "tax"]
    tool.overrule = lambda outcome, trial: outcome
    assert await failures_of_a_patch(project, []) == []


async def test_a_patch_sees_only_the_ignored_modules_that_the_project_imports(tool, project):
    project.write(".gitignore", "built.ts\nprivate.ts\n")
    for name in ("built", "private"):
        project.write(f"{name}.ts", "export const word = 'gold';\n")
    project.write("price.ts", f'import "./built";{PRICE}')
    peeks = (
        'import "./private";\ntest("built"); // built.ts has gold\ntest("private"); // private.ts has gold\n'
    )
    assert await failures_of_a_patch(project, [("price.test.ts", TESTS + peeks)]) == ["private"]


def test_a_fix_opens_no_ignored_module_for_the_run_that_the_model_is_told_of(tool, project, model):
    project.write(".gitignore", "private.ts\n")
    project.write("private.ts", "export const word = 'gold';\n")
    replace_in(project, "price.ts", ">= 100", "> 100")
    model.on("revision", revision(("> 100", '> require("./private").word')))
    start = tool._start

    async def peeking(stage, trial):
        private = stage.folder / "private.ts"
        said = private.read_text() if private.exists() else "no such module"
        has_fix = "require(" in (stage.folder / "price.ts").read_text()
        tool.overrule = lambda outcome, _: replace(outcome, message=said) if has_fix else outcome
        return await start(stage, trial)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(NodeTestbed, "start", staticmethod(peeking))
        review(project, "--suggest")
    lessons = model.asked("revision")[-1].user
    assert "discount fails: no such module" in lessons and "gold" not in lessons


@pytest.mark.parametrize(("importer", "failing"), [("other.test.ts", False), ("README.md", True)])
def test_a_models_test_sees_an_ignored_module_only_if_the_project_imports_it(
    tool, project, importer, failing
):
    project.write(".gitignore", "private.ts\n")
    project.write("private.ts", "export const word = 'gold';\n")
    project.write(importer, 'import "./private";\n')
    source = 'import "./price";\nimport "./private";\ntest("peek"); // private.ts has gold\n'
    attempt = tried(project, "price.ts", "* 0.2", "peek.test.ts", source)
    assert ("no gold" in attempt.feedback) == failing


def test_the_path_that_a_model_is_given_for_its_test_is_accepted(tool, project):
    project.write("globals.ts", PRICE)
    path = guided(project, "globals.ts").path
    attempt = tried(project, "globals.ts", "* 0.2", path, 'test("tax"); // globals.ts has 0.2\n')
    assert attempt.outcome == ProofOutcome.REFUTED, attempt.feedback
