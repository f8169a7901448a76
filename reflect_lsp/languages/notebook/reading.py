"""Reads a notebook's cells of Python from its JSON, and writes them back. Outputs and prose go no further.

A fix is spliced into the saved text, since writing the JSON anew would reformat it.
"""

import json
import re
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any

from reflect_lsp.text import LineIndex, UnreadableError
from reflect_lsp.text.snapshot import Cells, UnsupportedError, joined, to_utf8

_FORMAT = 4
_PYTHONS = ("python", "ipython")
_DECODER = json.JSONDecoder()
_BETWEEN = re.compile(r"[\s,:]*")
_STRING = re.compile(r'"((?:[^"\\]|\\.)*+)"')
_CHARACTER = re.compile(r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u....|\\.|.", re.DOTALL)
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


def unpack(text: str) -> tuple[bytes, Cells]:
    notebook = _parsed(text)
    if fault := _fault_in(notebook.get("cells")):
        raise UnreadableError(f"is not a valid notebook, at {fault}")
    metadata = notebook.get("metadata")
    # A notebook that was never run names no language.
    language = _text_at(metadata, "kernelspec", "language") or _text_at(metadata, "language_info", "name")
    if language and not language.lower().startswith(_PYTHONS):
        raise UnsupportedError(f"is a notebook of {language[:40]}, and only those of Python are reviewed")
    code = {number: cell for number, cell in enumerate(notebook["cells"], 1) if _is_python(cell)}
    sources = ["".join(cell["source"]) for cell in code.values()]
    return joined(sources), Cells(tuple(code), SavedNotebook(text, tuple(code), sources))


def _parsed(text: str) -> dict[str, Any]:
    if text.startswith("version https://git-lfs"):
        raise UnsupportedError("is not a notebook: it is a pointer of Git LFS; run `git lfs pull`")
    try:
        notebook = json.loads(text)
    except json.JSONDecodeError as error:
        raise UnreadableError(f"is not a notebook: {_why_not_json(text, error)}") from None
    except (RecursionError, ValueError):
        reason = "its JSON is nested too deeply, or holds a huge number"
        raise UnreadableError(f"is not a notebook: {reason}") from None
    if not isinstance(notebook, dict) or not isinstance(notebook.get("nbformat"), int):
        raise UnreadableError("is not a notebook: it is JSON, but has no whole number as its `nbformat`")
    if (version := notebook["nbformat"]) != _FORMAT:
        cure = "; `jupyter nbconvert --to notebook --inplace` upgrades it" if version < _FORMAT else ""
        raise UnsupportedError(f"is in notebook format {version}, and only {_FORMAT} is read{cure}")
    return notebook


def _why_not_json(text: str, error: json.JSONDecodeError) -> str:
    if not text.strip():
        return "it is empty"
    if text.startswith("<<<<<<<", error.pos - error.colno + 1):
        return f"it holds a merge conflict at line {error.lineno}"
    return f"its JSON is broken at line {error.lineno}, column {error.colno} ({error.msg})"


def _fault_in(cells: object) -> str | None:
    """Judges only what bears on the code: Jupyter opens a notebook whose outputs or metadata break the schema."""
    if not isinstance(cells, list):
        return "its list of cells: it is no list"
    for number, cell in enumerate(cells, 1):
        if _text_at(cell, "cell_type") not in ("code", "markdown", "raw"):
            return f"cell {number}: it has no known `cell_type`"
        items = cell["source"] if isinstance(cell.get("source"), list) else [cell.get("source")]
        if not all(isinstance(item, str) for item in items):
            return f"cell {number}: its `source` is not text, or is missing"
    return None


def _is_python(cell: dict[str, Any]) -> bool:
    language = _text_at(cell.get("metadata"), "vscode", "languageId")
    return cell["cell_type"] == "code" and language in ("", "python")


def _text_at(value: object, *keys: str) -> str:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, str) else ""


class SavedNotebook:
    """Holds the text of a valid notebook. Offsets count its characters."""

    def __init__(self, text: str, numbers: Sequence[int], sources: Sequence[str]) -> None:
        self._text, self._numbers = text, numbers
        self._sources = [to_utf8(source).decode() for source in sources]

    def filled(self, sources: Sequence[str]) -> str:
        parts, done = [], 0
        for index, (old, new) in enumerate(zip(self._sources, sources, strict=True)):
            if old != new:
                start, end = self._values[index]
                parts += [self._text[done:start], self._rewritten(index, old, new)]
                done = end
        return "".join([*parts, self._text[done:]])

    def position(self, index: int, characters: int, encoding: str) -> tuple[int, int]:
        written = self._characters(index)
        places = [*(start for start, _ in written), written[-1][1] if written else self._values[index][0]]
        at = places[min(characters, len(written))]
        before = to_utf8(self._text[self._text.rfind("\n", 0, at) + 1 : at])
        return self._text.count("\n", 0, at), LineIndex(before).position(len(before), encoding)[1]

    @cached_property
    def _values(self) -> list[tuple[int, int]]:
        """Locates each cell's `source`. Of two equal keys the last counts, as it does for a JSON reader."""
        text = self._text
        cells = _fields(text, _past_separators(text, 0))["cells"]
        starts = [start for start, _ in _items(text, cells[0])]
        return [_fields(text, starts[number - 1])["source"] for number in self._numbers]

    def _characters(self, index: int) -> list[tuple[int, int]]:
        """Finds where each of a cell's characters is written."""
        strings = _STRING.finditer(self._text, *self._values[index])
        return [one.span() for string in strings for one in _CHARACTER.finditer(self._text, *string.span(1))]

    def _rewritten(self, index: int, old: str, new: str) -> str:
        """Returns a cell's new `source`. The lines that stay are copied as they are written."""
        text, written, (start, end) = self._text, self._characters(index), self._values[index]
        is_list, escapes = text[start] == "[", text.isascii() and bool(re.search(r"\\u(?!00[0-7])", text))
        as_json = partial(json.dumps, ensure_ascii=escapes)
        if not (old and new):
            return as_json(_LINE.findall(new) if is_list else new)
        kept = {m[0]: text[written[m.start()][0] : written[m.end() - 1][1]] for m in _LINE.finditer(old)}
        lines = (kept.get(line) or as_json(line)[1:-1] for line in _LINE.findall(new))
        if second := old.find("\n", 0, -1) + 1:
            separator = text[written[second - 1][1] : written[second][0]]
        else:
            separator = f'",{text[start + 1 : _past_separators(text, start + 1)]}"' if is_list else ""
        return text[start : written[0][0]] + separator.join(lines) + text[written[-1][1] : end]


def _past_separators(text: str, at: int) -> int:
    found = _BETWEEN.match(text, at)
    return found.end() if found else at


def _items(text: str, at: int) -> Iterator[tuple[int, int]]:
    """Yields the start and end of each value of the list at an offset, or of each key and value of the object."""
    at = _past_separators(text, at + 1)
    while text[at] not in "]}":
        end = _DECODER.raw_decode(text, at)[1]
        yield at, end
        at = _past_separators(text, end)


def _fields(text: str, at: int) -> dict[str, tuple[int, int]]:
    items = list(_items(text, at))
    return {json.loads(text[slice(*key)]): value for key, value in zip(items[::2], items[1::2], strict=True)}
