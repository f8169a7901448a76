"""The conversation about one claim: the model may look things up, write a test, and see what came of it."""

import os
from collections.abc import Awaitable, Callable
from dataclasses import replace
from string import Template

from reflect_lsp.critique.graph import unit_on
from reflect_lsp.critique.model.conversation import Conversation
from reflect_lsp.critique.model.desk import Desk
from reflect_lsp.critique.model.dossier import claim_text, dossier_of, principle_of
from reflect_lsp.critique.model.lookups import Lookups
from reflect_lsp.critique.model.prompting import fenced, plain, prompt_text, sections
from reflect_lsp.critique.model.questions import fitting
from reflect_lsp.critique.model.readings import Readings, joined, of_base
from reflect_lsp.critique.model.roles import VERDICT, Citation, Verdict
from reflect_lsp.critique.runs import guide_for
from reflect_lsp.execution.attempts import Guide, ProofAttempt, ProofOutcome
from reflect_lsp.findings import Finding
from reflect_lsp.model.client import Prompt
from reflect_lsp.model.errors import ModelError
from reflect_lsp.store.memo import Reads
from reflect_lsp.text.anchoring import find_quote, unfenced

_TRIES = 3
_SHORTEST_QUOTE = 4
# In characters.
_NEIGHBOUR, _FIXTURES = 5000, 12_000
_AFTER = {
    ProofOutcome.REPRODUCED: "The claim is reproduced. Give your final verdict, with no test: is this unintended?",
    ProofOutcome.CANNOT_RUN: "Another test will hardly help, unless it does without that.",
}
_TRY_AGAIN = "Give a better test, or your final verdict with no test. Tries left: {}."
_NO_TRIES = "There are no more tries. Give your final verdict, with no test."


class Prover:
    """`tried` is the latest run, also after an error. `reads` is what the verdict rests on."""

    def __init__(
        self,
        desk: Desk,
        readings: Readings,
        claim: Finding,
        tried: ProofAttempt,
        attempt: Callable[[Desk, Finding], Awaitable[ProofAttempt]],
    ) -> None:
        self.tried = tried
        self.reads: Reads = {}
        self.obstacle = ""
        self._desk, self._readings, self._claim, self._attempt = desk, readings, claim, attempt
        self._lookups = Lookups(desk)

    async def converse(self) -> tuple[bool, str]:
        """Whether the claim is refuted, and the words for the verdict. Raises ModelError."""
        desk, claim, settings = self._desk, self._claim, self._desk.context.settings
        dossier, guide = await dossier_of(desk, claim), await self._guide()
        system = Template(prompt_text(__package__, "verdict")).substitute(
            lookups=prompt_text(__package__, "lookups"),
            proving=f"\n{prompt_text(__package__, 'proving')}\n" if guide else "",
        )
        earlier = self.tried.finding
        user = sections(
            fenced("Goal", desk.job.goal or ""),
            "Running is permitted." if settings.run else "",
            await self._how_tests_are_written(guide) if guide else "",
            fenced("The team's principle", principle_of(desk, claim)),
            dossier.text,
            fenced(f"Claim about line {claim.line} of {desk.name_of(claim.path)}", claim_text(claim)),
            fenced("Its test", earlier.test.source if earlier.test else earlier.witness or "")
            * bool(self._result()),
            self._result(),
        )
        masker = desk.masker(*dossier.files)
        prompt, model = Prompt(system, masker.hide(user)), settings.second_opinion_model
        talk = Conversation(self._lookups, VERDICT, prompt, masker, [claim.snapshot], desk.rounds, model)
        verdict = await talk.reply()
        for left in reversed(range(_TRIES)) if guide else ():
            test = verdict.test and desk.from_root(verdict.test)
            if (
                test is None
                or test == self.tried.finding.test
                or self.tried.outcome == ProofOutcome.REPRODUCED
            ):
                break
            self.tried = await self._attempt(desk, replace(claim, test=test))
            advice = (_TRY_AGAIN.format(left) if left else _NO_TRIES) * (
                self.tried.outcome != ProofOutcome.REPRODUCED
            )
            verdict = await talk.reply(sections(self._result(), _AFTER.get(self.tried.outcome, ""), advice))
        if guide and self.tried.finding.test is None:
            self.obstacle = "the model gave no test"
        units = [*dossier.units, *(one for answer in talk.found for one in answer.units)]
        self.reads = joined([self._readings.of_units(units), *(answer.others for answer in talk.found)])
        return await self._concluded(verdict)

    async def _guide(self) -> Guide | None:
        if not self._desk.context.settings.run or self.tried.outcome == ProofOutcome.REPRODUCED:
            return None
        guide = await guide_for(self._desk.context, self._claim)
        if isinstance(guide, Guide):
            return guide
        self.obstacle = guide.reason
        return None

    async def _how_tests_are_written(self, guide: Guide) -> str:
        desk = self._desk
        path = os.path.relpath(desk.context.root / guide.path, desk.sources.folder).replace(os.sep, "/")
        blocks, room = [fenced(f"A new test at {plain(path)} would be run with", guide.command)], _FIXTURES
        files = [guide.neighbour, *guide.fixtures] if desk.context.settings.send_other_files else []
        for file in dict.fromkeys(filter(None, files)):
            if (snapshot := await desk.sources.find(file)) and room > 0:
                lines, name = self._lookups.browser.masked_lines(snapshot), desk.name_of(file)
                kept = fitting(lines, _NEIGHBOUR if file == guide.neighbour else min(room, _FIXTURES // 2))
                title = f"{'A neighbouring test' if file == guide.neighbour else 'Fixtures'} in {name}"
                cut = (
                    f" (cut; `read` {name}:{len(kept) + 1}- for the rest)" if any(lines[len(kept) :]) else ""
                )
                blocks.append(fenced(f"{title}{cut}", "\n".join(kept).strip()))
                room -= 0 if file == guide.neighbour else len(blocks[-1])
        return sections(*blocks)

    def _result(self) -> str:
        return fenced("What came of running the test", self.tried.feedback)

    async def _concluded(self, verdict: Verdict) -> tuple[bool, str]:
        if verdict.upheld is None and not verdict.test:
            raise ModelError("the model only asked for look-ups, and never gave its verdict")
        reason = plain(verdict.reason)[:500]
        if verdict.upheld is not False:
            return False, f"upheld: {reason}"
        grounds = await self._grounds(verdict.because) if verdict.because else None
        if grounds is None and self.tried.outcome != ProofOutcome.REFUTED:
            return False, f"doubted, but not refuted: {reason}"
        self.reads = joined([self.reads, grounds or {}])
        return True, f"refuted: {reason}"

    async def _grounds(self, citation: Citation) -> Reads | None:
        """What a refutation rests on. None unless it really quotes the code, a commit message or the goal."""
        desk, own, quote = self._desk, self._claim.snapshot, citation.quote or ""
        if len("".join(unfenced(quote).split())) < _SHORTEST_QUOTE:
            return None
        if not citation.path:
            return self._readings.of_intent(unfenced(quote))
        is_own = f"/{desk.name_of(own.path)}".endswith(f"/{citation.path}")
        paths = [] if is_own else await desk.sources.named(citation.path.partition(":")[0])
        for now in [own] if is_own else filter(None, map(desk.context.head.find, paths[:3])):
            for file in filter(None, (now, await desk.old_version(now.path) if now.path else None)):
                if places := find_quote(file, (file.span,), desk.masker(file).reveal(quote)):
                    one = unit_on(file, file.lines.line_of(places[0].start))
                    return self._readings.of_units([one]) if file is now else of_base(file)
        return None
