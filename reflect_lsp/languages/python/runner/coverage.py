"""What ran, and which of the changed code no test reaches."""

from collections.abc import Collection, Sequence

from reflect_lsp.findings import Ran, Report
from reflect_lsp.languages.python.runner.subjects import Subject
from reflect_lsp.text.units import Unit

_NAMED = 8


def counted(subjects: Sequence[Subject]) -> Ran:
    """A test's parameters count as one test, and so do a docstring's examples."""
    known = {(r.source, r.example) for s in subjects for r in s.results if r.outcome.status != "blocked"}
    fresh = known & subjects[0].runner.context.ran.keys()
    return Ran(len(fresh), len(known - fresh))


def unreached(subject: Subject, changed: Collection[Unit], subjects: Collection[Subject]) -> Report:
    """Silent where a test that did not run to its end, or was not traced, may be the one that reaches them."""
    runner = subject.runner
    is_unsure = any(r.outcome.status in ("blocked", "slow") for r in subject.results) or runner.unrun
    # A call with the wrong arguments never enters its function.
    is_unsure = is_unsure or any(r.outcome.error == "TypeError" for r in subject.results)
    is_unsure = is_unsure or not runner.context.uncollected.keys().isdisjoint(runner.test_files)
    if is_unsure or runner.context.tests.is_test_code(runner.path) or runner.is_under_command:
        return Report()
    results = (result for each in subjects for result in each.results)
    reached = {symbol for result in results for path, symbol in result.reach if path == runner.path}
    names = [f"`{u.symbol}`" for u in changed if u.kind == "function" and u.symbol not in reached]
    names = list(dict.fromkeys(names))
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    note = f"No test reaches these changed functions of {runner.path}: {', '.join(names[:_NAMED])}{more}"
    return Report(notes=(note,) if names else ())
