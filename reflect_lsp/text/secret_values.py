"""Judges whether a value is a secret, by the name that it is bound to and by how random it is."""

import re
from enum import IntEnum
from functools import lru_cache
from itertools import pairwise

Range = tuple[int, int]


class Suspicion(IntEnum):
    """Grades what a value's place says of it. The less that says, the more random a secret has to look."""

    NONE = 0
    KEY = 1
    """A `key` or a `session` is usually harmless, so only a random value counts."""
    TOKEN = 2
    """Any value counts but plain words."""
    PASSWORD = 3
    """Any value counts but a label or a placeholder."""

    @property
    def lowered(self) -> "Suspicion":
        """Returns the suspicion of a value that is only near a name, or that the name does not surely mean."""
        return min(self, Suspicion.TOKEN)


def _any_of(words: str) -> re.Pattern[str]:
    return re.compile(rf"(?:^| )(?:{words})s?$")


# These are matched against the last words of a name, in lower case with spaces between them.
_PASSWORD_NAME = _any_of(
    r"\w*(?:pass ?(?:word|wd|phrase|code)|secret)|psk|(?:require|store|key|db|ssh|bind|root)(?:pass|pw)|masterauth"
    r"|(?!first|second|last|next|one|single|render|by|should|all|test)\w+ (?:pass|pwd?)|identified by"
    r"|(?:api|secret|access|private|signing|encryption|master|licen[cs]e|auth|hmac|jwt|shared|account) ?key"
    r"|(?:api|auth|access|bot|refresh|bearer|admin|secret) ?token|secret key base"
)
_TOKEN_NAME = _any_of(
    r"\w*(?:token|credential|salt)|cred|pass|pwd?|pin|\w+ pat|pepper|auth|authorization|bearer|jwt|mnemonic"
    r"|(?:app|client|service|subscription|deploy|admin|write|webhook|aes|crypto|cipher|sign) ?key"
)
_KEY_NAME = re.compile(
    r"pass(?:word|wd|phrase)|secret|token|credential|keys?\b|\b(?:auth|cookie|sess\w*|sig|signature|hmac|seed|dsn)\b"
)
_VARIANT = re.compile(
    r"(?: (?:\d+|v|prod|production|live|dev|test|staging|old|new|default|value|data|str|string|bytes|b|base|hex"
    r"|plain|raw|hash|fallbacks?|confirm|confirmation))+$"
)
_HARMLESS_NAME = re.compile(r"\b(?:pub(?:lic|lishable)?|foreign|primary|sort|cache) ?key")

_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")
_UNSPEAKABLE = re.compile(r"^[^aeiouy]+$|[^aeiouy]{6}|q[^ul]|[jvx][bdfgjkqvwxz]|[cfgkpw][qxz]|[fgkpwz][jv]")
_TEMPLATE = re.compile(
    r"[$#]\{|\{[{%]|\{[\w.\[\]()'\"!:]*\}|<[%?]|%\(\w+\)|^\$\(|^\$[A-Za-z_]+$|^\$[A-Z_0-9]+$|(?:^|\W)%[sdv](?:\W|$)|<masked-|^[,;)]|^--|^\+\w+\+"
)
_PLACEHOLDER = re.compile(
    r"(?i)[\W_]*|(.)\1*|<.*>|\[[\w ]*\]|([%@]|__)\w+\2|.*(?:x{5}|\*{3}|\.\.\.|…|:)"
    r"|(?:your|insert|enter)[\W_][\D]*|\D*[\W_]here"
    r"|(?:change|replace)[\W_]?(?:me|this|it)|true|false|null|none|nil|undefined|yes|off|string|text|example|redacted"
    r"|required|optional|hidden|inherit|(?:new|current)-password|(?:my|the)?[\W_]?(?:pass(?:word)?|secret|token)"
)
_ADDRESS = re.compile(
    r"[\w+:]+://.*|(?:~|\.{0,2})(?:/[a-z_.:-][\w.:-]*)+/?|[\w./-]+\.(?:pem|key|crt|json|txt|ya?ml|html|env|p12|jks)"
    r"|[a-z0-9.+_-]+[@.][a-z0-9.-]*\b(?:com|org|net|io|local|internal)(?::\d+)?"
    r"|(?:[\w@/-]+[@:])?[\^~<>=v]*\d+(?:\.[\dx]+)+\S{0,12}|sha\d+[-:].*|.*\]\(http.*"
    r"""|(?:input|meta)?\[(?:name|type|id|autocomplete)=\\?["']?[A-Za-z_-]+\\?["']?\]"""  # A selector of CSS
)
_VARIABLE = re.compile(r"[A-Z][A-Z0-9]*(?:_+[A-Z0-9]+)+")
_SENTENCE = re.compile(
    r"^[^a-z]|[^ -~]|[.:?]$|[,:] |"
    r"(?i:\b(?:pass\w*|secrets?|tokens?|keys?|is|be|not|no|must|the|to|of|or|for|invalid)\b)"
)
_SHORT_PIECES = 2.8
"""Case and digits part a name into longer pieces than this, on average, and a random text into shorter."""
_JUDGED = 120
"""A value's start is enough to judge it by."""
_LEET = re.compile(r"[A-Za-z][0-9]+[A-Za-z]|[A-Za-z][0-9]{2,}\b")


def words_of(name: str) -> list[str]:
    return [piece.lower() for piece in _PIECE.findall(name)]


@lru_cache(maxsize=4096)
def suspicion_of(name: str) -> Suspicion:
    """The last word decides: a `db_password` is one, and a `password_field` only describes one."""
    words = " ".join(words_of(name))
    head = _VARIANT.sub("", words)
    if _HARMLESS_NAME.search(words):
        return Suspicion.NONE
    if _PASSWORD_NAME.search(head):
        return Suspicion.PASSWORD
    if _TOKEN_NAME.search(head):
        return Suspicion.TOKEN
    return Suspicion.KEY if _KEY_NAME.search(words) else Suspicion.NONE


def is_random(value: str, share: float = 0.36) -> bool:
    """Returns True when much of a value is neither words nor numbers that stand apart."""
    noise = total = 0
    for run in re.findall(r"[A-Za-z0-9]+", value):
        pieces = words_of(run)
        total += len(run)
        is_hexadecimal = len(run) > 7 and len(pieces) > 2 and re.fullmatch(r"[0-9a-f]+|[0-9A-F]+", run)
        if is_hexadecimal or 10 <= len(run) < _SHORT_PIECES * len(pieces):
            noise += len(run)
        elif len(pieces) > 2 or (len(run) > 7 and not run.isdigit()):
            noise += sum(len(piece) for piece in pieces if len(piece) < 3 or _UNSPEAKABLE.search(piece))
    return total >= 8 and noise >= max(5, share * total)


def is_alphabet(value: str) -> bool:
    """Returns True for characters that are mostly in order, or too many to be all different by chance."""
    steps = sum(0 < ord(second) - ord(first) <= 2 for first, second in pairwise(value))
    return steps >= 0.6 * len(value) or len(set(value)) == len(value) >= 32


def is_secret(value: str, suspicion: Suspicion, name: str = "") -> bool:
    value = value[:_JUDGED]
    if len(value) < 4 or _TEMPLATE.search(value) or _PLACEHOLDER.fullmatch(value):
        return False
    if suspicion < Suspicion.PASSWORD and (" " in value or not value.isascii()):
        return False
    if _ADDRESS.fullmatch(value):
        return False
    if " " in value:
        return not _SENTENCE.search(value) or ("phrase" in name.lower() and bool(_LEET.search(value)))
    if suspicion <= Suspicion.KEY:
        is_long = bool(suspicion) and len(value) >= 12 and "\\" not in value
        return is_long and is_random(value, share=0.55) and not is_alphabet(value)
    if is_random(value):
        return True
    if _VARIABLE.fullmatch(value):
        return False
    if suspicion == Suspicion.PASSWORD:
        is_capitalized = (bare := value.lstrip("'\"`")) == bare.capitalize()
        is_worded = is_capitalized or not value.isascii() or re.fullmatch(r"[A-Z]+-[A-Za-z]+", value)
        is_label = is_worded and not re.search(r"[0-9!@#$%&*]", value)
        return not is_label and not set(words_of(value)) <= set(words_of(name))
    if "pin" in words_of(name) and value.isdigit():
        return True
    names_a_secret = re.fullmatch(r"[a-z_.-]+[12]?|.*[\"'\[].*", value) and suspicion_of(value)
    mixes_in_digits = re.search(r"[A-Za-z]\W?[0-9]|[0-9][A-Za-z]", value)
    return len(value) >= 7 and not names_a_secret and bool(mixes_in_digits)
