"""Where a notebook's code lies in its JSON. nbformat reformats what it writes, so a fix is spliced into the text."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from itertools import accumulate

from reflect_lsp.text.limits import to_utf8

_DECODER = json.JSONDecoder()
_BETWEEN = re.compile(r"[\s,:]*")
_STRING = re.compile(r'"((?:[^"\\]|\\.)*+)"')
_CHARACTER = re.compile(r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u....|\\.|.", re.DOTALL)
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


@dataclass(frozen=True)
class _Source:
    """The value of one cell's `source`: a string, or a list of them."""

    start: int
    end: int
    characters: list[tuple[int, int]]
    """Where each of the cell's characters is written."""


class SavedNotebook:
    """Of a text that is known to be a valid notebook. Offsets count its characters."""

    def __init__(self, text: str, numbers: Sequence[int], sources: Sequence[str]) -> None:
        self._text, self._numbers = text, numbers
        self._sources = [to_utf8(source).decode() for source in sources]
        self._known: dict[int, _Source] = {}

    def filled(self, sources: Sequence[str]) -> str:
        parts, done = [], 0
        for index, (old, new) in enumerate(zip(self._sources, sources, strict=True)):
            if old != new:
                source = self._source(index)
                parts += [self._text[done : source.start], self._rewritten(source, old, new)]
                done = source.end
        return "".join([*parts, self._text[done:]])

    def position(self, index: int, characters: int, encoding: str) -> tuple[int, int]:
        source = self._source(index)
        written = source.characters
        at = (
            written[characters][0]
            if characters < len(written)
            else written[-1][1]
            if written
            else source.start
        )
        before = self._text[self._text.rfind("\n", 0, at) + 1 : at]
        width = {"utf-8": 1, "utf-16": 2, "utf-32": 4}[encoding]
        column = len(before.encode(encoding if width == 1 else f"{encoding}-le", "replace")) // width
        return self._text.count("\n", 0, at), column

    @cached_property
    def _values(self) -> list[tuple[int, int]]:
        """Of each cell's `source`. Of two equal keys the last counts, as it does for a JSON reader."""
        text = self._text
        cells = _fields(text, _past_separators(text, 0))["cells"]
        starts = [start for start, _ in _items(text, cells[0])]
        return [_fields(text, starts[number - 1])["source"] for number in self._numbers]

    @cached_property
    def _escapes_unicode(self) -> bool:
        return self._text.isascii() and bool(re.search(r"\\u(?!00[0-7])", self._text))

    def _source(self, index: int) -> _Source:
        if index not in self._known:
            start, end = self._values[index]
            strings = _STRING.finditer(self._text, start, end)
            written = [one.span() for s in strings for one in _CHARACTER.finditer(self._text, *s.span(1))]
            self._known[index] = _Source(start, end, written)
        return self._known[index]

    def _rewritten(self, source: _Source, old: str, new: str) -> str:
        """The lines that stay are copied as they are written, with what separates each from the one before."""
        text, written = self._text, source.characters
        is_list = text[source.start] == "["
        was, now = _LINE.findall(old), _LINE.findall(new)
        if not (was and now):
            return json.dumps(now if is_list else new, ensure_ascii=self._escapes_unicode)
        edges = [0, *accumulate(map(len, was))]
        starts, ends = [written[at][0] for at in edges[:-1]], [written[at - 1][1] for at in edges[1:]]
        separator = self._separator(source) if is_list else ""
        leads = [separator, *(text[end:start] for end, start in zip(ends, starts[1:], strict=False))]
        lines: list[tuple[str, str]] = []
        for tag, first, last, start, stop in SequenceMatcher(None, was, now, len(was) > 2000).get_opcodes():
            if tag == "equal":
                lines += ((leads[row], text[starts[row] : ends[row]]) for row in range(first, last))
                continue
            for row, line in enumerate(now[start:stop], first):
                encoded = json.dumps(line, ensure_ascii=self._escapes_unicode)[1:-1]
                lines.append((leads[row] if row < last else separator, encoded))
        body = lines[0][1] + "".join(lead + line for lead, line in lines[1:])
        return text[source.start : starts[0]] + body + text[ends[-1] : source.end]

    def _separator(self, source: _Source) -> str:
        """From the closing quote of one item of a list to the opening quote of the next."""
        items = _items(self._text, source.start)
        first, second = next(items), next(items, None)
        between = (
            self._text[first[1] : second[0]] if second else "," + self._text[source.start + 1 : first[0]]
        )
        return f'"{between}"'


def _past_separators(text: str, at: int) -> int:
    found = _BETWEEN.match(text, at)
    return found.end() if found else at


def _items(text: str, at: int) -> Iterator[tuple[int, int]]:
    """The start and end of each value of the list at an offset, or of each key and value of the object."""
    at = _past_separators(text, at + 1)
    while text[at] not in "]}":
        end = _DECODER.raw_decode(text, at)[1]
        yield at, end
        at = _past_separators(text, end)


def _fields(text: str, at: int) -> dict[str, tuple[int, int]]:
    items = list(_items(text, at))
    return {json.loads(text[slice(*key)]): value for key, value in zip(items[::2], items[1::2], strict=True)}
