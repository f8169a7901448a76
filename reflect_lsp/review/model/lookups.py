"""Answers to what the model asks about the project. A bad question gets a short answer, and fails nothing."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from reflect_lsp.jobs import Job
from reflect_lsp.repo.change import Change
from reflect_lsp.review.context import Context
from reflect_lsp.review.graph import CodeGraph, Link, link_to, members, owner_of
from reflect_lsp.review.model.listing import listing
from reflect_lsp.review.model.prompting import fenced, plain
from reflect_lsp.review.neighbours import excerpt
from reflect_lsp.review.runs import within_deadline
from reflect_lsp.store.cache import digest
from reflect_lsp.text.anchoring import unfenced
from reflect_lsp.text.snapshot import FileUnit, Snapshot

KINDS = ("definition", "callers", "subclasses", "tests", "search", "run")
ROUNDS = 2
IN_A_ROUND = 4

# In characters.
_ANSWER, _EACH_OF_MANY = 4000, 900
_LONGEST_NAME, _LONGEST_SCRIPT, _LONGEST_LINE = 200, 4000, 300
_MOST_MATCHES = 30
_MOST_FILES = 40


@dataclass(frozen=True)
class Question:
    kind: str
    target: str
    near: str
    """The file under review that it was asked about, from the project's root."""


@dataclass(frozen=True)
class Found:
    question: Question
    text: str
    """Masked."""
    units: tuple[FileUnit, ...] = ()

    @property
    def digest(self) -> str:
        """It stays the same while code only moves."""
        return digest(re.sub(r"(?m)^\d+\||(?<=:)\d+(?=\|)", "", self.text))

    @property
    def block(self) -> str:
        subject = "" if self.question.kind == "run" else f" {plain(self.question.target)[:80]}"
        return fenced(f"Look-up: {plain(self.question.kind)[:20]}{subject}", self.text)


class Lookups:
    """For one job. All is read through the graph, which holds nothing that is withheld."""

    def __init__(self, context: Context, job: Job, change: Change, graph: CodeGraph) -> None:
        self._context, self._job, self._change, self._graph = context, job, change, graph
        self._known: dict[Question, Found | None] = {}

    async def answer(self, question: Question, fallback: Snapshot) -> Found | None:
        """`fallback` stands in for the question's file when that is gone.

        None for a run that is not cached, when nothing may be spent. Raises DeadlineError.
        """
        if question not in self._known:
            near = self._context.head.find(self._context.root / question.near) if question.near else None
            is_usable = near and not await self._context.withheld([near])
            self._known[question] = await self._answer(question, near if near and is_usable else fallback)
        return self._known[question]

    async def _answer(self, question: Question, near: Snapshot) -> Found | None:
        kind, target = question.kind, question.target.strip()
        if not self._context.settings.send_other_files:
            return Found(question, "Look-ups are switched off.")
        if kind not in KINDS or not target:
            return Found(question, f"Give a target, and one of these kinds: {', '.join(KINDS)}.")
        if len(target) > (_LONGEST_SCRIPT if kind == "run" else _LONGEST_NAME):
            return Found(question, "That is too long.")
        if kind == "run":
            return await self._run(question, near)
        if kind == "search":
            return await self._search(question)
        meant = await self._meant(target, near)
        if not meant:
            return Found(
                question, "The project has no function or class of that name. `search` finds any text."
            )
        links = [link for one in meant[:3] for link in await self._links(kind, one)]
        return self._listed(question, links, _ANSWER // len(links) if kind == "definition" else _EACH_OF_MANY)

    async def _meant(self, target: str, near: Snapshot) -> list[FileUnit]:
        """Models write `Cart.total`, `total()`, `shop.cart.Cart.total` and `shop/cart.py:Cart.total`."""
        place, _, symbol = re.sub(r"^\w+ +|\(.*", "", target.strip("`")).rpartition(":")
        parts = symbol.strip().split(".")
        found = await self._graph.named(parts[-1]) if parts[-1].isidentifier() else []
        exact = [one for one in found if f".{symbol}".endswith(f".{one.unit.symbol}")]
        for owner in await self._graph.named(parts[-2]) if len(parts) > 1 and not exact else ():
            exact += [
                m for parent in await self._graph.superclasses(owner) for m in members(parent, parts[-1:])
            ][:1]
        words = set(re.findall(r"\w+", f"{place} {symbol}"))

        def remoteness(one: FileUnit) -> tuple[bool, bool]:
            return one.snapshot.path is None or one.snapshot.path.stem not in words, one.snapshot is not near

        return sorted(exact if len(parts) > 1 and exact else found, key=remoteness)

    async def _links(self, kind: str, one: FileUnit) -> list[Link]:
        graph, constructor = self._graph, one.snapshot.grammar.constructor
        owner = one if one.unit.kind == "class" else owner_of(one.unit.symbol, one.snapshot)
        if kind == "definition":
            return [link_to(one), *map(link_to, members(one, [constructor]))]
        if kind == "subclasses":
            children = await graph.subclasses(owner) if owner else []
            found = [x for child in children for x in members(child, [one.unit.name]) or [child]]
            if owner and not found:
                found = await graph.implementations(owner, None if one is owner else one.unit.name)
            return list(map(link_to, found))
        named = owner if owner and one.unit.name == constructor else one
        links = await graph.users(named.unit.name, [named, one], in_tests=kind == "tests")
        return [link for link in links if kind != "tests" or graph.is_test(link.to.snapshot)]

    def _listed(self, question: Question, links: Sequence[Link], each: int) -> Found:
        focus: dict[FileUnit, list[int]] = {}
        for link in links:
            focus.setdefault(link.to, []).append(link.row)
        blocks, shown, room = list[str](), list[FileUnit](), _ANSWER
        for one, rows in focus.items():
            code = listing(one.snapshot, excerpt(one, rows, each))
            if len(code) <= room or not shown:
                blocks.append(f"{one.unit.symbol} in {self._context.name_of(one.snapshot)}\n{code}")
                shown.append(one)
                room -= len(code)
        if left := [one.unit.symbol for one in focus if one not in shown]:
            blocks.append(f"And {len(left)} more: {', '.join(left[:10])}")
        masker = self._context.head.masker(dict.fromkeys(one.snapshot for one in shown))
        return Found(question, masker.hide("\n\n".join(blocks)) or "None found.", tuple(shown))

    async def _search(self, question: Question) -> Found:
        head, text = self._context.head, question.target.strip()
        lines, units = [], []
        for snapshot in filter(None, map(head.find, (await self._graph.containing(text))[:_MOST_FILES])):
            hide = head.masker([snapshot]).hide
            for row in range(len(snapshot.lines)):
                # Whether a guess matches a credential must not show either.
                if text in snapshot.lines.text(row) and text in (
                    line := hide(snapshot.lines.text(row)).strip()
                ):
                    lines.append(f"{self._context.name_of(snapshot)}:{row + 1}|{line[:_LONGEST_LINE]}")
                    units.append(FileUnit(snapshot, snapshot.unit_at(snapshot.lines.span(row).end)))
        kept = lines[:_MOST_MATCHES]
        while len("\n".join(kept)) > _ANSWER:
            kept.pop()
        more = [f"And {len(lines) - len(kept)} more."] if len(kept) < len(lines) else []
        return Found(
            question, "\n".join([*kept, *more]) or "None found.", tuple(dict.fromkeys(units[: len(kept)]))
        )

    async def _run(self, question: Question, near: Snapshot) -> Found | None:
        runner, budget = self._context.runner_of(near), self._job.budget
        if runner is None:
            return Found(question, "Running code is not permitted in this review. Judge by reading.")
        async with within_deadline(budget):
            shown = await runner.script(
                self._change, near, unfenced(question.target), may_run=budget is not None
            )
        return None if shown is None else Found(question, shown)
