"""The look-ups that need no grammar: reading, listing and searching."""

import re
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from reflect_lsp.critique.graph import unit_on
from reflect_lsp.critique.model.desk import Desk
from reflect_lsp.critique.model.installed import Installed
from reflect_lsp.critique.model.listing import Line, shortened
from reflect_lsp.critique.model.questions import Found, Question, fitting
from reflect_lsp.critique.model.readings import of_base, of_installed
from reflect_lsp.repo.file_kinds import why_never_read
from reflect_lsp.repo.walking import typed_matcher
from reflect_lsp.settings.places import has_marks, holds_home
from reflect_lsp.text.snapshot import FileUnit, Snapshot

NO_SUCH_FILE = "No such file can be read: it does not exist, is no text, or is withheld. `list` finds paths."
_NOT_SEARCHED = (
    "Nothing was searched: that path matches no file, or only lock files, packages or withheld files."
)

_PLACE = re.compile(r"(?s)(.*?)(?:(?::|#L)(\d{1,9})(?:\s*[-–:]\s*L?(\d{0,9}))?)?")
_LONGEST_READ_LINE, _LONGEST_MATCH = 2000, 240
_AROUND_ONE_LINE = 20
_MOST_MATCHES, _FEWEST_IN_A_FILE = 120, 6
_MOST_WITH_CONTEXT = 12
"""With more matches than this, each is shown without the lines around it."""


def glob_matcher(glob: str) -> Callable[[str], bool]:
    """Models mean a pattern as git or as a shell would, so either reading counts."""
    if found := re.fullmatch(r"(.*?)\{([^{}]*)\}([^{}]*)", glob):
        options = [glob_matcher(f"{found[1]}{option}{found[3]}") for option in found[2].split(",")[:20]]
        return lambda name: any(option(name) for option in options)
    as_git, as_shell = typed_matcher([re.sub(r"\*{3,}", "**", glob)]), glob.removeprefix("./")
    # git's reading backtracks on many stars, and the shell's does not.
    is_simple = glob.count("*") <= 8
    return lambda name: (
        glob in ("", ".")
        or name.startswith(f"{as_shell.rstrip('/')}/")
        or fnmatchcase(name, as_shell)
        or (is_simple and bool(as_git(name)))
    )


class Browser:
    """`room` is the size of one answer, in characters."""

    def __init__(self, desk: Desk, installed: Installed, room: int) -> None:
        self._desk, self._installed, self._room = desk, installed, room
        self._sources, self._head = desk.sources, desk.context.head
        self._masked: dict[Snapshot, list[str]] = {}

    def masked_lines(self, snapshot: Snapshot) -> list[str]:
        if snapshot not in self._masked:
            self._masked[snapshot] = re.split(r"\r\n|\r|\n", self._desk.masker(snapshot).hide(snapshot.text))
        return self._masked[snapshot]

    def listing(self, snapshot: Snapshot, rows: Iterable[int], width: int = _LONGEST_READ_LINE) -> list[str]:
        lines = self.masked_lines(snapshot)
        return [str(Line("", row, shortened(lines[row], width))) for row in rows]

    async def read(self, question: Question, near: Sequence[Snapshot]) -> Found:
        place = _PLACE.fullmatch(question.target.strip("`"))
        assert place is not None
        is_old, name = question.kind == "old", place[1]
        gone = await self._sources.sendable(self._desk.change.gone if is_old else ())
        paths = await self._sources.named(name, [*await self._sources.paths(), *gone])
        if len(paths) > 1:
            return Found(question, self._listed("Several files have that name:", paths))
        snapshot = None
        if paths:
            snapshot = await self._desk.old_version(paths[0]) if is_old else self._head.find(paths[0])
        elif not is_old:
            snapshot = self._installed.read(name, near)
        if snapshot is None:
            return Found(question, NO_SUCH_FILE)
        count = snapshot.lines.covered(snapshot.span)[-1] + 1
        first, last = int(place[2] or 1), int(place[3] or count)
        if place[2] and place[3] is None:
            first, last = first - _AROUND_ONE_LINE, first + _AROUND_ONE_LINE
        wanted = range(max(first, 1) - 1, min(last, count))
        lines = fitting(self.listing(snapshot, wanted), self._room)
        rows = wanted[: len(lines)]
        if len(rows) < len(wanted):
            lines.append(f"Cut here. For the rest, ask for {name}:{rows.stop + 1}-{wanted.stop}")
        elif len(rows) < count:
            lines.append(f"The file has {count} lines.")
        if is_old or not paths:
            return Found(question, "\n".join(lines), others=(of_base if is_old else of_installed)(snapshot))
        return Found(question, "\n".join(lines), tuple(dict.fromkeys(unit_on(snapshot, row) for row in rows)))

    async def list_paths(self, question: Question) -> Found:
        matches, name_of = glob_matcher(question.target.strip("`")), self._sources.name_of
        readable = await self._sources.paths()

        def is_listed(path: Path) -> bool:
            """That an image or a lock file exists is worth knowing, although it cannot be read."""
            return (path in readable or (is_a_project and bool(why_never_read(path)))) and matches(
                name_of(path)
            )

        is_a_project = has_marks(self._sources.folder) and not holds_home(self._sources.folder)
        paths = await self._sources.sendable(await self._head.tree.files(self._sources.folder, is_listed))
        return Found(question, self._listed(f"Paths that match: {len(paths)}", paths))

    def _listed(self, heading: str, paths: Sequence[Path]) -> str:
        names = fitting((self._desk.name_of(path) for path in paths), self._room // 2)
        more = [f"Cut here, with {len(paths) - len(names)} more. Give a narrower glob."]
        return "\n".join([heading, *names, *(more if len(names) < len(paths) else ())])

    async def search(self, question: Question) -> Found:
        """A text of several lines is known by its longest."""
        text = max(map(str.strip, question.target.splitlines()), key=len)
        wanted = glob_matcher(question.path)
        if question.path and not any(
            wanted(self._sources.name_of(path)) for path in await self._sources.paths()
        ):
            return Found(question, _NOT_SEARCHED)
        matches = await self.matches(text, re.compile(re.escape(text)), question.path)
        return self.shown(question, matches)

    async def matches(
        self, text: str, pattern: re.Pattern[str], glob: str = ""
    ) -> dict[Snapshot, Sequence[int]]:
        """The lines that hold a text and match a pattern. Only masked text counts, so no guess at a secret shows."""
        wanted, found = glob_matcher(glob), dict[Snapshot, Sequence[int]]()
        for path in await self._sources.containing(text):
            if wanted(self._sources.name_of(path)) and (snapshot := self._head.find(path)):
                lines = enumerate(self.masked_lines(snapshot))
                if rows := [row for row, line in lines if text in line and pattern.search(line)]:
                    found[snapshot] = rows
        return found

    def shown(self, question: Question, matches: dict[Snapshot, Sequence[int]]) -> Found:
        """Code before tests. Of a generated file, and of what does not fit, only the places are given."""
        if not matches:
            return Found(question, f"None found in {self._searched(question)}.")
        count = sum(map(len, matches.values()))
        around, each = int(count <= _MOST_WITH_CONTEXT), max(_MOST_MATCHES // len(matches), _FEWEST_IN_A_FILE)
        blocks, units, left, room = list[str](), list[FileUnit](), list[str](), self._room // 2
        for snapshot in sorted(matches, key=self._desk.graph.is_test):
            rows, name = matches[snapshot], self._desk.name_of(snapshot.path)
            is_shown = room > 0 and not (snapshot.path and self._head.why_skipped(snapshot.path))
            near = {other for row in rows[:each] for other in range(row - around, row + around + 1)}
            wanted = sorted(near.intersection(range(len(snapshot.lines)))) if is_shown else []
            lines = fitting(self.listing(snapshot, wanted, _LONGEST_MATCH), room)
            seen = set(wanted[: len(lines)])
            units += (unit_on(snapshot, row) for row in rows if row in seen)
            if lines:
                blocks.append("\n".join([name, *lines]))
                room -= len(blocks[-1])
            if rest := [str(row + 1) for row in rows if row not in seen]:
                left.append(
                    f"{name}: {', '.join(rest[:8])}{f' and {len(rest) - 8} more' if rest[8:] else ''}"
                )
        if left:
            named = fitting(left, self._room // 4)
            heading = 'Cut: these lines match too. `read` them, or narrow the search with a "path".'
            blocks.append(
                "\n".join(
                    [
                        heading,
                        *named,
                        *([f"And {len(left) - len(named)} more files."] if left[len(named) :] else []),
                    ]
                )
            )
        return Found(question, "\n\n".join(blocks), tuple(dict.fromkeys(units)))

    def _searched(self, question: Question) -> str:
        settings = self._desk.context.settings
        is_limited = "languages" in settings.origins
        kinds = (
            f"the files of these languages: {', '.join(settings.languages)}"
            if is_limited
            else "any text file"
        )
        return f"{kinds}{f' that matches {question.path}' if question.path else ''}"
