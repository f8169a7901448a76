"""Answers the model's questions, round by round. A bad question gets a short answer, and fails nothing."""

import itertools
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Generic, TypeVar

from reflect_lsp.critique.graph import DottedName, link_to, statement_rows, unit_on
from reflect_lsp.critique.model.prompts import Line, fenced, fitting, plain, sections
from reflect_lsp.critique.model.replies import LOOKUP_KINDS, MOST_LOOKUPS, Critique, Question, Verdict
from reflect_lsp.critique.model.scope import Input, ModelScope
from reflect_lsp.critique.neighbours import excerpt
from reflect_lsp.model.budget import estimate_tokens
from reflect_lsp.model.conversation import Answer, Prompt, Role, Turn
from reflect_lsp.model.errors import TooLongError
from reflect_lsp.processes import ToolError
from reflect_lsp.repo.file_kinds import holds_credentials, why_never_read
from reflect_lsp.settings import known_for
from reflect_lsp.settings.places import has_marks, holds_home
from reflect_lsp.text import FileUnit, Masker, Snapshot, listed, shortened

R = TypeVar("R", bound=Critique | Verdict)
Matches = Mapping[Snapshot, Sequence[int]]
"""Matches are rows, by their file."""

_NO_SUCH_FILE = "No such file can be read: it does not exist, is no text, or is withheld. `list` finds paths."
_NOT_SEARCHED = (
    "Nothing was searched: that path matches no file, or only lock files, packages or withheld files."
)
_AGAIN = "Reply again, in full. Rounds of look-ups left: {}."
_LAST = "There are no more look-ups. Give your final reply now, in full."
_NO_ROOM = "There was no room for this answer in this round. Ask again if you still need it."
_CUT = 'Cut: these lines match too. `read` them, or narrow the search with a "path".'
_PLACE = re.compile(r"(?s)(.*?)(?:(?::|#L)(\d{1,9})(?:\s*[-–:]\s*L?(\d{0,9}))?)?")
_DECLARES = (
    r"^\s*(?:[\w@<>\[\]?,.*&]+\s+){{0,6}}[\"'$]?{name}[\"']?\s*(?::[^=]*)?(?::?=(?!=)|:)"
    r"|\b(?:def|fn|func|function|class|struct|enum|type|macro|define|scope|block|CREATE\s+\w+)\W+{name}\b"
)
# These count characters.
_LONGEST_ROUND, _LONGEST_ANSWER, _LONGEST_NAME, _LONGEST_SCRIPT = 60_000, 20_000, 300, 4000
_LONGEST_READ_LINE, _LONGEST_MATCH, _EACH_USER = 2000, 240, 900

_AROUND_ONE_LINE, _LONGEST_STATEMENT = 20, 40
_MOST_MATCHES, _FEWEST_IN_A_FILE = 120, 6
_MOST_WITH_CONTEXT = 12
"""With more matches than this, each is shown without the lines around it."""
_MOST_PACKAGE_FILES, _MOST_SITES = 4000, 12


@dataclass(frozen=True)
class Found:
    text: str
    """It is masked."""
    units: Sequence[FileUnit] = ()
    """It quotes these units of the head."""
    inputs: Sequence[Input] = ()
    """It rests on these inputs too."""


class Lookups:
    """The project is read through the scope, which holds nothing that is withheld.

    `near` are the files under review. Their languages' installed packages are all that is read outside the project.
    """

    def __init__(self, scope: ModelScope, near: Sequence[Snapshot]) -> None:
        self.scope, self._near, self._room = scope, near, min(_LONGEST_ANSWER, scope.room // 3)

    async def answer(self, question: Question) -> Found:
        """Answers one look-up. Raises DeadlineError."""
        kind, target = question.kind, question.target
        if not self.scope.settings.send_other_files:
            return Found("Look-ups are switched off.")
        if kind not in LOOKUP_KINDS or not target:
            return Found(f"Give a `target`, and one of these as `kind`: {', '.join(LOOKUP_KINDS)}.")
        if max(len(target), len(question.path)) > (_LONGEST_SCRIPT if kind == "run" else _LONGEST_NAME):
            return Found("That is too long.")
        answers = {"read": self._read, "old": self._read, "list": self._list, "search": self._search}
        answers |= {"definition": self._definition, "run": self._run}
        try:
            return await answers.get(kind, self._users)(question)
        except (OSError, ValueError, ToolError):
            return Found("That could not be looked up.")

    async def _run(self, question: Question) -> Found:
        file = next(filter(self.scope.has_index, self._near), None)
        if file and (output := await self.scope.script_output(file, question.target)) is not None:
            return Found(output, inputs=[("run", json.dumps([str(file.path), question.target]))])
        may_run = self.scope.settings.run
        why = "cannot be run for these files" if may_run else "are not permitted in this review"
        return Found(f"Scripts {why}. Judge by reading.")

    async def _read(self, question: Question) -> Found:
        place = _PLACE.fullmatch(question.target.strip("`"))
        assert place is not None
        is_old, name, snapshot = question.kind == "old", place[1], None
        gone = await self.scope.sendable(self.scope.change.gone if is_old else ())
        paths = await self.scope.named(name, [*await self.scope.paths(), *gone])
        if len(paths) > 1:
            return self._listed("Several files have that name:", paths)
        if paths:
            snapshot = await self.scope.old_version(paths[0]) if is_old else self.scope.head.find(paths[0])
        elif not is_old:
            snapshot = self._installed_named(name)
        if snapshot is None:
            return Found(_NO_SUCH_FILE)
        count = snapshot.lines.covered(snapshot.span)[-1] + 1
        first, last = int(place[2] or 1), int(place[3] or count)
        if place[2] and place[3] is None:
            first, last = first - _AROUND_ONE_LINE, first + _AROUND_ONE_LINE
        wanted = range(max(first, 1) - 1, min(last, count))
        lines = fitting(self._listing(snapshot, wanted), self._room)
        rows = wanted[: len(lines)]
        if len(rows) < len(wanted):
            lines.append(f"Cut here. For the rest, ask for {name}:{rows.stop + 1}-{wanted.stop}")
        elif len(rows) < count:
            lines.append(f"The file has {count} lines.")
        if is_old or not paths:
            return Found("\n".join(lines), inputs=[("base" if is_old else "installed", str(snapshot.path))])
        return Found("\n".join(lines), list(dict.fromkeys(unit_on(snapshot, row) for row in rows)))

    def _listing(self, snapshot: Snapshot, rows: Iterable[int], width: int = _LONGEST_READ_LINE) -> list[str]:
        lines = self.scope.masked_lines(snapshot)
        return [str(Line("", row, shortened(lines[row], width))) for row in rows]

    async def _list(self, question: Question) -> Found:
        matches, folder = self.scope.matcher(question.target.strip("`")), self.scope.folder
        readable = set(await self.scope.paths())
        is_a_project = has_marks(folder) and not holds_home(folder)

        def is_listed(path: Path) -> bool:
            """That an image or a lock file exists is worth knowing, although it cannot be read."""
            return matches(path) and (path in readable or (is_a_project and bool(why_never_read(path))))

        paths = await self.scope.sendable(await self.scope.head.paths(folder, is_listed))
        return self._listed(f"Paths that match: {len(paths)}", paths)

    def _listed(self, heading: str, paths: Sequence[Path]) -> Found:
        names = fitting(map(self.scope.name_of, paths), self._room // 2)
        if left := len(paths) - len(names):
            names.append(f"Cut here, with {left} more. Give a narrower glob.")
        return Found("\n".join([heading, *names]))

    async def _search(self, question: Question) -> Found:
        text, glob = question.search_text, question.path
        if glob and not any(map(self.scope.matcher(glob), await self.scope.paths())):
            return Found(_NOT_SEARCHED)
        return self._shown(await self._matches(text, "", glob), glob)

    async def _matches(self, text: str, pattern: str, glob: str = "") -> Matches:
        """Finds the lines with a text that match a pattern. Only masked text counts, so no guess at a secret shows."""
        found, search = {}, re.compile(pattern).search
        paths = filter(self.scope.matcher(glob), await self.scope.containing(text))
        for snapshot in filter(None, map(self.scope.head.find, paths)):
            lines = enumerate(self.scope.masked_lines(snapshot))
            if rows := [row for row, line in lines if text in line and search(line)]:
                found[snapshot] = rows
        return found

    def _shown(self, matches: Matches, glob: str) -> Found:
        """Code comes before tests. Of a generated file, and of what does not fit, only the places are given."""
        settings = self.scope.settings
        if not matches:
            some = f"the files of these languages: {', '.join(settings.languages)}"
            searched = some if "languages" in settings.origins else "any text file"
            return Found(f"None found in {searched}{f' that matches {glob}' if glob else ''}.")
        around = int(sum(map(len, matches.values())) <= _MOST_WITH_CONTEXT)
        each, room = max(_MOST_MATCHES // len(matches), _FEWEST_IN_A_FILE), self._room // 2
        blocks, units, left = list[str](), list[FileUnit](), list[str]()
        for snapshot in sorted(matches, key=self.scope.is_test):
            rows, name = matches[snapshot], self.scope.name_of(snapshot.path)
            is_shown = room > 0 and not (snapshot.path and self.scope.head.why_skipped(snapshot.path))
            near = {other for row in rows[:each] for other in range(row - around, row + around + 1)}
            wanted = sorted(near.intersection(range(len(snapshot.lines)))) if is_shown else []
            if lines := fitting(self._listing(snapshot, wanted, _LONGEST_MATCH), room):
                blocks.append("\n".join([name, *lines]))
                room -= len(blocks[-1])
            seen = set(wanted[: len(lines)])
            units += (unit_on(snapshot, row) for row in rows if row in seen)
            if rest := [str(row + 1) for row in rows if row not in seen]:
                left.append(f"{name}: {listed(rest, 8)}")
        if named := fitting(left, self._room // 4):
            more = f"\nAnd {len(left) - len(named)} more files." if len(left) > len(named) else ""
            blocks.append("\n".join([_CUT, *named]) + more)
        return Found("\n\n".join(blocks), list(dict.fromkeys(units)))

    async def _definition(self, question: Question) -> Found:
        symbol = DottedName.parse(question.target)
        own = await self.scope.definitions(symbol, self._near)
        # The project may have a namesake of what the code under review takes from a package.
        installed = await self._in_packages(symbol, by_name=not own)
        deleted = [] if own else await self._in_base(symbol)
        if not (own or installed or deleted):
            return await self._declared(symbol)
        blocks, room = [], self._room // len(own + installed + deleted)
        for label, units in (("", own), ("Installed: ", installed), ("Deleted by the change: ", deleted)):
            for one in units:
                path, rows = one.snapshot.path, one.snapshot.lines.covered(one.unit.span)
                name = self._installed_name(path) if path and units is installed else self.scope.name_of(path)
                lines = fitting(self._listing(one.snapshot, rows), room)
                if len(lines) < len(rows):
                    lines.append(f"Cut here. The rest is at {name}:{rows[len(lines)] + 1}-{rows[-1] + 1}")
                blocks.append("\n".join([f"{label}{one.unit.symbol} in {name}", *lines]))
        inputs: list[Input] = [("installed", str(one.snapshot.path)) for one in installed]
        inputs += (("base", str(one.snapshot.path)) for one in deleted)
        return Found("\n\n".join(blocks), own, inputs)

    async def _in_base(self, symbol: DottedName) -> list[FileUnit]:
        paths = list(self.scope.change.moves)
        paths = await self.scope.named(symbol.path, paths) if "." in symbol.path else paths
        olds = [await self.scope.old_version(path) for path in paths]
        return symbol.among(old for old in olds if old and symbol.name in old.text)[:3]

    async def _declared(self, symbol: DottedName) -> Found:
        """Finds a constant, a field, or whatever a language with no outline defines."""
        named = await self.scope.named(symbol.path) if symbol.path else []
        matches = await self._matches(symbol.name, _DECLARES.format(name=re.escape(symbol.name)))
        whole = {}
        for file in (file for file in matches if not named or file.path in named):
            statements = (statement_rows(file, row)[:_LONGEST_STATEMENT] for row in matches[file])
            whole[file] = sorted(set().union(*statements))
        if not whole:
            return Found("No definition of that name was found. `search` finds any text.")
        found = self._shown(whole, "")
        return replace(found, text=f"These lines look like its definition:\n{found.text}")

    async def _users(self, question: Question) -> Found:
        """Gives what the index resolves, and then what only the text shows."""
        kind, symbol, focus = question.kind, DottedName.parse(question.target), dict[FileUnit, list[int]]()
        meant = (await self.scope.definitions(symbol, self._near))[:3]
        for one in meant:
            for link in await self.scope.links(kind, one):
                focus.setdefault(link.to, []).append(link.row)
        excerpts = {one: excerpt(one, rows, _EACH_USER) for one, rows in focus.items()}
        listings = ([self.scope.title_of(one), *self._listing(one.snapshot, excerpts[one])] for one in focus)
        blocks = fitting(map("\n".join, listings), self._room // 2)
        shown, rest = list(focus)[: len(blocks)], {}
        seen = {(one.snapshot, row) for one in shown for row in excerpts[one]}
        seen |= {(one.snapshot, link_to(one).row) for one in meant}
        word = rf"(?<!\w){re.escape(symbol.name)}(?!\w)"
        for file, rows in (await self._matches(symbol.name, word, question.path)).items():
            # Most lines that name a class do not extend it.
            is_wanted = self.scope.is_test(file) if kind == "tests" else kind == "callers" or not blocks
            if is_wanted and (unseen := [row for row in rows if (file, row) not in seen]):
                rest[file] = unseen
        by_text = self._shown(rest, question.path)
        if rest or not blocks:
            heading = "Other lines with that word" if blocks else "No use could be resolved"
            blocks.append(f"{heading}. This is a text search, so it may show namesakes:\n{by_text.text}")
        return Found("\n\n".join(blocks), [*shown, *by_text.units])

    async def _in_packages(self, symbol: DottedName, by_name: bool) -> list[FileUnit]:
        if symbol.path and await self.scope.named(symbol.path):
            return []
        if symbol.path and (file := self._installed_named(symbol.path)):
            return symbol.among([file])
        for snapshot in filter(self.scope.has_index, self._near):
            sites = [(snapshot, span) for span in snapshot.syntax.sites_of(symbol.name)[:_MOST_SITES]]
            for path, row in itertools.chain(*await self.scope.places(sites)):
                if file := self._installed(path):
                    return symbol.among([file])[:1] or [unit_on(file, row)]
        return symbol.among(self._installed_defining(symbol))[:2] if by_name else []

    @cached_property
    def _libraries(self) -> dict[Path, str]:
        """Lists the folders of installed packages, each with its language."""
        context, found = self.scope.context, dict[Path, str]()
        for file in self._near:
            folders = context.toolchain_of(file).libraries(file)
            found |= dict.fromkeys(folders, context.language_of(file).family)
        return found

    def _installed(self, path: Path) -> Snapshot | None:
        """Reads a file of an installed package. Links are followed first, so that none leads out."""
        real, head = Path(os.path.realpath(path)), self.scope.head
        languages = [language for folder, language in self._libraries.items() if real.is_relative_to(folder)]
        if known_for(real).name not in languages or holds_credentials(real):
            return None
        return None if head.excludes(real) or head.excludes(path) else head.find(real)

    def _installed_name(self, path: Path) -> str:
        return path.relative_to(next(filter(path.is_relative_to, self._libraries)).parent).as_posix()

    def _installed_named(self, name: str) -> Snapshot | None:
        """The name counts from a folder of packages, with or without that folder's own name."""
        places = (top / name for folder in self._libraries for top in (folder, folder.parent))
        return next(filter(None, map(self._installed, filter(os.path.isfile, places))), None)

    def _installed_defining(self, symbol: DottedName) -> Iterator[Snapshot]:
        """Yields the files that may define a dotted name, in the package that its first parts name."""
        parts, word = [*re.findall(r"[\w@-]+", symbol.path), *symbol.parts], symbol.name.encode()
        for folder in self._libraries:
            packages = (folder.joinpath(*parts[:count]) for count in range(len(parts) - 1, 0, -1))
            listings = ([*p.parent.glob(f"{p.name}.*"), *sorted(p.rglob("*.*"))] for p in packages)
            for path in next(filter(None, listings), [])[:_MOST_PACKAGE_FILES]:
                file = self._installed(path) if word in (self.scope.head.read(path) or b"") else None
                if file and file.grammar.defines(symbol.name).search(file.data):
                    yield file


@dataclass
class Conversation(Generic[R]):
    """Each request repeats the last one and adds to it, so that a provider's cache serves the rounds."""

    lookups: Lookups
    role: Role[R]
    prompt: Prompt
    masker: Masker
    rounds: int
    model: str | None = None
    found: dict[Question, Found] = field(default_factory=dict)
    replies: list[R] = field(default_factory=list)
    _answer: Answer[R] | None = None

    @property
    def units_read(self) -> list[FileUnit]:
        return [one for answer in self.found.values() for one in answer.units]

    @property
    def other_inputs(self) -> set[Input]:
        return {one for answer in self.found.values() for one in answer.inputs}

    async def reply(self, message: str = "") -> R:
        """Gets the reply to the prompt, or later to a message. It has look-ups only if no round was left.

        Raises ModelError.
        """
        reply, budget = await self._send(message), self.lookups.scope.job.budget
        while reply.lookups and self.rounds and budget:
            text, found = await self._look_up(reply.lookups)
            # This round and a larger one must be paid for. A final reply is worth more than another round.
            can_go_on = budget.tokens_left > 3 * estimate_tokens(self.prompt.text() + text)
            self.rounds = self.rounds - 1 if can_go_on else 0
            try:
                reply = await self._send(sections(text, _AGAIN.format(self.rounds) if self.rounds else _LAST))
                self.found |= found
            except TooLongError:
                self.rounds = 0
                reply = await self._send(f"The answers do not fit your context. {_LAST}")
        return reply

    async def _send(self, message: str) -> R:
        scope, prompt = self.lookups.scope, self.prompt
        assert scope.context.model is not None and scope.job.budget is not None
        if self._answer:
            turn = Turn(self._answer.message, self.masker.hide(message), self._answer.prompt_tokens)
            prompt = replace(prompt, turns=(*prompt.turns, turn))
        elif not self.rounds:
            prompt = replace(prompt, user=sections(prompt.user, _LAST))
        self._answer = await scope.context.model.converse(self.role, prompt, scope.job.budget, self.model)
        self.prompt = prompt
        self.replies.append(self._answer.value)
        return self._answer.value

    async def _look_up(self, questions: Sequence[Question]) -> tuple[str, dict[Question, Found]]:
        found: dict[Question, Found] = {}
        blocks, room = [], min(_LONGEST_ROUND, self.lookups.scope.room)
        for question in list(dict.fromkeys(questions))[: 4 * MOST_LOOKUPS]:
            if len(found) < MOST_LOOKUPS and room > 0:
                found[question] = await self.lookups.answer(question)
                room -= len(found[question].text)
            title = f"Look-up: {plain(question.kind)[:20]}"
            title += "" if question.kind == "run" else f" {plain(question.target)[:200]}"
            title += f" in {plain(question.path)[:200]}" if question.path else ""
            blocks.append(fenced(title, found.get(question, Found(_NO_ROOM)).text))
        return sections(*blocks), found
