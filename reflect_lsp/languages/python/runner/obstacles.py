"""What could not be run, and why. None of it is a bug, and none of it looks like a clean review."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from reflect_lsp.findings import Failure, Finding, Report
from reflect_lsp.languages.python.runner.import_crashes import import_crash
from reflect_lsp.languages.python.runner.module_runner import ModuleRunner
from reflect_lsp.languages.python.runner.outcomes import Outcome
from reflect_lsp.languages.python.runner.session import PATIENCE
from reflect_lsp.languages.python.runner.subjects import Subject
from reflect_lsp.languages.python.runner.wording import sentence
from reflect_lsp.languages.python.syntax.grammar import root_of
from reflect_lsp.languages.python.syntax.nodes import header, statement_at, text_of
from reflect_lsp.languages.python.syntax.outline import module_statements
from reflect_lsp.languages.running.sentences import CRITIC
from reflect_lsp.text.units import Unit

_OUTSIDE_STATE = ("argv", "environ", "getenv", "stdin", "open(", "read_text(", "read_bytes(")


def obstacles(subject: Subject, explained: Collection[str], changed: Collection[Unit] | None) -> Report:
    """`explained` are the files whose failure to load is a finding already. `changed` bounds a review."""
    runner = subject.runner
    seconds, is_test = runner.context.launch.settings.run_timeout, runner.context.tests.is_test_code
    reasons: dict[str, list[str]] = defaultdict(list)
    notes = []
    for result in subject.results:
        outcome = result.outcome
        stopped_short = outcome.status == "blocked" and all(is_test(path) for path, _ in result.reach)
        if not subject.is_reached_by(result) and not (stopped_short and result.example.kind == "test"):
            continue
        if outcome.status == "blocked":
            reasons[outcome.message].append(result.label)
        elif outcome.status == "slow":
            reasons[f"it was still running after {PATIENCE * seconds:g} s (`run-timeout`)"].append(
                result.label
            )
        elif outcome.status == "flaky":
            notes.append(
                f"{result.label} is flaky, or depends on other tests: it did not fail alike when run again"
            )
        elif outcome.status == "broken":
            notes.append(f"{runner.path}: {result.label} is not checked to its end: {outcome.message}")
    module = runner.loading.module if runner.loading and runner.path not in explained else None
    crash = _import_crash(runner) if module else None
    if module and module.status != "passed" and not crash and not is_test(runner.path):
        if module.deliberate and module.error != "SystemExit" and not runner.doctests:
            # It refuses to load here, as a module for another system does.
            notes.append(f"{runner.path} gets no generated inputs: {_reason(module, seconds)}")
        else:
            reasons[_reason(module, seconds)].append(runner.path)
    for path, outcome in runner.context.uncollected.items():
        if path in runner.test_files and outcome.status == "skipped":
            notes.append(f"{path} skips itself, so its tests did not run: {outcome.message}")
        elif path in runner.test_files and not crash and path not in explained:
            if changed is None or _may_reach(runner, path, outcome, changed):
                reasons[_reason(outcome, seconds)].append(path)
            else:
                notes.append(
                    f"{path} could not be run, and names no changed code: {_reason(outcome, seconds)}"
                )
    messages = [f"{_listed(names)} could not be run: {reason}" for reason, names in reasons.items()]
    if runner.unrun:
        messages.append(f"{runner.unrun} examples were not run, because so many others ran out of time")
    failures = tuple(Failure(runner.snapshot.path, CRITIC, message) for message in messages)
    return Report((crash,) if crash else (), failures, tuple(notes))


def _may_reach(runner: ModuleRunner, test_file: str, outcome: Outcome, changed: Collection[Unit]) -> bool:
    """Going by names, for a test file that cannot be loaded. Code that a framework finds needs no name."""
    sources, tests = runner.context.sources, runner.context.tests
    is_own_fault = any(path == test_file for path, _ in outcome.frames) and test_file != runner.path
    if not is_own_fault or not changed or runner.context.launch.suites.around(test_file).django_settings:
        return True
    files = [test_file, *(path for path in tests.files if path.endswith("conftest.py"))]
    start = [(path, unit.symbol) for path in files if (own := sources.snapshot(path)) for unit in own.units]
    decorated = [(runner.path, u.symbol) for u in runner.snapshot.units if u.text.lstrip().startswith("@")]
    named = sources.within_reach([*start, *decorated], tests.files)
    return any(unit.kind != "function" or (runner.path, unit.symbol) in named for unit in changed)


def _listed(names: list[str]) -> str:
    return names[0] if len(names) == 1 else f"{names[0]} and {len(names) - 1} more"


def _reason(outcome: Outcome, seconds: float) -> str:
    if outcome.status == "blocked":
        return outcome.message
    if outcome.status == "slow":
        return f"it was still loading after {PATIENCE * seconds:g} s (`run-timeout`)"
    if outcome.doubt:
        return f"it raises {outcome.error}, and {outcome.doubt}"
    where = " at {}:{}".format(*outcome.frames[-1]) if outcome.frames else ""
    is_script = outcome.error == "SystemExit" or outcome.status == "hung"
    advice = '; put what a script does under `if __name__ == "__main__":`' if is_script else ""
    return sentence(replace(outcome, call="importing it"), seconds) + where + advice


def _import_crash(runner: ModuleRunner) -> Finding | None:
    """A fault in the file's own statements. A script that wants arguments or a file has none."""
    outcome = runner.loading.module if runner.loading else None
    if (
        outcome is None
        or outcome.status != "failed"
        or outcome.deliberate
        or outcome.doubt
        or not outcome.frames
    ):
        return None
    path, line = outcome.frames[-1]
    snapshot = runner.snapshot
    statement = statement_at(root_of(snapshot), snapshot.stripped(snapshot.lines.span(line - 1)).start)
    if path != runner.path or statement is None or statement.type.startswith("import"):
        return None
    is_own = outcome.error.endswith("Error") and outcome.error != "SyntaxError" and not outcome.in_library
    ran = runner.context.sources.places(outcome.reach)
    before = [text_of(s) for s in module_statements(snapshot) if s.start_byte <= statement.start_byte]
    before += [unit.text for unit in snapshot.units if (path, unit.symbol) in ran and unit.kind == "function"]
    # What was read earlier may be what fails here. No input makes up for a missing name.
    texts = [snapshot.slice(header(statement)), *(before if outcome.error != "NameError" else ())]
    if not is_own or any(word in text for word in _OUTSIDE_STATE for text in texts):
        return None
    shown, seconds = (
        replace(outcome, call="Importing it"),
        runner.context.launch.settings.run_timeout,
    )
    return import_crash(snapshot, header(statement), shown, seconds, "import")
