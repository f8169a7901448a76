"""Finds where a name is written in a text.

Each pattern starts with the name and then looks behind it. `re` can skip ahead to a name, but not to a boundary.
"""

import re
from collections.abc import Iterable

from reflect_lsp.text.spans import Span


def aliases_in(data: bytes, name: bytes) -> list[Span]:
    """Finds each name that follows `name as`."""
    word = re.escape(name)
    return [Span(*found.span(1)) for found in re.finditer(rb"%b(?<=\b%b) +as +(\w+)" % (word, word), data)]


def whole_words(data: bytes, names: Iterable[bytes], letter: bytes = rb"\w") -> list[Span]:
    """`letter` is a pattern for what would make a name part of a longer one."""
    each = (b"%b(?<!%b%b)" % (word, letter, word) for word in map(re.escape, names))
    return [Span(*found.span()) for found in re.finditer(b"(?:%b)(?!%b)" % (b"|".join(each), letter), data)]
