"""Hiding what looks like a credential before code is sent."""

import re

MASK = re.compile(r"<masked-\d+>")

_QUOTED = (
    r"""[rbufRBUF]{0,2}(?P<quote>"{3}|'{3}|["'])(?P<secret>(?:\\.|(?!(?P=quote))[^\\\r\n]){3,})(?P=quote)"""
)
_STRING = r"""["'][^"'\n]{0,100}["']"""
_LOOKUP = r"(?:getenv|get|setdefault|config|env|env\.str)\(\s*"
_DEFAULT = r"(?:default|fallback)\s*=\s*"
# From a name to its value: `=`, `==`, `"]: ` or an annotation, then perhaps a wrapper or a lookup's default.
_TO_VALUE = (
    r"""(?:["']\]?\s*[:=]=?|\s*:\s*[\w\[\]|. ]{1,40}=|\s*[=!:]=?)[\s(]*"""
    rf"(?:[\w.]*secret\w*\(|[^\n]{{0,80}}?(?:\b{_DEFAULT}|[)\]] or |{_LOOKUP}{_STRING},\s*))??"
)
# Under a name with such an ending, a value describes a credential and is none.
_ENDING = r"(?![_-]?(?:field|name|url|uri|path|file|prompt|label|env|var|header|type|kind|error|message|msg))\w{0,20}"
_CERTAIN = rf"(?:pass(?:word|wd|phrase)|pwd|secret|(?:api|access|private|signing)[_-]?key){_ENDING}|_pass"
_LIKELY = rf"(?:token|key|credential|auth|salt|dsn|cookie){_ENDING}"


def _value_of(name: str) -> list[re.Pattern[str]]:
    return [
        re.compile(rf"(?i)(?:{name}){_TO_VALUE}{_QUOTED}"),
        re.compile(
            rf"""(?i){_LOOKUP}["'][\w.]{{0,40}}?(?:{name})["'](?:,\s*(?:{_DEFAULT})?|\) or ){_QUOTED}"""
        ),
    ]


_SURE = [
    *_value_of(_CERTAIN),
    re.compile(rf"(?i)(?:auth\s*=\s*|auth|login|authenticate)\(\s*(?:{_STRING}|[\w.]+),\s*{_QUOTED}"),
    re.compile(r"""(?i)[;"']\s*(?:password|pwd)=(?P<secret>[^\s;"'{}%]{4,})[;"']"""),
    re.compile(r"://[^\s/:@\"']{0,100}:(?P<secret>[^\s/\"'{}]{3,200})@"),
    re.compile(
        r"(?i)(?:password|passwd|pwd|secret|token|api_?key)=(?P<secret>(?=[^\s]{0,40}\d)[\w+/%!-]{8,})(?![\w(.\[])"
    ),
    re.compile(
        r"(?i)#.{0,80}?(?:password|passwd|secret|token|api[ _]?key)\s*[:=]\s*(?P<secret>(?=\S*\d)\S{6,})"
    ),
    re.compile(r"(?:Bearer|Basic) (?P<secret>(?=[\w.~+/=-]*[\d=])[\w.~+/=-]{12,})"),
    re.compile(
        r"\b(?P<secret>(?:AKIA|ASIA)[0-9A-Z]{16}|(?:gh[pousr]_|github_pat_|glpat-|hf_|npm_|pypi-|AIza|xox[a-z]-"
        r"|[sr]k_(?:live|test)_|sk-)[\w-]{16,}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)"
    ),
]
_IF_RANDOM = [*_value_of(_LIKELY), re.compile(r"(?<![A-Za-z0-9+/])(?P<secret>[A-Za-z0-9+/]{32,}={0,2})")]
_NO_SECRET = re.compile(r"(?i)\{.*\}|%s|\W+|password|secret|(?-i:[A-Z]+(?:_[A-Z]+)+)")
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
        return rf"(?<=[\"':]){secret}(?=[\"'@])"
    return re.escape(secret) if len(secret) >= _SHORT else rf"(?<!\w){re.escape(secret)}(?!\w)"


class Masker:
    """Knows the credentials of the texts it was made from, and hides them wherever they recur."""

    def __init__(self, *texts: str) -> None:
        self._texts = texts
        secrets: dict[str, None] = {}
        for text in texts:
            found = [match["secret"] for pattern in _SURE for match in pattern.finditer(text)]
            found += filter(_looks_random, (m["secret"] for p in _IF_RANDOM for m in p.finditer(text)))
            for body in _PRIVATE_KEY.findall(text):
                found += re.findall(r"[A-Za-z0-9+/=]{4,}", body.replace("\\n", "\n"))
            secrets |= dict.fromkeys(secret for secret in found if not _NO_SECRET.fullmatch(secret))
        self._masks = {secret: f"<masked-{number}>" for number, secret in enumerate(secrets, 1)}
        self._secrets = {mask: secret for secret, mask in self._masks.items()}
        longest_first = sorted(secrets, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(_occurrence, longest_first)) or "(?!)")

    def hide(self, text: str) -> str:
        return self._pattern.sub(lambda found: self._masks[found[0]], _LITERAL.sub(self._own_only, text))

    def _own_only(self, literal: re.Match[str]) -> str:
        """ty's messages quote the values of constants, which may come from a file that is never sent."""
        return _VALUE.sub(
            lambda v: v[0] if any((v[1] or v[0]) in t for t in self._texts) else "...", literal[0]
        )

    def reveal(self, text: str) -> str:
        return MASK.sub(lambda found: self._secrets.get(found[0], found[0]), text)
