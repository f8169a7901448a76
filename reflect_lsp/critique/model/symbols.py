"""The look-ups that take a name: its definition, and its callers, subclasses and tests."""

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from reflect_lsp.critique.graph import Link, link_to, members, owner_of, unit_on
from reflect_lsp.critique.model.browsing import Browser
from reflect_lsp.critique.model.desk import Desk
from reflect_lsp.critique.model.installed import Installed
from reflect_lsp.critique.model.questions import Found, Question, fitting
from reflect_lsp.critique.model.readings import of_base, of_installed
from reflect_lsp.critique.neighbours import excerpt
from reflect_lsp.text.snapshot import FileUnit, Snapshot

_EACH_OF_MANY = 900
"""In characters."""
_MOST_FILES, _MOST_MEANT, _MOST_SITES = 200, 6, 12
_DECLARES = (
    r"^\s*(?:[\w@<>\[\]?,.*&]+\s+){{0,6}}[\"'$]?{name}[\"']?\s*(?::[^=]*)?(?::?=(?!=)|:)"
    r"|\b(?:def|fn|func|function|class|struct|enum|type|macro|define|scope|block|CREATE\s+\w+)\W+{name}\b"
)


@dataclass(frozen=True)
class Symbol:
    """Models write `Cart.total`, `total()`, `Cart::total`, `shop.cart.Cart.total` and `shop/cart.py:Cart.total`."""

    path: str
    parts: tuple[str, ...]

    @classmethod
    def parse(cls, target: str) -> "Symbol":
        path, _, symbol = re.sub(r"::|->|#", ".", target.strip("`")).rpartition(":")
        symbol = re.sub(r"^(?:\w+ +)+|\(.*", "", symbol.strip())
        return cls(path, tuple(re.findall(r"[\w$?!-]+", symbol)) or ("",))

    @property
    def name(self) -> str:
        return self.parts[-1]

    @property
    def word(self) -> re.Pattern[str]:
        return re.compile(rf"(?<!\w){re.escape(self.name)}(?!\w)")

    def among(self, snapshots: Iterable[Snapshot]) -> list[FileUnit]:
        """The units of that name. Those with the right owner count first, and then those with a body."""
        found = [FileUnit(s, unit) for s in snapshots for unit in s.units if unit.name == self.name]
        ending = f".{'.'.join(self.parts[-2:])}"
        found = [one for one in found if f".{one.unit.symbol}".endswith(ending)] or found
        return [one for one in found if not one.unit.trivial or one.unit.kind == "class"] or found


class SymbolFinder:
    def __init__(self, desk: Desk, browser: Browser, installed: Installed, room: int) -> None:
        self._desk, self._browser, self._installed, self._room = desk, browser, installed, room
        self._graph, self._head = desk.graph, desk.context.head

    async def definition(self, question: Question, near: Sequence[Snapshot]) -> Found:
        symbol = Symbol.parse(question.target)
        own = await self._meant(symbol, near)
        # The project may have a namesake of what the code under review takes from a package.
        packaged = await self._in_packages(symbol, near, by_name=not own)
        deleted = [] if own else await self._deleted(symbol)
        room = self._room // max(len(own) + len(packaged) + len(deleted), 1)
        blocks = [self._whole(one, self._desk.name_of(one.snapshot.path), room) for one in own]
        others: dict[str, dict[str, str]] = {}
        for one in (*packaged, *deleted):
            assert one.snapshot.path is not None
            if one in packaged:
                block = (
                    f"Installed: {self._whole(one, self._installed.name_of(one.snapshot.path, near), room)}"
                )
            else:
                block = (
                    f"Deleted by the change: {self._whole(one, self._desk.name_of(one.snapshot.path), room)}"
                )
            blocks.append(block)
            for kind, digests in (of_installed if one in packaged else of_base)(one.snapshot).items():
                others.setdefault(kind, {}).update(digests)
        if blocks:
            return Found(question, "\n\n".join(blocks), tuple(own), others)
        return await self._declared(question, symbol)

    async def users(self, question: Question, near: Sequence[Snapshot]) -> Found:
        """What the index resolves, and then what only the text shows."""
        symbol, is_test = Symbol.parse(question.target), self._graph.is_test
        focus: dict[FileUnit, list[int]] = {}
        meant = (await self._meant(symbol, near))[:3]
        for one in meant:
            for link in await self._links(question.kind, one):
                focus.setdefault(link.to, []).append(link.row)
        excerpts = {one: excerpt(one, rows, _EACH_OF_MANY) for one, rows in focus.items()}
        blocks = fitting(
            (
                "\n".join([self._desk.title_of(one), *self._browser.listing(one.snapshot, rows)])
                for one, rows in excerpts.items()
            ),
            self._room // 2,
        )
        shown = list(focus)[: len(blocks)]
        seen = {(one.snapshot, row) for one in shown for row in excerpts[one]}
        seen |= {(one.snapshot, link_to(one).row) for one in meant}
        rest: dict[Snapshot, Sequence[int]] = {}
        for snapshot, rows in (await self._browser.matches(symbol.name, symbol.word, question.path)).items():
            unseen = [row for row in rows if (snapshot, row) not in seen]
            # Most lines that name a class do not extend it.
            is_wanted = {"tests": is_test(snapshot), "subclasses": not blocks}.get(question.kind, True)
            if unseen and is_wanted:
                rest[snapshot] = unseen
        by_text = self._browser.shown(question, rest)
        if rest or not blocks:
            heading = "Other lines with that word" if blocks else "No use could be resolved"
            blocks.append(f"{heading}. This is a text search, so it may show namesakes:\n{by_text.text}")
        return Found(question, "\n\n".join(blocks), (*shown, *by_text.units))

    async def _meant(self, symbol: Symbol, near: Sequence[Snapshot]) -> list[FileUnit]:
        """The likeliest first."""
        sources = self._desk.sources
        paths = await sources.containing(symbol.name) if symbol.name else []
        if symbol.path and (named := await sources.named(symbol.path)):
            paths = [path for path in paths if path in named]
        elif "/" in symbol.path:
            return []
        texts, found = await sources.texts(), list[Snapshot]()
        for path in paths:
            grammar = self._head.grammar_of(path)
            if grammar and grammar.defines(symbol.name).search(texts[path]) and len(found) < _MOST_FILES:
                found += filter(None, [self._head.find(path)])
        words = {*symbol.parts, *re.findall(r"\w+", symbol.path)}

        def remoteness(one: FileUnit) -> tuple[bool, bool, bool]:
            path = one.snapshot.path
            return (
                not path or path.stem not in words,
                self._graph.is_test(one.snapshot),
                one.snapshot not in near,
            )

        return sorted(symbol.among(found), key=remoteness)[:_MOST_MEANT]

    async def _in_packages(self, symbol: Symbol, near: Sequence[Snapshot], by_name: bool) -> list[FileUnit]:
        if symbol.path and await self._desk.sources.named(symbol.path):
            return []
        if symbol.path and (file := self._installed.read(symbol.path, near)):
            return symbol.among([file])
        for snapshot in filter(self._graph.has_index, near):
            sites = [(snapshot, span) for span in snapshot.syntax.sites_of(symbol.name)[:_MOST_SITES]]
            for path, row in itertools.chain(*await self._graph.places(sites)):
                if file := self._installed.at(path, near):
                    return symbol.among([file])[:1] or [unit_on(file, row)]
        parts = [*re.findall(r"[\w@-]+", symbol.path), *symbol.parts]
        files = self._installed.defining(parts, near) if by_name else ()
        return symbol.among(file for file in files if file.grammar.defines(symbol.name).search(file.data))[:2]

    async def _deleted(self, symbol: Symbol) -> list[FileUnit]:
        paths = list(self._desk.change.moves)
        paths = await self._desk.sources.named(symbol.path, paths) if "." in symbol.path else paths
        olds = [await self._desk.old_version(path) for path in paths]
        word = symbol.name.encode(errors="replace")
        return symbol.among(old for old in olds if old and word in old.data)[:3]

    async def _declared(self, question: Question, symbol: Symbol) -> Found:
        """A constant, a field, or whatever a language with no outline defines."""
        pattern = re.compile(_DECLARES.format(name=re.escape(symbol.name)))
        named = await self._desk.sources.named(symbol.path) if symbol.path else []
        matches = await self._browser.matches(symbol.name, pattern) if symbol.name else {}
        whole = {
            snapshot: sorted({r for row in rows for r in _statement_rows(snapshot, row)})
            for snapshot, rows in matches.items()
            if not named or snapshot.path in named
        }
        if not whole:
            return Found(question, "No definition of that name was found. `search` finds any text.")
        found = self._browser.shown(question, dict(whole))
        return replace(found, text=f"These lines look like its definition:\n{found.text}")

    def _whole(self, one: FileUnit, name: str, room: int) -> str:
        snapshot, span = one.snapshot, one.unit.span
        rows = snapshot.lines.covered(span)
        lines = fitting(self._browser.listing(snapshot, rows), room)
        if len(lines) < len(rows):
            lines.append(f"Cut here. The rest is at {name}:{rows[len(lines)] + 1}-{rows[-1] + 1}")
        return "\n".join([f"{one.unit.symbol} in {name}", *lines])

    async def _implementations(self, interface: FileUnit) -> list[FileUnit]:
        """The methods named like one with no body. In Go and TypeScript a type need not say what it implements."""
        symbol = interface.unit.symbol
        own = (
            unit
            for unit in interface.snapshot.units
            if symbol in (unit.symbol, unit.symbol.rpartition(".")[0])
        )
        promised = next((unit.name for unit in own if unit.kind == "function" and unit.trivial), None)
        found = await self._meant(Symbol.parse(promised), [interface.snapshot]) if promised else []
        return [one for one in found if "." in one.unit.symbol and not one.unit.trivial]

    async def _links(self, kind: str, one: FileUnit) -> list[Link]:
        graph, owner = self._graph, owner_of(one)
        if kind == "subclasses":
            children = await graph.subclasses(owner) if owner else []
            found = [x for child in children for x in members(child, [one.unit.name]) or [child]]
            return [link_to(x) for x in found or await self._implementations(one)]
        named = owner if owner and one.unit.name == one.snapshot.grammar.constructor else one
        links = await graph.users(named.unit.name, [named, one], in_tests=kind == "tests")
        return [link for link in links if kind != "tests" or graph.is_test(link.to.snapshot)]


def _statement_rows(snapshot: Snapshot, row: int) -> range:
    return snapshot.lines.covered(snapshot.head_at(snapshot.stripped(snapshot.lines.span(row))))[:40]
