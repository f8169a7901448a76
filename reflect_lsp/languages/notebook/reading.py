"""From the JSON of a notebook to its cells of Python, and back. Outputs and prose go no further than this.

nbformat reformats what it writes, so a fix is spliced into the saved text.
"""

import codecs
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from itertools import accumulate
from typing import Any

from reflect_lsp.text.cells import MAX_FILE_BYTES, Cells
from reflect_lsp.text.limits import UnreadableError, UnsupportedError, decode_utf8, to_utf8

_FORMAT = 4
_LAST_WITHOUT_IDS = 4
_PYTHONS = ("python", "ipython")
_DECODER = json.JSONDecoder()
_BETWEEN = re.compile(r"[\s,:]*")
_STRING = re.compile(r'"((?:[^"\\]|\\.)*+)"')
_CHARACTER = re.compile(r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u....|\\.|.", re.DOTALL)
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


def decode(raw: bytes) -> tuple[str, str]:
    if len(raw) > MAX_FILE_BYTES:
        limit = MAX_FILE_BYTES // 1_000_000
        raise UnreadableError(f"is larger than the limit of {limit} MB for a notebook; clear its outputs")
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in raw[:4]:
        raise UnreadableError("is saved as UTF-16 or UTF-32, which Jupyter cannot open; save it as UTF-8")
    return decode_utf8(raw)


def unpack(text: str) -> tuple[list[str], Cells]:
    notebook = _parsed(text)
    _validate(notebook)
    language = _language(notebook.get("metadata"))
    if not language.lower().startswith(_PYTHONS):
        raise UnsupportedError(f"is a notebook of {language[:40]}, and only those of Python are reviewed")
    code = {number: cell for number, cell in enumerate(notebook["cells"], 1) if _is_python(cell)}
    sources = ["".join(cell["source"]) for cell in code.values()]
    return sources, Cells(tuple(code), SavedNotebook(text, tuple(code), sources))


def _parsed(text: str) -> dict[str, Any]:
    if text.startswith("version https://git-lfs"):
        raise UnsupportedError("is not a notebook: it is a pointer of Git LFS; run `git lfs pull`")
    try:
        notebook = json.loads(text)
    except json.JSONDecodeError as error:
        raise UnreadableError(f"is not a notebook: {_why_not_json(text, error)}") from None
    except (RecursionError, ValueError):
        raise UnreadableError(
            "is not a notebook: its JSON is nested too deeply, or holds a huge number"
        ) from None
    if not isinstance(notebook, dict) or not isinstance(notebook.get("nbformat"), int):
        raise UnreadableError("is not a notebook: it is JSON, but has no whole number as its `nbformat`")
    if notebook["nbformat"] != _FORMAT:
        cure = "; `jupyter nbconvert --to notebook --inplace` upgrades it" * (notebook["nbformat"] < _FORMAT)
        raise UnsupportedError(
            f"is in notebook format {notebook['nbformat']}, and only {_FORMAT} is read{cure}"
        )
    return notebook


def _why_not_json(text: str, error: json.JSONDecodeError) -> str:
    if not text.strip():
        return "it is empty"
    if text.startswith("<<<<<<<", error.pos - error.colno + 1):
        return f"it holds a merge conflict at line {error.lineno}"
    return f"its JSON is broken at line {error.lineno}, column {error.colno} ({error.msg})"


def _validate(notebook: dict[str, Any]) -> None:
    """Only what bears on the code is judged: Jupyter opens a notebook whose outputs or metadata break the schema."""
    # It takes longer to import than most reviews take.
    from nbformat.validator import iter_validate

    bare = {"nbformat": _FORMAT, "nbformat_minor": _LAST_WITHOUT_IDS, "metadata": {}}
    if "cells" in notebook:
        cells = notebook["cells"]
        bare["cells"] = list(map(_bare, cells)) if isinstance(cells, list) else None
    for error in iter_validate(bare):  # type: ignore[no-untyped-call, unused-ignore]
        path = list(error.absolute_path)
        place = f"cell {path[1] + 1}" if len(path) > 1 else "its list of cells"
        # The other messages quote the value, which may be of any size.
        usual = ("it is no list", "it has no known `cell_type`", "its `source` is not text")[
            min(len(path), 3) - 1
        ]
        what = error.message if error.validator == "required" else usual
        raise UnreadableError(f"is not a valid notebook, at {place}: {what}")


def _bare(cell: object) -> object:
    # nbformat itself fails on a `cell_type` that is not text.
    if not isinstance(cell, dict) or not isinstance(cell.get("cell_type"), str):
        return None
    bare = {key: cell[key] for key in ("cell_type", "source") if key in cell}
    ran: dict[str, object] = (
        {"outputs": [], "execution_count": None} if cell.get("cell_type") == "code" else {}
    )
    return bare | ran | {"metadata": {}}


def _language(metadata: object) -> str:
    """One that was never run names none."""
    named = _text_at(metadata, "kernelspec", "language") or _text_at(metadata, "language_info", "name")
    return named or "python"


def _is_python(cell: dict[str, Any]) -> bool:
    language = _text_at(cell.get("metadata"), "vscode", "languageId")
    return cell["cell_type"] == "code" and language in ("", "python")


def _text_at(value: object, *keys: str) -> str:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, str) else ""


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
