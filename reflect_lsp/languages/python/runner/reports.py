"""The worker's outcomes as the reports that every adapter gives."""

import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from reflect_lsp.execution.results import Executed, Place, TestReport
from reflect_lsp.execution.rules import FAILING_DOCTEST, FAILING_TEST, IMPORT_CRASH
from reflect_lsp.languages.python.runner.context import RunContext
from reflect_lsp.languages.python.runner.outcomes import Example, Loading, Outcome
from reflect_lsp.languages.python.runner.session import PATIENCE
from reflect_lsp.languages.python.runner.wording import explained, sentence
from reflect_lsp.languages.python.syntax.grammar import root_of
from reflect_lsp.languages.python.syntax.nodes import header, statement_at, text_of
from reflect_lsp.languages.python.syntax.outline import module_statements

_OUTSIDE_STATE = ("argv", "environ", "getenv", "stdin", "open(", "read_text(", "read_bytes(")
_SCRIPT_ADVICE = '; put what a script does under `if __name__ == "__main__":`'


def name_of(example: Example) -> str:
    """Within its suite, which is a file. A script is all of its suite."""
    names = {"test": example.name.partition("::")[2], "doctest": f">>> {example.name}"}
    return names.get(example.kind, "")


def executed_by(context: RunContext, outcome: Outcome, loading: Loading, watched: str) -> Executed:
    """What ran on import counts, since the test may use what came of it."""
    sources = context.sources
    functions = sources.places(outcome.reach) | sources.places(loading.reach)
    lines = frozenset((watched, line) for _, some in outcome.spectra for line in some)
    files = frozenset(name.removesuffix("/") for name in (*outcome.files, *loading.files))
    is_whole = not (outcome.partial or outcome.spawns)
    return Executed(
        frozenset(functions), lines, None if outcome.spawns else files, None if is_whole else frozenset()
    )


def report_of(
    context: RunContext, suite: str, example: Example, outcome: Outcome, executed: Executed | None
) -> TestReport:
    is_doctest = example.kind == "doctest"
    report = TestReport(
        suite,
        name_of(example),
        "passed",
        executed=executed,
        rule=FAILING_DOCTEST if is_doctest else FAILING_TEST,
        title=f"the docstring of `{example.name}`" if is_doctest else "",
        call=outcome.call,
        lacks=frozenset(outcome.unset),
    )
    if outcome.status == "passed":
        has_value = example.kind == "witness" and outcome.call and outcome.actual
        return replace(report, account=f"{outcome.call} gave {outcome.actual}") if has_value else report
    if outcome.status == "broken":
        return replace(report, status="skipped" if report.name else "unloadable", message=outcome.message)
    outcome = _unexcused(context, suite, outcome)
    shown = explained(context.sources, suite, example, outcome)
    if not report.name:
        shown = replace(
            shown,
            call=shown.call or f"the {example.kind}",
            actual=None if example.kind == "script" else shown.actual,
        )
    is_optional = is_doctest and context.tests.leaves_out_doctests(suite)
    return _told(context, replace(report, is_optional=is_optional), outcome, shown)


def loading_report(
    context: RunContext, suite: str, outcome: Outcome, executed: Executed | None
) -> TestReport:
    """For a file that cannot be imported. It has failed where some module's own statements are at fault."""
    outcome = _unexcused(context, suite, outcome)
    report = TestReport(suite, "", "passed", executed=executed, rule=IMPORT_CRASH)
    report = _told(context, report, outcome, replace(outcome, call=f"Importing {suite}"))
    if not report.failing or _is_a_crash(context, outcome):
        return report
    where = " at {}:{}".format(*report.frames[0]) if report.frames else ""
    advice = _SCRIPT_ADVICE if outcome.error == "SystemExit" or outcome.status == "hung" else ""
    return replace(report, status="unloadable", account=report.account + where + advice)


def _told(context: RunContext, report: TestReport, outcome: Outcome, shown: Outcome) -> TestReport:
    """`shown` is the outcome as a person is told it."""
    seconds, frames = context.launch.settings.run_timeout, outcome.frames[::-1]
    if outcome.status == "slow":
        message = f"it was still running after {PATIENCE * seconds:g} s (`run-timeout`)"
        return replace(report, status="blocked", message=message)
    if not outcome.failing:
        return replace(
            report, status="blocked" if outcome.status == "blocked" else "skipped", message=outcome.message
        )
    quoted = context.sources.masker([report.suite]).hide

    def hide(text: str) -> str:
        return quoted(text).replace(f"{context.sources.folder}/", "")

    is_in_product = bool(frames) and not context.tests.is_test_code(frames[0][0])
    is_assertion = outcome.error == "Failed" or (outcome.error == "AssertionError" and not is_in_product)
    values = (outcome.case if "[" in outcome.case else "", outcome.message, outcome.actual, outcome.expected)
    is_hung = outcome.status == "hung"
    return replace(
        report,
        status="hung" if is_hung else "failed",
        message=f"did not finish in {seconds:g} s" if is_hung else hide(" ".join(filter(None, values))),
        error="" if is_assertion else outcome.error,
        frames=frames,
        doubt=outcome.doubt,
        cases=max(outcome.failures, 1),
        is_deliberate=outcome.deliberate and is_in_product,
        account=hide(sentence(shown, seconds)),
    )


def _unexcused(context: RunContext, suite: str, outcome: Outcome) -> Outcome:
    """The worker takes any missing name for something that nobody installed. A change or a model may be at fault."""
    is_own = context.launch.author != "project" and all(path == suite for path, _ in outcome.frames)
    if outcome.lacks and (is_own or outcome.lacks in context.gone):
        message = outcome.message if is_own else f"No module named {outcome.lacks!r}"
        return replace(outcome, status="failed", message=message)
    root, top = context.sources.root, context.sources.revision.top
    if outcome.lacks and outcome.error == "ModuleNotFoundError":
        near = [*(f for f in root.parents if f.is_relative_to(top)), *filter(Path.is_dir, root.iterdir())]
        for folder in (folder for folder in near if any((folder / outcome.lacks).glob("*.py"))):
            cure = "set `test-command` to put it there" if root in folder.parents else "`pip install -e` it"
            place = os.path.relpath(folder / outcome.lacks, root)
            return replace(outcome, message=f"{place} is not on the import path; {cure}")
    return outcome


def _is_a_crash(context: RunContext, outcome: Outcome) -> bool:
    """A script that wants arguments or a file has no fault."""
    if outcome.status != "failed" or outcome.deliberate or outcome.doubt or not outcome.frames:
        return False
    path, line = outcome.frames[-1]
    snapshot = context.sources.snapshot(path)
    if snapshot is None or line > len(snapshot.lines):
        return False
    statement = statement_at(root_of(snapshot), snapshot.stripped(snapshot.lines.span(line - 1)).start)
    is_own = outcome.error.endswith("Error") and outcome.error != "SyntaxError" and not outcome.in_library
    if not is_own or statement is None or statement.type.startswith("import"):
        return False
    ran: Collection[Place] = context.sources.places({name: [row] for name, row in outcome.frames})
    before = [text_of(s) for s in module_statements(snapshot) if s.start_byte <= statement.start_byte]
    before += [unit.text for unit in snapshot.units if (path, unit.symbol) in ran and unit.kind == "function"]
    # What was read earlier may be what fails here. No input makes up for a missing name.
    texts = [snapshot.slice(header(statement)), *(before if outcome.error != "NameError" else ())]
    return not any(word in text for word in _OUTSIDE_STATE for text in texts)
