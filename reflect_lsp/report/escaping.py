"""Text from code or from a model stays text, wherever a report is shown."""

import json
import re
from typing import Any

from reflect_lsp.text import inert
from reflect_lsp.text.snapshot import to_utf8

# GitHub finds mentions and links after it has undone backslashes, so only a character between stops them.
_BREAK = "\u200b"
_LEGACY_COMMAND = re.compile(r"#(?=#\w*\[)")
_COMMAND_LINE = re.compile(r"^([^\S\n]*):(?=:)", re.MULTILINE)
_AUTOMATIC = re.compile(r"(?i)@(?=\S)|[#!](?=\d)|:(?=//)|www(?=\.)|\bgh(?=-\d)")
_MARKUP = re.compile(r"<(?=[A-Za-z/!?])|&(?=#?\w+;)|\](?=[(\[:])")
_PUNCTUATION = re.compile(r"[\\`*_\[\]<>&|~$#!{}]|^[-+=/:]|(?<=\d)[.)](?!\S)")
_CODE = re.compile(r"`([^`]*[^`\s][^`]*)`(?!`)")


def for_logs(text: str) -> str:
    """CI runners obey `::name` at the start of a line, and `##[name]` anywhere in one."""
    return _COMMAND_LINE.sub(rf"\1:{_BREAK}", _LEGACY_COMMAND.sub(f"#{_BREAK}", text))


def as_json(document: Any) -> str:
    """The result is ASCII with no control character or CI command, and reads back the same."""
    return _LEGACY_COMMAND.sub(r"\\u0023", json.dumps(document, indent=2))


def well_formed(text: str) -> str:
    """Gives one line. A file's name may hold bytes that are no characters, which strict JSON readers reject."""
    return to_utf8(inert(text)).decode()


def defused(text: str) -> str:
    """Escapes a field that is plain text by its standard, but that some readers show as Markdown."""
    return _MARKUP.sub(rf"\g<0>{_BREAK}", _AUTOMATIC.sub(rf"\g<0>{_BREAK}", well_formed(text)))


def prose(text: str) -> str:
    """Returns one line of Markdown that shows as it is written. Only `code` keeps its meaning."""
    parts = _CODE.split(well_formed(text).strip())
    return "".join(
        f"`{part}`" if index % 2 else _PUNCTUATION.sub(r"\\\g<0>", _AUTOMATIC.sub(rf"\g<0>{_BREAK}", part))
        for index, part in enumerate(parts)
    )


def code(text: str) -> str:
    # Two bare backticks would open a span that a later text could close.
    text = well_formed(text) or " "
    ticks = _ticks(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"


def fenced(lines: list[str], language: str) -> str:
    """With no lines the block is empty, as a suggestion that deletes must be."""
    body = "".join(f"{well_formed(line)}\n" for line in lines)
    return f"{_ticks(body, 3)}{language}\n{body}{_ticks(body, 3)}"


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
