"""Source bytes to text, the way Python reads them."""

import codecs
import re
import tokenize

from reflect_lsp.text.limits import UnreadableError, check_size

# Python itself stops at 100 levels, and tree-sitter crashes at 511.
MAX_INDENT_LEVELS = 200

_CURE = "save it as UTF-8, or name its encoding in a `# coding:` line"
_INDENT = re.compile(rb"[\r\n]([ \t\f]+)")


def decode(raw: bytes) -> tuple[str, str]:
    """The text, and the encoding that writes it back."""
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)):
        raise UnreadableError("is saved as UTF-16 or UTF-32, which Python cannot run; save it as UTF-8")
    if b"\0" in raw:
        raise UnreadableError("is binary, or UTF-16 without a BOM: it holds NUL bytes")
    encoding = "utf-8"
    try:
        encoding, _ = tokenize.detect_encoding(iter(raw.splitlines(keepends=True)).__next__)
        return raw.decode(encoding), encoding
    except LookupError:
        raise UnreadableError(f"declares the unknown encoding {encoding!r}; {_CURE}") from None
    except SyntaxError as error:
        if name := error.msg.partition("unknown encoding: ")[2]:
            raise UnreadableError(f"declares the unknown encoding {name!r}; {_CURE}") from None
        raise UnreadableError(f"is not valid utf-8 at line 1 or 2 ({error.msg}); {_CURE}") from None
    except UnicodeError as error:
        line = raw.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise UnreadableError(f"is not valid {encoding} at line {line}; {_CURE}") from None


def check_limits(data: bytes) -> None:
    check_size(data)
    if b" " * MAX_INDENT_LEVELS not in data and b"\t" not in data and b"\f" not in data:
        return
    indents = _INDENT.findall(data)
    if len(set(indents)) <= MAX_INDENT_LEVELS:
        return
    levels: list[int] = []
    for width in (len(indent) + 7 * indent.count(b"\t") for indent in indents):
        while levels and levels[-1] >= width:
            levels.pop()
        levels.append(width)
        if len(levels) > MAX_INDENT_LEVELS:
            raise UnreadableError(f"is nested deeper than the limit of {MAX_INDENT_LEVELS} levels")
