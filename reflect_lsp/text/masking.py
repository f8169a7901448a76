"""Hides secrets in all that is sent, shown or stored, and control characters in what is shown.

A mask is numbered by the order in which its value was met, and so tells nothing of the value.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property

MASK = re.compile(r"<masked-\d+>")

_ELLIPSIS = re.compile(r"\.\.\.|…")
_LONGEST = 2000
"""A longer secret is masked in parts, which bounds the work at each place in a text."""
_SHORTEST = 3
_LEAD_IN = 24
_WORD = re.compile(r"[^\W\d]{1,15}|[a-z]+(?:_[a-z]+)+|\d{1,7}")
_NAME_IN_USE = re.compile(r"\b(\w+)(?: :?= |\(|\.[a-z_])")
_VALUE = re.compile(r'"((?:\\.|[^"\\\n])*)"|\d+')
_LITERAL = re.compile(r'Literal\[(?:"(?:\\.|[^"\\\n])*"|[^]["\n])*\]')
_SHORT = 8
_CONTROL = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def shortened(text: str, most: int) -> str:
    """The masker recognises what is left of a credential before an ellipsis."""
    return text if len(text) <= most else f"{text[:most]}…"


def squeezed(text: str) -> str:
    return "".join(text.split())


def inert(text: str) -> str:
    """Makes text safe to print: one line, with each control character as a visible stand-in of the same width."""
    return _CONTROL.sub(lambda found: " " if found[0] in "\n\r\f\v" else "\ufffd", text)


def masked(text: str) -> str:
    """Returns a text without its own secrets. Every line stays where it is."""
    return Masker(text).hide(text)


class Masker:
    """Knows the secrets of the texts that it was made from, and hides them in those and in any other text.

    A secret is hidden wherever it recurs, unless it is an ordinary word: that is hidden only after the words
    that it followed as a secret.
    """

    def __init__(self, *texts: str) -> None:
        # Its patterns take long to compile, and most reviews have nothing to mask.
        from reflect_lsp.text.secret_search import secret_ranges

        self._texts = texts
        self._lead_ins: dict[str, set[str]] = {}
        for text in texts:
            for secret in secret_ranges(text):
                for start in range(secret.start, secret.end, _LONGEST):
                    value = text[start : min(start + _LONGEST, secret.end)]
                    self._lead_ins.setdefault(value, set()).add(_lead_in(text, start))
        self._masks = {value: f"<masked-{number}>" for number, value in enumerate(self._lead_ins, 1)}
        self._values = {mask: value for value, mask in self._masks.items()}

    @property
    def knows_any(self) -> bool:
        return bool(self._masks)

    def hide(self, text: str) -> str:
        """Masks each secret, and what is left of one where the text was shortened. Every line stays where it is."""
        if not self._masks:
            return text
        forwards, backwards = self._indexes
        found = {place: value for place, value in forwards.find(text) if self._counts(text, place, value)}
        if _ELLIPSIS.search(text):
            for (start, end), value in backwards.find(text[::-1]):
                place = len(text) - end, len(text) - start
                if self._counts(text, place, value[::-1]):
                    found.setdefault(place, value[::-1])
        parts, at = list[str](), 0
        for start, end in sorted(found, key=lambda place: (place[0], -place[1])):
            if start >= at:
                parts += text[at:start], self._masks[found[start, end]]
            at = max(at, end)
        return "".join([*parts, text[at:]])

    def for_model(self, text: str) -> str:
        return self.hide(_LITERAL.sub(self._own_only, text))

    def for_report(self, text: str) -> str:
        """Short values stay: they are how ty names the choices of a parameter."""
        return self.hide(_LITERAL.sub(lambda literal: self._own_only(literal, _SHORT), text))

    def reveal(self, quote: str) -> str:
        """Returns a model's quote as it stands in the texts, even if another masker numbered its masks."""
        return _filled(quote, self._values_in(quote))

    def kept(self, quote: str, replacement: str) -> list[str] | None:
        """Returns the value of each mask in an edit's replacement. None if the edit moves, copies or invents one."""
        values, places = self._values_in(quote), iter(_places(quote))
        stays = all(place in places and place[0] in values for place in _places(replacement))
        return [values[mask] for mask in MASK.findall(replacement)] if stays else None

    def _values_in(self, quote: str) -> dict[str, str]:
        """The words around a mask decide what it stands for, and its number only breaks ties."""
        values = {mask: self._values[mask] for mask in MASK.findall(quote) if mask in self._values}
        for numbered in filter(MASK.search, quote.splitlines()):
            line = re.sub(r"^\s*[+-]?\d*\|", "", numbered)
            if not any(squeezed(_filled(line, self._values)) in squeezed(text) for text in self._texts):
                values |= self._by_surroundings(line)
        return values

    def _by_surroundings(self, line: str) -> dict[str, str]:
        pieces = [r"[ \t]*".join(map(re.escape, squeezed(piece))) for piece in MASK.split(line)]
        # A mask may also stand for a value that only another file shows to be a secret.
        for value in (MASK.pattern, r"""[^\s"']{4,200}""") if any(pieces) else ():
            pattern = re.compile(rf"[ \t]*({value})[ \t]*".join(pieces))
            for found in filter(None, (pattern.search(self.hide(text)) for text in self._texts)):
                values = (self._values.get(group, group) for group in found.groups())
                return dict(zip(MASK.findall(line), values, strict=True))
        return {}

    def _counts(self, text: str, place: tuple[int, int], value: str) -> bool:
        """Returns False where a word or a name merely equals a secret."""
        from reflect_lsp.text.secret_values import is_random

        start, end = place
        if end - start == len(value):
            lead_in, known = _lead_in(text, start), self._lead_ins[value]
            if any(lead_in[cut:] in known for cut in range(len(lead_in) + 1)) or is_random(value):
                return True
        if _WORD.fullmatch(value) and not is_random(value):
            return False
        before, after = text[start - 1 : start], text[end : end + 1]
        if value.isidentifier() and before not in ("'", '"') and value in self._names:
            return False
        return not re.search(r"\w", before + after) or text[start - 2 : start] == "\\n"

    @cached_property
    def _indexes(self) -> tuple["_Index", "_Index"]:
        return _Index(self._masks), _Index(value[::-1] for value in self._masks)

    @cached_property
    def _names(self) -> set[str]:
        return {name for text in self._texts for name in _NAME_IN_USE.findall(text)}

    def _own_only(self, literal: re.Match[str], shortest: int = 0) -> str:
        """ty's messages quote the values of constants, which may come from a file that is never sent."""

        def shown(found: re.Match[str]) -> str:
            value = found[1] or found[0]
            return found[0] if len(value) < shortest or any(value in t for t in self._texts) else "..."

        return _VALUE.sub(shown, literal[0])


class _Index:
    """Finds any of many values in one pass. A regular expression would try each value at each place."""

    def __init__(self, values: Iterable[str]) -> None:
        self._values = sorted(values)
        columns = ({value[at] for value in self._values if value[at:]} for at in range(_SHORTEST))
        first, *rest = (f"[{re.escape(''.join(column))}]" for column in columns)
        self._start = re.compile(f"{first}(?={''.join(rest)})")

    def find(self, text: str) -> Iterator[tuple[tuple[int, int], str]]:
        """Yields each place that holds a value, or the start of one before an ellipsis."""
        values = self._values
        for found in self._start.finditer(text):
            start = found.start()
            ahead = text[start : start + _LONGEST]
            index = bisect_right(values, ahead)
            for value in reversed(values[max(index - 32, 0) : index]):
                if value[:_SHORTEST] != ahead[:_SHORTEST]:
                    break
                if ahead.startswith(value):
                    yield (start, start + len(value)), value
            if (cut := _ELLIPSIS.search(ahead, _SHORTEST, 200)) is not None:
                piece = ahead[: cut.start()]
                index = bisect_left(values, piece)
                if index < len(values) and values[index].startswith(piece):
                    yield (start, start + len(piece)), values[index]


def _lead_in(text: str, start: int) -> str:
    """Returns what comes just before a place on its line, with a line break for the line's start or its number."""
    before = "\n" * (start < _LEAD_IN) + text[max(start - _LEAD_IN, 0) : start]
    return re.sub(r"(?s)^.*[\r\n|][-+ \t]*|^[ \t]+", "\n", before)


def _filled(text: str, values: dict[str, str]) -> str:
    return MASK.sub(lambda mask: values.get(mask[0], mask[0]), text)


def _places(code: str) -> list[tuple[str, str, str]]:
    """Returns each mask, with the word that it follows and the call that it is in."""
    places, calls, word = [], [""], ""
    for token in re.findall(rf"{MASK.pattern}|\w+|[()]", code):
        if MASK.fullmatch(token):
            places.append((token, word, calls[-1]))
        elif token == "(":
            calls.append(word)
        elif token == ")":
            calls = calls[:-1] or [""]
        elif token not in ("b", "f", "r"):
            word = token
    return places
