"""From the JSON of a notebook to its cells of Python. Outputs and prose go no further than this."""

import codecs
import json
from typing import Any

from reflect_lsp.languages.notebook.saved import SavedNotebook
from reflect_lsp.text.cells import MAX_FILE_BYTES, Cells
from reflect_lsp.text.limits import UnreadableError, UnsupportedError, decode_utf8

_FORMAT = 4
_LAST_WITHOUT_IDS = 4
_PYTHONS = ("python", "ipython")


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
