"""Source bytes to text, the way Python reads them."""

import codecs
import re

from reflect_lsp.text.limits import UnreadableError, check_size

# Python itself stops at 100 levels, and tree-sitter crashes at 511.
MAX_INDENT_LEVELS = 200

_CODING = re.compile(
    rb"(?:[ \t\f]*(?:#[^\r\n]*)?(?:\r\n|\r|\n))??[ \t\f]*#[^\r\n]*?coding[:=][ \t]*([-\w.]+)"
)
_INDENT = re.compile(rb"[\r\n]([ \t\f]+)")


def decode(raw: bytes) -> tuple[str, str]:
    """The text, and the encoding that writes it back."""
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)):
        raise UnreadableError("is saved as UTF-16 or UTF-32, which Python cannot run; save it as UTF-8")
    if b"\0" in raw:
        raise UnreadableError("is binary, or UTF-16 without a BOM: it holds NUL bytes")
    declared = _CODING.match(raw)
    encoding = "utf-8-sig" if raw.startswith(codecs.BOM_UTF8) else "utf-8"
    if declared:
        encoding = _without_editor_suffix(declared[1].decode())
    try:
        return raw.decode(encoding), encoding
    except LookupError:
        raise UnreadableError(f"declares the unknown encoding {encoding!r}") from None
    except UnicodeError as error:
        line = raw.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise UnreadableError(
            f"is not valid {encoding} at line {line}; save it as UTF-8 or add a `# coding:` line"
        ) from None


def _without_editor_suffix(name: str) -> str:
    """Python reads Emacs's `utf-8-unix` and `latin-1-dos` too."""
    return re.sub(r"(?i)^(utf[-_]8|latin[-_]1|iso[-_]8859[-_]1)[-_].*", r"\1", name)


def check_limits(data: bytes) -> None:
    check_size(data)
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
