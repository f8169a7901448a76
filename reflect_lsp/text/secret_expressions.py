"""The strings of an expression that is bound to a secret's name, each with how surely the name means it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from reflect_lsp.text.secret_values import Range, Suspicion, lowered

REACH = 8000
"""How many characters of an expression are read."""
_DEEPEST = 8
_STRING = (
    r"""(?:[rbufRBUFLNE]{1,2}|@)?(?:(?P<long>"{3}|'{3}|`)(?P<lines>(?s:.){0,4000}?)(?P=long)"""
    r"""|(?P<quote>\\?["'])(?P<text>(?:\\.|[^\\\r\n]){0,4000}?)(?P=quote))"""
)
QUOTED = re.compile(_STRING)
_TOKEN = re.compile(rf"{_STRING}|(?P<comment>(?:#|//) [^\n]{{0,200}})|\w+|=>|\|\||\?[?:]|\\\r?\n|\S|\n")
_AFTER_A_KEY = re.compile(r"[ \t]*(?::(?!:)|=>|=(?!=))")
_GOES_ON = re.compile(r"\s{0,80}(?:[+.?]|\|\|)")
_JOINS = frozenset(["", "+", ".", "or", "||", "??", "?:", "else", "(", "default", "fallback", "value", "="])
_DEFAULTS = frozenset(["default", "defaultValue", "fallback", "value"])
_HAS_A_DEFAULT = re.compile(r"(?i)env|^(?:get|config|fetch|getProperty|getOrDefault)$")
_WRAPPER = re.compile(
    r"(?i)(?:field|secret\w*|bytes?|str|string|from|some|of|new|encode|\w*password|hash\w*|or|or_?else\w*|default\w*)$"
)


@dataclass
class Bracket:
    suspicion: Suspicion
    """Of the values that stand directly in it."""
    later: Suspicion
    """The same, after its next comma."""


class BoundExpression:
    """What follows a name's `=` or `(`, however it is nested or continued."""

    def __init__(self, name: str, suspicion: Suspicion, call: Bracket | None) -> None:
        self._suspicion, self._is_plural, self._call = suspicion, name.lower().endswith("s"), call
        self._stack = [call or Bracket(suspicion, suspicion)]
        self._previous = ""
        """The last token, which is empty at the start and after a string."""
        self._key = ""
        self.end = 0

    def strings(self, text: str, start: int, limit: int) -> Iterator[tuple[Range, Suspicion]]:
        words = 0
        for token in _TOKEN.finditer(text, start, start + REACH):
            word, self.end = token[0], token.end()
            if token.start() >= limit:
                return
            if token["quote"] or token["long"]:
                if self._is_outermost or self._previous == "?" or not _AFTER_A_KEY.match(text, self.end):
                    yield inside_of(token), self._of_a_string()
                word = ""
            elif word == "\n" and self._is_outermost:
                is_open = self._previous in _JOINS - {""} or not text[start : self.end].strip()
                if not is_open and not _GOES_ON.match(text, self.end):
                    return
                continue
            elif word.endswith("\n") or token["comment"]:
                continue
            elif not self._goes_past(word):
                return
            # Three words in a row are prose.
            words, self._previous = words + 1 if word[:1].isalnum() else 0, word
            if words > 2:
                return

    @property
    def _is_outermost(self) -> bool:
        return len(self._stack) == 1 and not self._call

    def _of_a_string(self) -> Suspicion:
        here = self._stack[-1].suspicion
        if self._key in _DEFAULTS:
            return self._suspicion
        if self._key and not self._is_plural:
            return min(here, Suspicion.KEY)
        return lowered(here) if self._is_outermost and self._previous not in _JOINS else here

    def _goes_past(self, word: str) -> bool:
        top = self._stack[-1]
        if word in "([{":
            self._stack.append(self._opened(word, top.suspicion))
        elif word in ")]}":
            self._stack.pop()
        elif word == ";" or (self._is_outermost and word == ","):
            return False
        elif word == ",":
            top.suspicion, self._key = top.later, ""
            top.later = lowered(top.later) if top is self._call else top.later
        elif word in ("=", ":", "=>") and not self._is_outermost:
            self._key = self._previous or "a string"
        elif word == "=" and self._previous not in _DEFAULTS:
            return False
        return 0 < len(self._stack) <= _DEEPEST

    def _opened(self, bracket: str, outer: Suspicion) -> Bracket:
        callee = (
            self._previous
            if re.fullmatch(r"\w+|[)\]]", self._previous) and self._previous not in _JOINS
            else ""
        )
        if callee and bracket == "[":
            return Bracket(Suspicion.NONE, Suspicion.NONE)
        if _WRAPPER.search(callee) or (not callee and (bracket == "(" or self._is_plural)):
            return Bracket(outer, outer if self._is_plural else lowered(outer))
        if _HAS_A_DEFAULT.search(callee):
            return Bracket(min(outer, Suspicion.KEY), outer)
        return Bracket(lowered(outer), lowered(outer))


def inside_of(string: re.Match[str]) -> Range:
    return string.span("lines" if string["long"] else "text")
