"""Starting a changed script, which no test may do. It gets no arguments, and stops at its first side effect."""

import re
from dataclasses import replace

from reflect_lsp.findings import Report
from reflect_lsp.languages.python.runner.causes import nearest_user
from reflect_lsp.languages.python.runner.dating import Dated, Dating
from reflect_lsp.languages.python.runner.failure_findings import with_date
from reflect_lsp.languages.python.runner.import_crashes import import_crash
from reflect_lsp.languages.python.runner.module_runner import ModuleRunner
from reflect_lsp.languages.python.runner.outcomes import Example, Outcome, RunOptions
from reflect_lsp.languages.python.runner.session import Session

_GUARD = re.compile(r"""^if\b.*(__name__\s*==\s*["']__main__|__main__["']\s*==\s*__name__)""", re.MULTILINE)
_INPUT = re.compile(r"argv|environ|getenv|stdin|open\(|read_text\(|read_bytes\(|glob\(|listdir\(")
_ARGUMENT_ERRORS = ("IndexError", "ValueError", "StopIteration")
_FILE_ERRORS = re.compile(r"(OS|File\w+|\w+Directory|Permission|Connection\w*|Timeout)Error")
_SECONDS = 3


def is_script(runner: ModuleRunner) -> bool:
    tests = runner.context.tests
    if tests.is_test_code(runner.path) or runner.path.endswith("__init__.py"):
        return False
    return bool(_GUARD.search(runner.snapshot.text)) or not tests.nearest_users(runner.path)


async def started(runner: ModuleRunner, dating: Dating) -> Report:
    """Raises RunnerError."""
    outcome = await _outcome(runner)
    if outcome is None or outcome.status != "failed" or not _is_a_crash(outcome, runner.snapshot.text):
        return Report()
    cause = nearest_user(runner.context, [f for f in outcome.frames if f[0] == runner.path], frozenset())
    base = await dating.base_runner(runner.path) if runner.context.may_run else None
    then = await _outcome(base) if base else None
    passed = then is not None and then.status == "passed"
    # With no earlier version that starts, the fault may be in what it is not given here.
    may_need_input = outcome.doubt or outcome.in_library or _INPUT.search(runner.snapshot.text)
    if cause is None or (not passed and may_need_input and outcome.error != "NameError"):
        return Report()
    is_alike = then is not None and (then.error, then.message) == (outcome.error, outcome.message)
    shown = replace(outcome, call=f"Starting {runner.path}")
    seconds = runner.context.launch.settings.run_timeout
    finding = import_crash(cause.snapshot, cause.span, shown, seconds, "start")
    return Report((with_date(finding, Dated("change" if passed else "before" if is_alike else None)),))


def _is_a_crash(outcome: Outcome, text: str) -> bool:
    wants_arguments = outcome.error in _ARGUMENT_ERRORS and "argv" in text
    return not (outcome.deliberate or wants_arguments or _FILE_ERRORS.fullmatch(outcome.error))


async def _outcome(runner: ModuleRunner) -> Outcome | None:
    """None when it is not cached and may not be run."""
    context, example = runner.context, Example("start", runner.path)
    records = context.records_of("start", runner.path)
    if known := records.current(example):
        return known.outcome
    if not context.may_run:
        return None
    # No module is named, since importing this one would run it with nothing to stop it.
    session = Session(replace(context.launch, for_project_tests=False), "", context.sources.unsaved(), ())
    try:
        (outcome,) = await session.run([example], RunOptions(seconds=_SECONDS, trace="calls"))
    finally:
        await session.close()
    if outcome.status == "blocked" and outcome.message.startswith("it has side effects"):
        # It has started, which is all that is asked of it.
        outcome = replace(outcome, status="passed")
    result = records.add(example, context.secrets.masked(outcome, [runner.path], outcome.files), {})
    records.save([example])
    return result.outcome
