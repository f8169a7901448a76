"""Claims that a caller makes, put through the checks that a model's claims get.

They are not cached as a critique, and do not count in the record of the user's model.
"""

import asyncio
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from reflect_lsp.critique.context import Context, name_in
from reflect_lsp.critique.gate import Gate
from reflect_lsp.critique.model.claims import finding_of, remark_of
from reflect_lsp.critique.model.desk import Desk
from reflect_lsp.critique.model.judge import KIND, Judge
from reflect_lsp.critique.model.roles import Claim
from reflect_lsp.findings import Finding, Report
from reflect_lsp.jobs import Job, Target
from reflect_lsp.model.budget import Budget
from reflect_lsp.text.anchoring import Anchor, anchor
from reflect_lsp.text.limits import UnreadableError
from reflect_lsp.text.snapshot import FileUnit, Snapshot

Verdict = Literal["reproduced", "refuted", "unverified", "unanchored", "silenced"]

_NOT_ALLOWED = "its witness was not run, because the user has not allowed running code"
_SILENCED = "the user has dismissed this, ignored it by a comment, or switched its rule off"
_JUDGE_INTENT = (
    "A run shows what the code does, not what was meant, and no second model is set up to judge that: "
    "decide yourself whether each reproduced difference is intended"
)


@dataclass(frozen=True)
class Ruling:
    verdict: Verdict
    reason: str
    finding: Finding | None = None


class _UnanchoredError(Exception):
    """The message says why a claim has no place."""


class GivenClaims:
    """For one project."""

    def __init__(self, context: Context, budget: Budget, goal: str | None, must_prove: bool = False) -> None:
        """With `must_prove`, the user's model is asked for a test whatever a claim's severity."""
        self._context, self._must_prove = context, must_prove
        # The caller asked about each claim, so none is hidden for its confidence or its rule's record.
        self._job = Job((), budget, goal, show_all=True)
        self._budget = budget
        self._reports: list[Report] = []
        self.rulings: dict[int, Ruling] = {}

    async def check(self, claims: Mapping[int, tuple[Path, Claim]]) -> Report:
        """The claims that stand. `rulings` then has one for each claim, under the same number."""
        context, job, spent_before = self._context, self._job, self._budget.usage
        by_file: dict[Snapshot, list[Finding]] = defaultdict(list)
        for number, (path, claim) in claims.items():
            try:
                # Until the gate names a finding, its id is the claim's number.
                finding = replace(await self._finding(path, claim), id=str(number))
                by_file[finding.snapshot].append(finding)
            except _UnanchoredError as error:
                self.rulings[number] = Ruling("unanchored", str(error))
        gate = Gate(context, replace(job, targets=tuple(map(Target, by_file))), await context.change())
        standing = []
        for some in by_file.values():
            heard = [f for f in some if context.rulebook.configured(f) and gate.concerns(f)]
            self.rulings.update({int(f.id): Ruling("silenced", _SILENCED) for f in some if f not in heard})
            standing += await self._settled(heard)
        for finding in standing:
            (shown,) = gate.apply(Report((finding,))).findings
            self.rulings[int(finding.id)] = self._ruling(shown)
        own = Report(tuple(standing), usage=self._budget.usage - spent_before, files=len(by_file))
        return Report.merged([gate.apply(Report.merged([own, *self._reports])), context.problems()])

    async def _finding(self, path: Path, claim: Claim) -> Finding:
        one, spot = await self._place(path, claim)
        return finding_of(remark_of(claim, one, spot, self._context), one, self._context)

    async def _place(self, path: Path, claim: Claim) -> tuple[FileUnit, Anchor]:
        """The quote decides. The symbol and then the line choose among its places."""
        name = name_in(self._context.root, path)
        try:
            snapshot = self._context.head.snapshot(path)
        except UnreadableError as error:
            raise _UnanchoredError(f"{name} {error}") from None
        if withheld := await self._context.withheld([snapshot]):
            raise _UnanchoredError(withheld[snapshot])
        quote = self._context.head.masker([snapshot]).reveal(claim.quote)
        places = [
            (FileUnit(snapshot, unit), spot)
            for unit in snapshot.units
            if (spot := anchor(snapshot, unit, quote, claim.line))
        ]
        named = [(one, spot) for one, spot in places if f".{claim.symbol}." in f".{one.unit.symbol}."]
        places = named or places
        if not places:
            raise _UnanchoredError(
                f"the quote is not in {name}; copy a short piece of one function as it is now"
            )
        if len(places) > 1 and not claim.line:
            symbols = ", ".join(one.unit.symbol for one, _ in places)
            raise _UnanchoredError(f"the quote is in each of {symbols}; give `symbol` or `line`")
        return min(places, key=lambda p: abs(snapshot.lines.line_of(p[1].span.start) + 1 - (claim.line or 0)))

    async def _settled(self, claims: list[Finding]) -> list[Finding]:
        """Those that stand."""
        context, standing = self._context, []
        judge = Judge(Desk(context, self._job, await context.change()), insists=self._must_prove)
        for judgement in await asyncio.gather(*map(judge.settle, claims)):
            finding = judgement.finding
            self._reports.append(
                Report(failures=judgement.failures, hidden={"refuted": judgement.is_refuted})
            )
            if judgement.is_refuted:
                hide = context.head.masker([finding.snapshot]).for_report
                self.rulings[int(finding.id)] = Ruling("refuted", _reason(finding.masked(hide)))
            else:
                standing.append(finding)
        is_judged = context.model and context.settings.second_opinion
        if not is_judged and any(finding.grounding == "reproduced" for finding in standing):
            self._reports.append(Report(notes=(_JUDGE_INTENT,)))
        return standing

    def _ruling(self, finding: Finding) -> Ruling:
        if any(item.kind not in ("model", KIND) for item in finding.evidence):
            unrun = ""
        elif finding.witness or finding.test:
            unrun = "its witness could not be run" if self._context.settings.run else _NOT_ALLOWED
        else:
            unrun = "it has no witness or test to run"
        verdict: Verdict = "reproduced" if finding.grounding == "reproduced" else "unverified"
        return Ruling(verdict, "; ".join(filter(None, [unrun, _reason(finding)])), finding)


def _reason(finding: Finding) -> str:
    said = (item for item in finding.evidence if item.kind != "model")
    return "; ".join(f"second opinion: {item.text}" if item.kind == KIND else item.text for item in said)
