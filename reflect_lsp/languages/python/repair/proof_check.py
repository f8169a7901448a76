"""Running a new test before it is written: it must be collected, and fail as its witness does."""

from dataclasses import replace

from reflect_lsp.findings import Finding
from reflect_lsp.languages import Proof
from reflect_lsp.languages.python.repair.proof_body import script_of
from reflect_lsp.languages.python.runner.module_runner import ModuleRunner
from reflect_lsp.languages.python.runner.outcomes import Example, Outcome, RunOptions

_WITHOUT_PYTEST = """\
names = {{"__name__": "proof"}}
exec(compile({text!r}, "<witness>", "exec"), names)
{call}
"""


async def doubt_about(runner: ModuleRunner, finding: Finding, proof: Proof) -> str | None:
    """Raises RunnerError."""
    (expected,) = await runner.run([Example("witness", finding.symbol, script_of(finding))], RunOptions())
    if expected.status == "hung":
        return "its witness never ends, so the test would hang the suite"
    if expected.status == "passed":
        return "its witness no longer fails"
    outcome = await _collected(runner, proof) if proof.beside else None
    if outcome is None or outcome.status == "blocked":
        outcome = await _called(runner, proof)
    if outcome.status == "passed":
        return "as a test, its witness does not fail"
    if _is_alike(runner, expected, outcome):
        return None
    reason = ": ".join(filter(None, (outcome.error, outcome.message))) or outcome.status
    return f"as a test, its witness does not fail in the same way ({reason})"


async def _collected(runner: ModuleRunner, proof: Proof) -> Outcome:
    """The sandbox cannot be given a new file, so its text stands in for a test file of the same folder."""
    assert proof.beside is not None and proof.beside.path is not None
    text = replace(proof.patch.files[0].after, path=proof.beside.path)
    path = proof.beside.path.relative_to(runner.context.sources.root).as_posix()
    async with runner.edited(runner.snapshot, [text]) as edited:
        if problem := (await edited.load([path])).uncollected.get(path):
            return replace(problem, status="broken") if problem.failing else problem
        test = Example("test", f"{path}::{proof.test.partition('::')[2]}")
        return (await edited.run([test], RunOptions()))[0]


async def _called(runner: ModuleRunner, proof: Proof) -> Outcome:
    """Where pytest is missing, or has no test file to go by."""
    case, _, name = proof.test.partition("::")[2].rpartition("::")
    call = f"names[{case!r}]({name!r}).debug()" if case else f"names[{name!r}]()"
    script = _WITHOUT_PYTEST.format(text=proof.patch.files[0].after.text, call=call)
    return (await runner.run([Example("witness", name, script)], RunOptions()))[0]


def _is_alike(runner: ModuleRunner, expected: Outcome, outcome: Outcome) -> bool:
    """The same exception, from the same line of the project's code or from none."""

    def reason(one: Outcome) -> tuple[str, list[tuple[str, int]]]:
        # What a witness's own line raises is told only in words.
        error = one.error or one.message.partition("it raises ")[2].partition(":")[0]
        frames = [frame for frame in one.frames if not runner.context.tests.is_test_code(frame[0])]
        return error, frames[-1:]

    return bool(reason(expected)[0]) and reason(expected) == reason(outcome)
