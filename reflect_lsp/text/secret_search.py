"""Finds the secrets of a text: those bound to a name, those in a well-known form, and long random ones."""

import re
from collections.abc import Iterator

from reflect_lsp.text.secret_bindings import Bindings
from reflect_lsp.text.secret_values import Range, Suspicion, is_alphabet, is_random, is_secret, suspicion_of
from reflect_lsp.text.spans import Span, merged

_WORD = r"""["']?(?P<secret>(?<=["'])[^"'\n]{1,200}|[^\s"'`]{1,200})"""
_CREDENTIAL = r"(?=(?P<secret>[\w.~+/=:|-]{8,4000}))"
_REST = r"[^\n|;&]{0,200}?(?:\\\r?\n[^\n|;&]{0,200}?){0,4}"
# A form's key has the words without which it cannot match, since looking for those is much quicker.
_PASSWORD_FORMS = {
    "://": r"""://[^\s/:"'{}]{0,100}:(?!\d+[/?])(?P<secret>[^\s"'`]{3,200}?)@"""
    r"""(?=[\w.\[${%-]+[^\s@"'`,]{0,200}(?![^\s"'`,]))""",
    "@tcp( @unix(": r""":(?P<secret>[^\s"'`:]{3,200})@(?:tcp|unix)\(""",
    "jdbc:oracle sqlplus": r"(?:thin:|sqlplus )\w{1,60}/(?P<secret>\S{3,100})@",
    "curl wget http": rf"(?:curl|wget|https?)(?= ){_REST} (?:-\w*u ?|-a |--(?:user|auth|proxy-user)[ =])"
    rf"""["']?[^\s:"']{{1,100}}:{_WORD}""",
    "mysql mariadb": rf"(?:mysql|mariadb){_REST} -p{_WORD}",
    "passw login": rf"echo (?:-n )?(?:[\"']?\w{{1,60}}:)?{_WORD}[\"']? ?\|"
    r"[^\n|]{0,200}(?:chpasswd|password-stdin|passwd --stdin)",
    # After a user's name, in any call: a word that obeys the usual rules for passwords.
    "', \",": r"""["'], ?["'](?=[^"']{0,40}\d)(?P<secret>[A-Z][A-Za-z0-9]{3,30}[!#$@*]\d{0,6}[!#$]?)["']""",
    ":5432:": r"(?m):5432:[\w*-]{1,60}:[\w*-]{1,60}:(?P<secret>\S{3,200})",
}
_TOKEN_FORMS = {
    "Bearer Basic": rf"(?:Bearer|Basic) {_CREDENTIAL}",
    "oken Bot Key bearer SSWS": rf"""["'`:]\s?(?:[Tt]oken|Bot|bearer|SSWS|Api-?Key) {_CREDENTIAL}""",
    "sshpass login mongo mosquitto": rf"(?:sshpass|login|mongo\w*|mosquitto_\w+)(?= ){_REST} -[pP] ?{_WORD}",
    "redis-cli sqlcmd ldap zip": rf"(?:redis-cli|sqlcmd|ldap\w+|zip)(?= ){_REST} -[aPw] {_WORD}",
    "htpasswd rabbitmqctl": rf"(?:htpasswd -\w*b\w* \S{{1,200}}|add_user) \w{{1,60}} {_WORD}",
}
_KEY_FORMS = {
    "://": r"://(?P<secret>[\w-]{12,200}):?(?:x-oauth-basic)?@",
    "$2 $argon $apr1 $6$ $5$ $1$": (
        r"\$(?:2[aby]\$\$?\d\d|argon2\w+\$\S{0,40},p=\d|apr1|[156])\$\$?(?P<secret>[\w./+$]{16,200})"
    ),
}
_FORMS = {Suspicion.PASSWORD: _PASSWORD_FORMS, Suspicion.TOKEN: _TOKEN_FORMS, Suspicion.KEY: _KEY_FORMS}
_INSERT = re.compile(r"(?i)\((?P<columns>[^()]{1,1000})\)\s{0,40}VALUES(?=\s{0,40}\()")
_ROW = re.compile(
    r"\s{0,40},?\s{0,40}\((?P<cells>(?:'[^'\n]{0,500}'|\w{1,40}\([^()]{0,500}\)|[^()']){1,500}+)\)"
)
_CELL = re.compile(r"(?:'(?P<text>[^'\n]*)'|\([^()]*\)|[^,])+")
_RUN = re.compile(r"[A-Za-z0-9+/_.-]{20,}+={0,2}")
_PROVIDER = re.compile(
    r"\b(?:(?:AKIA|ASIA)[0-9A-Z]{16}|(?:gh[pousr]_|github_pat_|glpat-|hf_|npm_|pypi-|AIza|xox[a-z]-|xapp-|whsec_"
    r"|[sr]k_(?:live|test)_|sk-|shp[a-z]{2}_|do[opr]_v1_|GOCSPX-|hv[sb]\.|SG\.|ya29\."
    r"|eyJ(?=[\w-]{8,200}\.eyJ))[\w.-]{15,}[\w-])"
)
_UNBROKEN = re.compile(r"[A-Za-z0-9+/_-]{24,}={0,2}")
_DIGEST = re.compile(
    r"(?i)sha(?:\d|\b|_)|md5|hash|digest|sum\b|integrity|commit|rev(?:ision|ert)?s?\b|\bref\b|etag|fingerprint|uuid|guid|h1:"
    r"|base64,|iVBORw0|ssh-|public|\bindex |(?:\b|_)(?:ids?|pk)\b|(?-i:[a-z]Id\b)|@$"
)
_ASSIGNED_OR_CUED = re.compile(
    r"""(?i)\w["']?\s*[:=]\s*b?["']?$|(?:key|token|secret|passw|credential).{0,40}[^.]$"""
)
_ORDERLY = re.compile(r"(.)\1{6}")
_LINK = re.compile(r"""(?://|href=|src=)[^\s"'<>]*$""")
_PEM = re.compile(r"-----BEGIN ([A-Z ]{1,40})-----")
_PEM_LINE = re.compile(r"\\[nr]|([A-Za-z0-9+/]{4,}={0,2})(?=[\r\n\"'\\]| *-----|$)|[A-Za-z0-9+/]+")
_LONGEST_PEM = 20_000
_MOST_REMEMBERED = 50_000
_remembered: dict[int, tuple[Span, ...]] = {}
"""The keys are the hashes of texts, so that no text is kept alive."""


def secret_ranges(text: str) -> tuple[Span, ...]:
    """Returns offsets in characters, in order and apart. No range holds a line break."""
    if hash(text) not in _remembered:
        if len(_remembered) > _MOST_REMEMBERED:
            _remembered.clear()
        bindings = Bindings(text)
        found = [*bindings.secrets(), *_in_known_forms(text), *_in_columns(text)]
        runs = _long_and_random(text)
        found += (run for run in runs if not (_may_be_a_name(text, run) and bindings.is_code))
        _remembered[hash(text)] = merged(Span(*place) for place in found)
    return _remembered[hash(text)]


def _may_be_a_name(text: str, place: Range) -> bool:
    """Returns True for a word that stands among other code, in no string or comment."""
    start, end = place
    before = text[max(start - 100, 0) : start].rpartition("\n")[2]
    is_among_code = before.strip() or text.startswith((",", " ", ":", "."), end)
    is_in_prose = re.search(r"""["'`#*]|//|\w=$""", before)
    return bool(is_among_code) and text[start:end].isidentifier() and not is_in_prose


def _in_known_forms(text: str) -> Iterator[Range]:
    for suspicion, forms in _FORMS.items():
        for cues, pattern in forms.items():
            for found in re.finditer(pattern, text) if any(cue in text for cue in cues.split()) else ():
                if is_secret(found["secret"], suspicion):
                    yield found.span("secret")


def _in_columns(text: str) -> Iterator[Range]:
    """SQL's INSERT binds values to names by their order."""
    for insert in _INSERT.finditer(text) if "VALUES" in text or " values " in text else ():
        columns, at = insert["columns"].split(","), insert.end()
        while row := _ROW.match(text, at):
            for column, cell in zip(columns, _CELL.finditer(text, *row.span("cells")), strict=False):
                if cell["text"] and is_secret(cell["text"], suspicion_of(column), column):
                    yield cell.span("text")
            at = row.end()


def _long_and_random(text: str) -> Iterator[Range]:
    """Finds random runs outside PEM blocks, and the lines of the private ones."""
    at = 0
    while True:
        begin = _PEM.search(text, at)
        for run in _RUN.finditer(text, at, begin.start() if begin else len(text)):
            yield from _in_run(text, run)
        if not begin:
            return
        at = begin.end()
        end = text.find("-----", at, at + _LONGEST_PEM)
        if text.startswith("-----END", end) or end < 0:
            lines = _PEM_LINE.finditer(text, at, end if end > 0 else at + _LONGEST_PEM)
            body = [line for line in lines if line[1] and (end > 0 or is_random(line[1]))]
            if "PRIVATE" in begin[1] and any(is_random(line[1]) or line[1].startswith("MI") for line in body):
                yield from (line.span() for line in body)
            at = end if end > 0 else body[-1].end() if body else at


def _in_run(text: str, run: re.Match[str]) -> Iterator[Range]:
    for found in _PROVIDER.finditer(text, *run.span()):
        if is_random(found[0]) or (found[0].startswith(("AKIA", "gh")) and "xxxx" not in found[0].lower()):
            yield found.span()
    for found in _UNBROKEN.finditer(text, *run.span()):
        value, before = found[0][:200], text[max(found.start() - 100, 0) : found.start()].rpartition("\n")[2]
        longest = max(map(len, re.split(r"[/_-]", value)))
        is_mixed = min(sum(map(str.isupper, value)), sum(map(str.islower, value))) > len(value) / 7
        is_a_hook = bool(re.search(r"(?i)hook|/bot", before + value))
        # What has one case and stands alone is nearly always a digest, a commit or an id.
        is_bound = longest >= 32 and _ASSIGNED_OR_CUED.search(before)
        is_in_a_hook = is_a_hook and longest >= 20 and _LINK.search(before)
        if longest < 12 or not (is_mixed or is_bound or is_in_a_hook):
            continue
        if _ORDERLY.search(value) or is_alphabet(value) or not is_random(value, share=0.55):
            continue
        is_in_a_name = re.match(r"\(| ?= |\.\w{2,5}\b", text[found.end() : found.end() + 7])
        is_a_path = _LINK.search(before) and not re.search(r"[?&]\w+=$", before)
        is_public = is_a_path or _DIGEST.search(before[-50:]) or _DIGEST.match(value)
        if is_a_hook or not (is_in_a_name or is_public):
            yield found.span()
