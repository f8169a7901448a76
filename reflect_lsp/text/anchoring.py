"""Turns a model's quote into a span. The quote decides; its line number only breaks ties."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from reflect_lsp.text.snapshot import Snapshot, to_utf8
from reflect_lsp.text.spans import Span
from reflect_lsp.text.syntax import Unit

_NUMBERED = re.compile(r"^[ \t]*(?:\+?\d+|-)[ \t]*\| ?", re.MULTILINE)
_LOOSELY_NUMBERED = re.compile(r"^[ \t]*(?:L|[Ll]ine )?\d+(?:[ \t]*[|:.] ?|[ \t])", re.MULTILINE)
_FENCED = re.compile(r"\A\s*(?:```+[\w-]*\r?\n(.*?)\s?```+|`+([^`]*)`+)\s*\Z", re.DOTALL)
_NOT_IN_A_WORD = rb"(?!(?<=[\w\x80-\xff])[\w\x80-\xff])"
_BLANK = b" \t\r\n\f"


@dataclass(frozen=True)
class Anchor:
    span: Span
    node: str
    ambiguous: bool
    """The quote occurs more than once, and the line number named none of the places."""


def unfenced(code: str) -> str:
    fenced = _FENCED.match(code)
    return (fenced[1] if fenced[1] is not None else fenced[2]) if fenced else code


def unnumbered(code: str) -> str:
    """Returns code without the line numbers of our listings, when every line echoes one."""
    lines = [line for line in code.split("\n") if line.strip()]
    return _NUMBERED.sub("", code) if lines and all(map(_NUMBERED.match, lines)) else code


def find_quote(snapshot: Snapshot, within: tuple[Span, ...], quote: str) -> list[Span]:
    """Returns every place where a quote stands, whatever its whitespace. Code outranks comments and strings."""
    bare = unfenced(quote)
    for variant in dict.fromkeys([quote, bare, _NUMBERED.sub("", bare), _LOOSELY_NUMBERED.sub("", bare)]):
        needle = to_utf8(variant).translate(None, _BLANK)
        if found := [place for span in within for place in _places(snapshot.data, span, needle)]:
            return [span for span in found if not snapshot.syntax.in_prose(span)] or found
    return []


def _places(data: bytes, within: Span, needle: bytes) -> list[Span]:
    """Finds each place that splits no word, even where two overlap."""
    if not needle or needle not in data[within.start : within.end].translate(None, _BLANK):
        return []
    spaced = (b"[%b]*+" % _BLANK).join(re.escape(bytes([byte])) for byte in needle)
    pattern = re.compile(b"(?=(%b)%b)%b" % (spaced, _NOT_IN_A_WORD, _NOT_IN_A_WORD))
    return [Span(*found.span(1)) for found in pattern.finditer(data, within.start, within.end)]


def anchor(snapshot: Snapshot, unit: Unit, places: Sequence[Span], line: int | None) -> Anchor:
    """Returns the node at the place that is nearest to a line, which counts from 1."""

    def distance(span: Span) -> int:
        return min(abs(row + 1 - line) for row in snapshot.lines.covered(span)) if line else 1

    place = min(places, key=distance)
    span, node = snapshot.syntax.snap(place)
    # A node that starts lines earlier would move the finding off the line that was quoted.
    if not unit.span.contains(span) or span.start < snapshot.lines.whole(place).start:
        span = place
    return Anchor(span, node, len(places) > 1 and sum(distance(other) == 0 for other in places) != 1)
