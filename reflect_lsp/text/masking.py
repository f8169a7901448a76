"""Hiding what looks like a credential in all that is sent, shown or stored."""

import re
from functools import lru_cache

MASK = re.compile(r"<masked-\d+>")

_QUOTED = (
    r"""[rbufRBUF]{0,2}(?P<quote>"{3}|'{3}|["'`])(?P<secret>(?:\\.|(?!(?P=quote))[^\\\r\n]){3,})(?P=quote)"""
)
_STRING = r"""["'][^"'\n]{0,100}["']"""
_LOOKUP = r"(?:getenv|get|setdefault|config|env|env\.str)\(\s*"
_DEFAULT = r"(?:default|fallback)\s*=\s*"
# From a name to its value: `=`, `==`, `"]: ` or an annotation, then perhaps a wrapper or a lookup's default.
_TO_VALUE = (
    r"""(?:["']\]?\s*[:=]=?|\s*:\s*[\w\[\]|. ]{1,40}=| +string +=|\s*(?:[=!:]=?=?|\|\||\?\?))[\s(]*"""
    rf"(?:[\w.]*secret\w*\(|[^\n]{{0,80}}?(?:\b{_DEFAULT}|[)\]] or |(?:\|\||\?\?) |{_LOOKUP}{_STRING},\s*))??"
)
# Under a name with such an ending, a value describes a credential and is none.
_ENDING = r"(?![_-]?(?:field|name|url|uri|path|file|prompt|label|env|var|header|type|kind|error|message|msg))\w{0,20}"
_CERTAIN = rf"(?:pass(?:word|wd|phrase)|pwd|secret|(?:api|access|private|signing)[_-]?key){_ENDING}|_pass"
_LIKELY = rf"(?:token|key|credential|auth|salt|dsn|cookie){_ENDING}"


def _value_of(name: str) -> list[str]:
    return [
        rf"(?i)(?:{name}){_TO_VALUE}{_QUOTED}",
        (rf"""(?i){_LOOKUP}["'][\w.]{{0,40}}?(?:{name})["'](?:,\s*(?:{_DEFAULT})?|\) or ){_QUOTED}"""),
    ]


# They are compiled on first use: most reviews have no text to mask.
_SURE = [
    *_value_of(_CERTAIN),
    (rf"(?i)(?:auth\s*=\s*|auth|login|authenticate)\(\s*(?:{_STRING}|[\w.]+),\s*{_QUOTED}"),
    (r"""(?i)[;"']\s*(?:password|pwd)=(?P<secret>[^\s;"'{}%]{4,})[;"']"""),
    (r"://[^\s/:@\"']{0,100}:(?P<secret>[^\s/\"'{}]{3,200})@"),
    (
        r"(?i)(?:password|passwd|pwd|secret|token|api_?key)=(?P<secret>(?=[^\s]{0,40}\d)[\w+/%!-]{8,})(?![\w(.\[])"
    ),
    (
        r"(?i)(?:#|(?<!:)//).{0,80}?(?:password|passwd|secret|token|api[ _]?key)\s*[:=]\s*(?P<secret>(?=\S*\d)\S{6,})"
    ),
    # As YAML, INI and env files write it, with no quotes.
    (
        rf"(?im)^[ \t-]*[\w.-]{{0,40}}?(?:{_CERTAIN})(?:=| = |: )(?P<secret>(?=\S*[\d!@-])[\w!@+/%-]{{8,}})\r?$"
    ),
    (r"(?:Bearer|Basic) (?P<secret>(?=[\w.~+/=-]*[\d=])[\w.~+/=-]{12,})"),
]
_KNOWN_PREFIX = re.compile(
    r"\b(?P<secret>(?:AKIA|ASIA)[0-9A-Z]{16}|(?:gh[pousr]_|github_pat_|glpat-|hf_|npm_|pypi-|AIza|xox[a-z]-"
    r"|[sr]k_(?:live|test)_|sk-)[\w-]{16,}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)"
)
_IF_RANDOM = _value_of(_LIKELY)
_LONG_RUN = re.compile(r"(?<![A-Za-z0-9+/])(?P<secret>[A-Za-z0-9+/]{32,}={0,2})")
_SHORTEST_BY_SHAPE = 19
"""No match of `_KNOWN_PREFIX` or `_LONG_RUN` is shorter, or has a space in it."""
_CUES = "pass|pwd|secret|key|token|credential|auth|salt|dsn|cookie|login|://|bearer|basic"
_ELLIPSIS = re.compile(r"(\.\.\.|…)")
_SHORTEST_PIECE = 3
_NO_SECRET = re.compile(r"(?i)\$?\{.*\}|%s|\W+|password|secret|(?-i:[A-Z]+(?:_[A-Z]+)+)")
_PRIVATE_KEY = re.compile(r"PRIVATE KEY[A-Z ]*-----(.{0,20000}?)-----END", re.DOTALL)
_VALUE = re.compile(r'"((?:\\.|[^"\\\n])*)"|\d+')
_LITERAL = re.compile(r'Literal\[(?:"(?:\\.|[^"\\\n])*"|[^]"\n])*\]')
_SHORT = 8


def _looks_random(value: str) -> bool:
    digits, capitals = sum(map(str.isdigit, value)), re.search(r"[a-z][A-Z]{3,}[a-z]{2}.*[A-Z]{3}", value)
    return (
        len(value) >= _SHORT
        and not re.search(r"[{ ]", value)
        and (1 + len(value) // 32 <= digits < len(value) or bool(capitals))
    )


def _occurrence(secret: str) -> str:
    """A password such as `admin` is also an ordinary name, so a plain word is hidden only as a value."""
    if re.fullmatch(r"[A-Za-z_]+|\d+", secret) and len(secret) < 2 * _SHORT:
        return rf"(?<=[\"'`:]){secret}(?=[\"'`@])"
    return re.escape(secret) if len(secret) >= _SHORT else rf"(?<!\w){re.escape(secret)}(?!\w)"


@lru_cache(maxsize=64)
def _secrets_in(text: str) -> tuple[str, ...]:
    long_words = " ".join([word for word in text.split() if len(word) >= _SHORTEST_BY_SHAPE])
    found = [match["secret"] for match in _KNOWN_PREFIX.finditer(long_words)]
    runs = (match["secret"] for match in _LONG_RUN.finditer(long_words))
    # With slashes and no capital it is a path, and neither hex nor Base64.
    found += (run for run in runs if _looks_random(run) and not ("/" in run and run.islower()))
    found += _named_secrets("\n".join(_near_cues(text)))
    for body in _PRIVATE_KEY.findall(text):
        found += re.findall(r"[A-Za-z0-9+/=]{4,}", body.replace("\\n", "\n"))
    return tuple(secret for secret in found if not _NO_SECRET.fullmatch(secret) and not MASK.search(secret))


# These patterns are slow. Each needs one of a few words nearby, and most edits are far from those.
@lru_cache(maxsize=64)
def _named_secrets(near: str) -> tuple[str, ...]:
    sure = (match["secret"] for pattern in _SURE for match in re.finditer(pattern, near))
    likely = (match["secret"] for pattern in _IF_RANDOM for match in re.finditer(pattern, near))
    return (*sure, *filter(_looks_random, likely))


def _near_cues(text: str) -> list[str]:
    lines, lowered = text.split("\n"), text.lower()
    cues = [cue for cue in _CUES.split("|") if cue in lowered]
    cued = [row for row, line in enumerate(lowered.split("\n")) for cue in cues if cue in line]
    rows = {near for row in cued for near in range(max(row - 2, 0), min(row + 4, len(lines)))}
    return [lines[row] for row in sorted(rows)]


class Masker:
    """Knows the credentials of the texts it was made from, and hides them wherever they recur."""

    def __init__(self, *texts: str) -> None:
        self._texts = texts
        secrets = dict.fromkeys(secret for text in texts for secret in _secrets_in(text))
        self._masks = {secret: f"<masked-{number}>" for number, secret in enumerate(secrets, 1)}
        self._secrets = {mask: secret for secret, mask in self._masks.items()}
        longest_first = sorted(secrets, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(_occurrence, longest_first)) or "(?!)")

    @property
    def knows_any(self) -> bool:
        return bool(self._masks)

    def hide(self, text: str) -> str:
        """Also hides what is left of a credential where the text was shortened."""
        text = self._pattern.sub(lambda found: self._masks[found[0]], text)
        if not self._masks or not _ELLIPSIS.search(text):
            return text
        parts = _ELLIPSIS.split(text)
        for index in range(1, len(parts), 2):
            parts[index - 1] = self._without_start(parts[index - 1])
            parts[index + 1] = self._without_end(parts[index + 1])
        return "".join(parts)

    def for_model(self, text: str) -> str:
        return self.hide(_LITERAL.sub(self._own_only, text))

    def for_report(self, text: str) -> str:
        """Short values stay: they are how ty names the choices of a parameter."""
        return self.hide(_LITERAL.sub(lambda literal: self._own_only(literal, _SHORT), text))

    def _without_start(self, text: str) -> str:
        for secret, mask in self._masks.items():
            for length in range(min(len(secret), len(text)), _SHORTEST_PIECE - 1, -1):
                if text.endswith(secret[:length]):
                    return text[:-length] + mask
        return text

    def _without_end(self, text: str) -> str:
        for secret, mask in self._masks.items():
            for length in range(min(len(secret), len(text)), _SHORTEST_PIECE - 1, -1):
                if text.startswith(secret[-length:]):
                    return mask + text[length:]
        return text

    def _own_only(self, literal: re.Match[str], shortest: int = 0) -> str:
        """ty's messages quote the values of constants, which may come from a file that is never sent."""

        def shown(found: re.Match[str]) -> str:
            value = found[1] or found[0]
            return found[0] if len(value) < shortest or any(value in t for t in self._texts) else "..."

        return _VALUE.sub(shown, literal[0])

    def reveal(self, text: str) -> str:
        return MASK.sub(lambda found: self._secrets.get(found[0], found[0]), text)
