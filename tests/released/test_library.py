"""The names in `reflect_lsp.__all__`, and what a program reaches through them."""

import dataclasses
import inspect
import json

import pytest

import reflect_lsp
from tests.released import samples
from tests.released.recording import assert_as_released, recorded

FIELDS = {
    "Evidence": "kind text",
    "Failure": "path critic message kind symbols",
    "Finding": "snapshot span critic engine rule category severity grounding message confidence evidence "
    "suggestion why related witness lead ambiguous proposal fix id node",
    "Fix": "edits title source checks safe notes",
    "Refinement": "original best stop_reason rounds usage name failures notes written",
    "Report": "findings failures notes hidden usage files fixed",
    "Usage": "requests prompt_tokens completion_tokens units_reviewed units_cached cost",
}
REVIEW = {
    "paths": ".",
    **dict.fromkeys(["text", "lines", "goal", "settings", "diff", "shard"]),
    **dict.fromkeys(["show_all", "suggest", "fix", "staged", "dry_run"], False),
    **dict.fromkeys(["settings_from_base", "allow_new_ignores", "force_exclude"], False),
}
REFINE = {
    "path": inspect.Parameter.empty,
    "write": False,
    **dict.fromkeys(["text", "lines", "goal", "settings", "interrupt"]),
}
ARGUMENTS = {
    "review": REVIEW,
    "review_async": REVIEW,
    "refine": REFINE,
    "refine_async": REFINE,
    "report_json": {"report": inspect.Parameter.empty},
    "refinement_json": {"result": inspect.Parameter.empty},
}


def applied(snapshot, edits):
    data = snapshot.data
    for edit in sorted(edits, reverse=True):
        data = data[: edit.span.start] + edit.text.encode() + data[edit.span.end :]
    return data.decode()


def test_the_names():
    assert {*FIELDS, *ARGUMENTS, "UsageError"} <= set(reflect_lsp.__all__)


@pytest.mark.parametrize("name", FIELDS)
def test_a_type_keeps_its_fields(name):
    assert set(FIELDS[name].split()) <= {
        field.name for field in dataclasses.fields(getattr(reflect_lsp, name))
    }


@pytest.mark.parametrize("name", ARGUMENTS)
def test_a_function_keeps_its_arguments_and_their_defaults(name):
    function, released = getattr(reflect_lsp, name), ARGUMENTS[name]
    parameters = inspect.signature(function).parameters
    assert {key: parameters[key].default for key in released} == released
    assert next(iter(parameters)) == next(iter(released))
    assert inspect.iscoroutinefunction(function) == name.endswith("_async")


def test_a_finding_and_its_fix(project):
    text = "# é\n" + samples.CART
    path = project.write("shop/cart.py", text)
    report = reflect_lsp.review("shop", suggest=True)
    (finding,) = report.findings
    snapshot, fix = finding.snapshot, finding.fix
    assert fix
    assert finding.proposal
    assert (type(report), type(finding), type(fix)) == (
        reflect_lsp.Report,
        reflect_lsp.Finding,
        reflect_lsp.Fix,
    )
    assert (report.status, report.files, report.failures) == ("complete", 1, ())
    assert (finding.id, finding.path, finding.symbol, finding.line) == ("e797b9c605", path, "add", 2)
    assert (finding.critic, finding.engine, finding.rule) == ("ruff", "ruff", "mutable-default")
    assert (finding.at_least("major"), finding.at_least("critical")) == (True, False)
    assert (finding.span.start, finding.span.end, snapshot.slice(finding.span)) == (25, 27, "[]")
    assert (snapshot.text, snapshot.data, snapshot.path) == (text, text.encode(), path)
    assert (snapshot.encoding, snapshot.newline) == ("utf-8", "\n")
    assert {type(evidence) for evidence in finding.evidence} == {reflect_lsp.Evidence}
    mended = text.replace("[]):\n", "None):\n    if items is None:\n        items = []\n")
    assert applied(snapshot, fix.edits) == applied(snapshot, finding.proposal.edits) == mended
    assert snapshot.edited(fix.edits).text == mended
    assert (finding.proposal.source, finding.proposal.safe) == (fix.source, fix.safe) == ("ruff", False)
    assert finding.proposal.title
    assert fix.checks["syntax"] == "passed"
    assert fix.checks_line.startswith("passed scope, syntax")
    assert project.read("shop/cart.py") == text


def test_the_engines_and_a_related_place(project):
    project.write("caller.py", samples.CALLER)
    project.write("kind.py", samples.KIND)
    project.write("twice.py", "def f():\n    return 1\n\n\ndef f():\n    return 2\n")
    findings = reflect_lsp.review(show_all=True).findings
    places = [
        [f.rule, f.engine, [[f.snapshot.slice(r.span), r.message] for r in f.related]] for f in findings
    ]
    assert_as_released("engines", places)


async def test_text_and_lines_stand_in_for_the_file(project):
    project.write("a.py", "")
    report = await reflect_lsp.review_async("a.py", text="print(one)\nprint(two)\n", lines=(2, 2))
    assert [f.snapshot.slice(f.span) for f in report.findings] == ["two"]
    assert reflect_lsp.report_json(report).keys() >= recorded("review_tools").keys()


def test_a_refinement(project, model):
    path = project.write("area.py", samples.AREA)
    samples.script_area(model)
    result = reflect_lsp.refine("area.py", write=True)
    original, best = result.original, result.best
    assert type(result) is reflect_lsp.Refinement
    assert (result.stop_reason, result.changed, result.written, result.remaining) == (
        "approved",
        True,
        True,
        (),
    )
    assert (original.snapshot.text, best.snapshot.path, result.name) == (samples.AREA, path, "area.py")
    assert best.snapshot.text == result.text == applied(original.snapshot, result.edits) == samples.AREA_FIXED
    assert (original.score, best.score, best.resolved, best.findings) == (91, 100, 1, ())
    assert (original.selection.start, [f.engine for f in original.findings]) == (0, ["model"])
    assert [(finding.rule, fix.source) for finding, fix in best.fixes] == [("logic", "model")]
    assert [(r.number, r.found, len(r.changed), r.declined, r.score) for r in result.rounds] == [
        (1, 1, 1, [], 100)
    ]
    assert result.diff == recorded("refine")["diff"]
    assert_as_released("refine", json.loads(json.dumps(reflect_lsp.refinement_json(result))))


def test_a_dry_run_has_an_estimate(project, model):
    project.write("area.py", samples.AREA)
    report = reflect_lsp.review(dry_run=True)
    assert (report.findings, model.requests) == ((), [])
    assert report.estimate.requests > 0


def test_what_fails_is_reported_and_only_nonsense_raises(project):
    report = reflect_lsp.review("gone.py")
    (failure,) = report.failures
    assert type(failure) is reflect_lsp.Failure
    assert (report.status, failure.kind, failure.path.name, failure.symbols) == (
        "incomplete",
        "usage",
        "gone.py",
        (),
    )
    with pytest.raises(reflect_lsp.UsageError):
        reflect_lsp.refine("gone.py")
    with pytest.raises(reflect_lsp.UsageError):
        reflect_lsp.review(diff="main", staged=True)


def test_usage_and_reports_add_up():
    usage = reflect_lsp.Usage(1, 2, 3, 4, 5, 0.5)
    assert (usage.tokens, usage + usage - usage) == (5, usage)
    report = reflect_lsp.Report(hidden={"leads": 1}, usage=usage, files=1)
    both = reflect_lsp.Report.merged([report, report])
    assert (both.hidden, both.usage, both.files) == ({"leads": 2}, usage + usage, 2)
