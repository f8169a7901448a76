"""A model's code, run on both versions: a witness that should fail, or a script that prints."""

from dataclasses import replace

from reflect_lsp.findings import Finding
from reflect_lsp.languages.running.dating import Dated, Dating
from reflect_lsp.languages.running.probes import Block, Probes
from reflect_lsp.languages.running.results import Outcome, Result, Trial
from reflect_lsp.languages.running.sentences import AT_THE_BASE, before_and_after
from reflect_lsp.languages.running.suspects import changed_files
from reflect_lsp.languages.running.verdicts import Verdict
from reflect_lsp.languages.running.version import Version
from reflect_lsp.text.snapshot import Snapshot

_SHOWN = 1500
_MOST_SECONDERS = 3
_WRONG_ARGUMENTS = ("TypeError",)


async def run_script(version: Version, name: str, source: str, probes: Probes | None = None) -> Result:
    """Its result has one outcome, with no frames in the script itself."""
    laid = probes.laid if probes else {}
    own = version.sources.read(name)
    trial = version.adapter.script(version.layout, name, laid.get(name, own), source)
    trial = replace(trial, laid={**laid, **trial.laid}, module=name)
    (result,) = (await version.run(replace(trial, attempt=2 if probes else 1))).values()
    outcome = result.worst or Outcome("", "", "blocked", "the project's test tool did not run it")
    end = own.count(b"\n") + 1
    frames = [
        (path, line)
        for path, line in outcome.frames
        if path not in trial.suites and (path != name or line <= end)
    ]
    return replace(result, outcomes=(replace(outcome, name="", frames=tuple(frames)),))


async def at_the_base(dating: Dating, snapshot: Snapshot, source: str) -> Result | None:
    before = dating.change.before(snapshot.path)
    base = await dating.base() if before else None
    name = base.sources.name_of(before.path) if base and before else ""
    return await run_script(base, name, source) if base and name else None


async def on_both_versions(dating: Dating, snapshot: Snapshot, source: str) -> str:
    now = await run_script(dating.head, dating.head.sources.name_of(snapshot.path), source)
    then = await at_the_base(dating, snapshot, source)
    return before_and_after(_shown(then) if then else None, _shown(now))


def _shown(result: Result) -> str:
    (outcome,), printed = result.outcomes, result.printed.rstrip()
    lines = [printed if len(printed) <= _SHOWN else printed[:_SHOWN] + "..."] if printed else []
    if outcome.status == "blocked":
        lines.append(f"(it could not be run: {outcome.message})")
    elif outcome.status != "passed":
        where = " at {}:{}".format(*outcome.frames[0]) if outcome.frames else ""
        lines.append(f"({outcome.sentence('it')}{where})")
    return "\n".join(lines) or "(it printed nothing)"


async def verdict_on(dating: Dating, claim: Finding, witness: str) -> Verdict:
    head, change = dating.head, dating.change
    name = head.sources.name_of(claim.path)
    (outcome,) = (await run_script(head, name, witness)).outcomes
    if outcome.status == "passed":
        return Verdict("refuted")
    if not outcome.failing:
        return Verdict("unverified", f"proves nothing: {outcome.message}")
    dated = dating.compared(outcome, await at_the_base(dating, claim.snapshot, witness))
    if outcome.status == "unloadable":
        return _not_loaded(dating, claim, outcome, dated)
    probes = Probes(head, dict.fromkeys([name, *changed_files(change, head, name)]))
    again = await run_script(head, name, witness, probes)
    if again.outcomes[0].status == "unloadable":
        return Verdict("unverified", f"{outcome.sentence('it')}, but what it runs could not be traced")
    if again.outcomes[0].status != outcome.status:
        return Verdict("unverified", "proves nothing: it fails only at times")
    ran = probes.entered(again)
    doubt = outcome.doubt or _doubt(head, claim, outcome, ran, probes)
    if doubt and not (dated.since == "change" and _meets_the_change(dating, name, outcome, ran)):
        return Verdict("unverified", f"proves nothing: {doubt}")
    is_an_opinion = _is_assertion(outcome) and dated.since != "change"
    rests_on_model = is_an_opinion and not await _is_seconded(head, claim, name)
    return _reproduced(outcome, dated, rests_on_model)


def _reproduced(outcome: Outcome, dated: Dated, rests_on_model: bool = False) -> Verdict:
    before = AT_THE_BASE.get(dated.since or "", "")
    return Verdict("reproduced", outcome.sentence("the witness"), dated.since, before, rests_on_model)


def _not_loaded(dating: Dating, claim: Finding, outcome: Outcome, dated: Dated) -> Verdict:
    """Where it loaded before, that proves only a claim about the code at which it stops, or about what is gone."""
    snapshot = claim.snapshot
    rows, name = snapshot.rows_of(snapshot.unit_at(claim.span.start)), dating.head.sources.name_of(claim.path)
    is_here = any(path == name and line - 1 in rows for path, line in outcome.frames)
    is_gone = any(gone.unit.name in outcome.message for gone in dating.change.of(snapshot).deleted)
    if dated.since == "change" and (is_here or is_gone):
        return _reproduced(outcome, dated)
    return Verdict("unverified", f"proves nothing: {outcome.sentence('it')}")


def _is_assertion(outcome: Outcome) -> bool:
    """A plain error that the witness throws itself is its way to assert."""
    return outcome.status == "failed" and outcome.error in ("", "Error") and not outcome.frames


def _doubt(head: Version, claim: Finding, outcome: Outcome, ran: list[Block], probes: Probes) -> str:
    """Why a witness that fails is still no proof."""
    snapshot, unit = claim.snapshot, claim.snapshot.unit_at(claim.span.start)
    name = head.sources.name_of(claim.path)
    if probes.watches(snapshot, unit) and not any(b.snapshot is snapshot and b.unit == unit for b in ran):
        return "it fails without running the flagged code"
    if outcome.status == "hung" or _is_assertion(outcome):
        return ""
    if not outcome.frames:
        return f"it fails in its own lines: {outcome.detail}"
    if outcome.error.lower() in f"{claim.message} {claim.suggestion}".lower() and outcome.error != "Error":
        return ""
    path, line = outcome.frames[0]
    lines = head.sources.read(path).decode(errors="replace").split("\n")
    if head.adapter.throws.search("".join(lines[line - 1 : line])):
        return f"the code rejects its input on purpose, with {outcome.detail}"
    # Arguments of the wrong type break any code, so such an error has to be at the flagged place.
    flagged = {row + 1 for row in snapshot.lines.covered(snapshot.syntax.statements_over(claim.span))}
    if outcome.error in _WRONG_ARGUMENTS and not any(p == name and n in flagged for p, n in outcome.frames):
        return f"it throws {outcome.error} elsewhere, which is not what was claimed"
    return ""


def _meets_the_change(dating: Dating, name: str, outcome: Outcome, ran: list[Block]) -> bool:
    """False for a witness that tells the versions apart without using changed code, as by reading its text."""
    change, head = dating.change, dating.head
    for changed in changed_files(change, head, name):
        snapshot = change.head.snapshot(head.sources.root / changed)
        own = change.of(snapshot)
        if (
            any(block.snapshot is snapshot and block.unit in own.units for block in ran)
            or any(unit.kind != "function" and not unit.trivial for unit in own.units)
            or any(gone.unit.name in outcome.message for gone in own.deleted)
        ):
            return True
    return False


async def _is_seconded(head: Version, claim: Finding, name: str) -> bool:
    """True when one of the project's tests fails, and runs the flagged function."""
    unit = claim.snapshot.unit_at(claim.span.start)
    failures = [o for o in (await head.test(head.layout.reaching([name]))).outcomes if o.status == "failed"]
    probes = Probes(head, [name])
    for failure in failures[:_MOST_SECONDERS]:
        only = {failure.suite: (failure.name,)} if failure.name else {}
        results = await head.run(Trial((failure.suite,), only, laid=probes.laid, attempt=3))
        if any(block.unit == unit for block in probes.entered(*results.values())):
            return True
    return False
