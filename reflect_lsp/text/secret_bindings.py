"""Finds the values that a text binds to a name, key, parameter or call that speaks of a secret.

No grammar is used, since the text may be in any language, or be prose or a test's output. Each search starts at
such a name and reads a bounded stretch after it, so the time is linear.
"""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from reflect_lsp.text.secret_values import Range, Suspicion, is_random, is_secret, suspicion_of, words_of

_CUE = re.compile(
    r"p(?:ass|w|sk|in\b|at\b|epper|do\b)|s(?:ecret|alt|ess|ig|eed)|key|token|c(?:red|ookie|rypt|ipher|onnect)|auth"
    r"|dsn|jwt|hmac|fernet|login|bearer|mnemonic|identified by|mysqli"
)
_NAME_START = re.compile(r"[\w.-]{0,60}")
_NAME_END = re.compile(
    r"[\w-]{0,60}(?:\.(?:new|encode|decode|verify|hash\w*|compare\w*|value|data|equals)\b)?"
)
_TAKES_A_SECRET = re.compile(
    r"\b(?:fernet|hmac|jwt|sign|signer|signed|\w*crypt|\w*cipher\w*|cookie (?:parser|store)|secret key spec)\b"
)
_TAKES_A_USER_FIRST = re.compile(r"(?:auth|authenticate|authentication(?: token)?|login|credentials?)$")
_CONNECTS = re.compile(r"(?:connect|connection|pdo|mysqli)$")
_LOOKS_UP = re.compile(r"(?:^|\.)_?(?:get|read|load|fetch|find|has|is|require|delete|remove|test|ask|prompt)")
_SETS = re.compile(r"pass(?:word|wd|phrase)$|\b(?:set|with) |secret")

_CLOSE = r"""(?:\\?["'`]|\*\*)?[\])]{0,2}"""
_TYPE = r"(?:\??:[ \t]*[\w&'\[\]|.<>?, ]{1,40}?[ \t]|[ \t]+(?:string|\[\]byte|text)[ \t]|\[\w*\]| \{ get; [\w; ]*\})"
_OPERATOR = r"(?:=>|[=!]==?|[:?+]?=|\|\|=?|\?\?=?|<-|:-(?=\S)|:(?!:)(?:\*\*)?)"
_ASSIGNS = re.compile(rf"{_CLOSE}(?:{_TYPE}[ \t]*=(?![=>])|[ \t]{{0,40}}{_OPERATOR})[ \t]{{0,40}}")
_PAIRS = re.compile(
    r"""["']?(?:[ \t]*\r?\n)?[ \t]{1,40}(?:value|content|default)[:=][ \t]*"""  # name="password" value="…"
    r"""|["'],\s{0,40}["'](?:value|Value|ParameterValue)["']: ?"""
    r"""|["'] \{[^{}]{0,200}?\b(?:default|value) {1,20}= """  # A variable of Terraform
    r"|</key>\s{0,40}<string>"
)
_TAG_END = re.compile(r"""["']?(?: [\w:]+="[^"<>\n]{0,40}"){0,3}>\s{0,40}(?:<value>|<!\[CDATA\[)?""")
_TAG_TEXT = re.compile(r"[^<\r\n]{1,2000}?(?=(?:\]\]>)?\s{0,40}</)")
_NEXT_ARGUMENT = re.compile(
    r"""["'](?:,\s{0,40}|\)? (?:or|to|\|\||\?\?|\?:) |\) \{ |\)\s{0,40}(?=\.\w*(?:or|Or)))"""
)
_OPENS_A_VALUE = re.compile(r"""["'] ?(?::|=>) ?["']$""")
_QUOTED_KEY = re.compile(r"""(["'])[\w.-]{1,80}\1 ?(?::|=>)""")
_SPACE = re.compile(r"[ \t]{1,40}")
_TOLD = re.compile(r"""(?i)[`*]{0,2}(?: [\w'-]{1,20}){0,4}? (?:is|was|to|now|\|):? {1,30}(?:now )?| \(?""")
_AMONG_CLASSES = re.compile(r"""\sclass(?:Name)?=["'][\w :/.-]*$""")
_BRACED = r"\{(?:[^{}]|\{[^{}]*\})*\}"
_IN_CLASS_EXPRESSION = re.compile(rf"""[\s:]class(?:Name)?=(?:"[^"<>]*|\{{(?:[^{{}}]|{_BRACED})*)$""")
_UTILITY_CLASS = re.compile(r"""(?:[a-z]+:)*(?:[a-z]+-)+\d{1,3}(?:xl)?(?:[./]\d{1,2})?[\s"'`]""")
_PSEUDO_CLASS = re.compile(
    r":(?:focus|hover|active|visited|link|target|checked|disabled|enabled|(?:in)?valid|required|optional|empty"
    r"|placeholder|autofill|read|user|first|last|only|nth|not|is|has|where|before|after|-webkit|-moz)"
    r"(?:-[a-z]+){0,3}(?=[ ,.:(>{])(?=[^\n;]{0,200}?(?:\{|,\r?\n))"
)
"""Matches in a CSS selector, which a rule or another selector follows."""
_BINDS_IN_TAG = re.compile(r"""<[A-Za-z](?:"[^"]*"|[^<>"])*\s(?:(?:v-bind|v-model)?:|\[)[\w-]+$""")
"""Matches up to the end of an attribute's name whose value Vue or Angular reads as code."""
_MEMBER = re.compile(r'\]?="\$?[A-Za-z_]+(?:\??\.[A-Za-z_]+)+"')
_DIRECTIVE = re.compile(r"(?i)[ \t]*(?:ENV|ARG|setx?(?: -\w+)?|setenv|machine .*|login \S+|)[ \t]*")

_CLOSED = re.compile(r"""\w\w'(?=\w)|"(?:\\.|[^"\\])*+"|'(?:\\.|[^'\\])*+'|\\.""")
_STARTS_LINE = re.compile(r"[\s\ufeff]*(?:# |// )?(?:- )?(?:export |ENV |name: )?")
_REST_OF_LINE = re.compile(
    r"(?:\S{1,4000}+ (?![ #;\\]))" r"{0,12}\S{1,4000}+(?=[ \t]*(?:[ \t][#;\\].*)?\r?$)", re.MULTILINE
)
_OPERATION = re.compile(r"[(\[{]|^\d+$|^[\d.]+[-+*/]")
_BARE = re.compile(r"""[^\s"'`]{1,4000}""")
_BARE_IN_TEXT = re.compile(r"""(?:[^\s"'`;,<>\\&]{1,500}+(?:&(?!\w{1,40}[=;]))?){0,8}""")
_LINE_END = re.compile(r"[ \t]*(?:[ \t][#;\\].*)?\r?$", re.MULTILINE)
_BLOCK = re.compile(r"(?:[|>][+-]?|<<[~-]?['\"]?\w+['\"]?)?[ \t]*\r?\n")
_ITEM = re.compile(r"""([ \t]*)(?:- )?(?:["']?([\w.-]+)["']?: +)?["']?([^\s"']*).*\n?""")
_EXPRESSION = re.compile(
    r"[!&*@$:(\[{-]*[A-Za-z_][\w$]*(?:(?:\??\.|::|->)[A-Za-z_]\w*)*[!?]?(?:[(\[<].*|[)\]},;:]*)"
)
_CODE = re.compile(
    r"^[ \t]*(?:(?:def|func|fn|fun|function|class|interface|struct|type|model|message) [\w(]|(?:import|package|using) "
    r"[\w{(\"'*]|from [\w.]+ import |(?:const|let|var|val|public|private|return) [\w{]|<\?php)",
    re.MULTILINE,
)
_NAME_IN_USE = re.compile(r"""(?<![=:"'\w])(?<![=:] )\w+""")

_MOST_READ = 8000
"""At most this many characters of an expression are read."""
_MOST_READ_NESTED = 60
_DEEPEST = 8
_STRING = (
    r"""(?:[rbufRBUFLNE]{1,2}|@)?(?:(?P<long>"{3}|'{3}|`)(?P<lines>(?s:.){0,4000}?)(?P=long)"""
    r"""|(?P<quote>\\?["'])(?P<text>(?:\\.|[^\\\r\n]){0,4000}?)(?P=quote))"""
)
_QUOTED = re.compile(_STRING)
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
class _Bracket:
    suspicion: Suspicion
    """Applies to the values that stand directly in the bracket."""
    later: Suspicion
    """Applies to the values after its next comma."""


class Bindings:
    def __init__(self, text: str) -> None:
        self._text = text
        self._ends = deque([0, 0, 0], maxlen=3)
        """The last few long expressions ended here. One that lies within all of them is not read far."""

    def secrets(self) -> Iterator[Range]:
        text, end = self._text, 0
        # This keeps each offset, which `str.lower` does not.
        for cue in _CUE.finditer(text.encode("ascii", "replace").lower().decode()):
            if cue.start() >= end:
                start = cue.start() - _length(_NAME_START, text[max(cue.start() - 60, 0) : cue.start()][::-1])
                end = cue.end() + _length(_NAME_END, text, cue.end())
                for found in self._bound_to(start, end):
                    yield found
                    end = found[1] if found[0] <= end + 3 else end

    def _bound_to(self, start: int, end: int) -> Iterator[Range]:
        text = self._text
        name = text[start:end].removesuffix(".equals")
        if text.startswith("(", end):
            yield from self._arguments(name, end)
            return
        before = text[max(start - 120, 0) : start].rpartition("\n")[2]
        # In prose and in headings, the words of a name stand apart.
        spaced = re.search(r"(?i)\b(?:api|access|secret|license) $", before)
        suspicion = suspicion_of(spaced[0] + name if spaced else name)
        member = _MEMBER.match(text, end)
        is_code = member and suspicion_of(member[0]) and _BINDS_IN_TAG.search(text, max(end - 400, 0), end)
        if not suspicion or is_code:
            return
        if found := _PAIRS.match(text, end) or _ASSIGNS.match(text, end):
            is_no_key = ":" in found[0] and re.search(r"""\? ["']?$|\bcase ["']?$|/$""", before)
            if not (is_no_key or _PSEUDO_CLASS.match(text, found.end() - 1)):
                yield from self._value(name, found.end(), suspicion, before)
        elif "<" in before and (found := _TAG_END.match(text, end)):
            inner = _TAG_TEXT.match(text, found.end())
            if inner and is_secret(inner[0], suspicion if before.endswith("<") else suspicion.lowered, name):
                yield inner.span()
        elif found := _NEXT_ARGUMENT.match(text, end):
            if "," in found[0] and (_OPENS_A_VALUE.search(before) or _QUOTED_KEY.match(text, found.end())):
                return
            is_first = re.search(r"""\(\s*["']$""", before) or "," not in found[0]
            is_setting = is_first and (not name.islower() or "." in name or re.search(r"set|put", before))
            is_setting = is_setting or name.startswith("--")
            yield from self._literals(name, found.end(), suspicion if is_setting else suspicion.lowered)
        elif (found := _SPACE.match(text, end)) and name != "pass" and not before.endswith("/"):
            yield from self._after_space(name, found.end(), suspicion, before)

    def _arguments(self, name: str, at: int) -> Iterator[Range]:
        words = " ".join(words_of(name))
        if _TAKES_A_USER_FIRST.search(words):
            first, later = Suspicion.KEY, Suspicion.PASSWORD
        elif _CONNECTS.search(words):
            first, later = Suspicion.NONE, Suspicion.TOKEN
        elif _TAKES_A_SECRET.search(words):
            first = later = Suspicion.TOKEN
        else:
            first = min(suspicion_of(name), Suspicion.KEY) if _LOOKS_UP.search(name) else suspicion_of(name)
            later = first.lowered
            first = first if _SETS.search(words) else later
        if later:
            yield from self._literals(name, at + 1, first, _Bracket(first, later))

    def _after_space(self, name: str, at: int, suspicion: Suspicion, before: str) -> Iterator[Range]:
        """Reads an option, a directive such as `requirepass` or SQL's `PASSWORD`, or a sentence."""
        text, bare = self._text, _BARE.match(self._text, at)
        is_option = name.startswith("-") and not text.startswith("-", at)
        # An expression may hold any code, so there both words have to look like classes.
        are_classes = "-" in name and not is_option and _UTILITY_CLASS.match(text, at)
        if _AMONG_CLASSES.search(before) or (are_classes and _IN_CLASS_EXPRESSION.search(text, at - 400, at)):
            return
        is_a_word = name.lower() in ("password", "passwords", "secret", "secrets") and not name.isupper()
        if _QUOTED.match(text, at):
            yield from self._literals(name, at, suspicion.lowered if text[at] == "`" else suspicion)
        elif bare and is_option:
            yield from self._bare(name, at, _bare_end(text, at), suspicion)
        elif bare and _DIRECTIVE.fullmatch(before) and _LINE_END.match(text, bare.end()):
            is_prose = is_a_word and not before.strip()
            yield from self._bare(name, at, bare.end(), suspicion.lowered if is_prose else suspicion)
        else:
            for start in (at, *(told.end() for told in [_TOLD.match(text, at - 1)] if told)):
                if quoted := _QUOTED.match(text, start):
                    yield from _secret_lines(text, _inside_of(quoted), suspicion.lowered, name)
                else:
                    yield from self._bare(name, start, _bare_end(text, start), suspicion.lowered)

    def _value(self, name: str, at: int, suspicion: Suspicion, before: str) -> Iterator[Range]:
        text = self._text
        if block := _BLOCK.match(text, at):
            if not before.strip(" \t-\"'\ufeff") or block[0].strip():
                yield from self._block(name, block, suspicion, len(before))
            elif text[at - 1] == ":":
                return
        elif not _QUOTED.match(text, at) and (bare := list(self._unquoted(name, at, suspicion, before))):
            yield from bare
            return
        if text.startswith(("(", "["), at) and _TAKES_A_USER_FIRST.search(name.lower()):
            yield from self._arguments(name, at)
        else:
            yield from self._literals(name, at, suspicion)

    def _unquoted(self, name: str, at: int, suspicion: Suspicion, before: str) -> Iterator[Range]:
        """Reads a value as in YAML, a shell, a connection string or a log."""
        text, line = self._text, _REST_OF_LINE.match(self._text, at)
        if line and _STARTS_LINE.fullmatch(before) and not line[0].endswith((",", ";")):
            if " " not in line[0] or not (self.is_code or text[at - 1] == "=" or re.search(r"[=(]", line[0])):
                yield from self._bare(name, at, line.end(), suspicion)
            if " " not in line[0]:
                return
        is_tight = text[at - 1] in "=-"
        yield from self._bare(name, at, _bare_end(text, at), suspicion if is_tight else suspicion.lowered)

    def _bare(self, name: str, start: int, end: int, suspicion: Suspicion) -> Iterator[Range]:
        value = self._text[start : min(end, start + 200)]
        if is_secret(value, suspicion, name) and not self._is_name(value):
            yield start, end

    def _block(self, name: str, head: re.Match[str], suspicion: Suspicion, indent: int) -> Iterator[Range]:
        """Reads what is indented under a key, or stands in a here-document."""
        at, is_text, window = head.end(), bool(head[0].strip()), self._window(head.end())
        while at < head.end() + window:
            item = _ITEM.match(self._text, at, at + _MOST_READ)
            if not item or not item[3] or (len(item[1]) <= indent and not item[0].lstrip().startswith("- ")):
                break
            is_direct = item[2] in ("value", "default") or (is_text and not item[2])
            here = suspicion if is_direct else suspicion.lowered
            if item[2] and not is_direct and not name.lower().endswith("s"):
                here = Suspicion.KEY
            if is_secret(item[3], here, name) and not self._is_name(item[3]):
                yield item.span(3)
            at = item.end()
        self._note_stretch(head.end(), at)

    def _note_stretch(self, start: int, end: int) -> None:
        if end - start > 2 * _MOST_READ_NESTED and self._window(start) == _MOST_READ:
            self._ends.append(end)

    def _window(self, at: int) -> int:
        return _MOST_READ_NESTED if min(self._ends) > at else _MOST_READ

    def _literals(
        self, name: str, at: int, suspicion: Suspicion, call: _Bracket | None = None
    ) -> Iterator[Range]:
        text, window = self._text, self._window(at)
        if around := _open_quote(text, at):
            # The name is in a string, as in `input("Password: ")`, and so its value ends with that string.
            window = max(text.find(around, at, at + window) - at, 0)
        expression = _Expression(name, suspicion, call)
        for string, here in expression.strings(text, at, at + window):
            yield from _secret_lines(text, string, here, name)
        self._note_stretch(at, expression.end)

    def _is_name(self, value: str) -> bool:
        """Returns True for an identifier or an expression, which is never masked."""
        if not _EXPRESSION.fullmatch(value):
            return self.is_code and bool(_OPERATION.search(value)) and not is_random(value)
        head = re.findall(r"\w+", value)[0]
        if self.is_code and head in self._names:
            return True
        if is_random(head) or (not self.is_code and is_random(value, share=0.55)):
            return False
        if re.search(r"^[$*&!:]|[(\[<]|::|->|^(?:var|local|data|module|self|this)\.", value):
            return True
        is_attribute = "." in value and bool(suspicion_of(value))
        return is_attribute or (self.is_code and not re.search(r"[0-9]", value))

    @cached_property
    def is_code(self) -> bool:
        return bool(_CODE.search(self._text))

    @cached_property
    def _names(self) -> set[str]:
        return set(_NAME_IN_USE.findall(self._text))


class _Expression:
    """Reads what follows a name's `=` or `(`, however it is nested or continued."""

    def __init__(self, name: str, suspicion: Suspicion, call: _Bracket | None) -> None:
        self._suspicion, self._is_plural, self._call = suspicion, name.lower().endswith("s"), call
        self._stack = [call or _Bracket(suspicion, suspicion)]
        self._previous = ""
        """Holds the last token, and is empty at the start and after a string."""
        self._key = ""
        self.end = 0

    def strings(self, text: str, start: int, limit: int) -> Iterator[tuple[Range, Suspicion]]:
        words = 0
        for token in _TOKEN.finditer(text, start, start + _MOST_READ):
            word, self.end = token[0], token.end()
            if token.start() >= limit:
                return
            if token["quote"] or token["long"]:
                if self._is_outermost or self._previous == "?" or not _AFTER_A_KEY.match(text, self.end):
                    yield _inside_of(token), self._of_a_string()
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
        return here.lowered if self._is_outermost and self._previous not in _JOINS else here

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
            top.later = top.later.lowered if top is self._call else top.later
        elif word in ("=", ":", "=>") and not self._is_outermost:
            self._key = self._previous or "a string"
        elif word == "=" and self._previous not in _DEFAULTS:
            return False
        return 0 < len(self._stack) <= _DEEPEST

    def _opened(self, bracket: str, outer: Suspicion) -> _Bracket:
        is_called = re.fullmatch(r"\w+|[)\]]", self._previous) and self._previous not in _JOINS
        callee = self._previous if is_called else ""
        if callee and bracket == "[":
            return _Bracket(Suspicion.NONE, Suspicion.NONE)
        if _WRAPPER.search(callee) or (not callee and (bracket == "(" or self._is_plural)):
            return _Bracket(outer, outer if self._is_plural else outer.lowered)
        if _HAS_A_DEFAULT.search(callee):
            return _Bracket(min(outer, Suspicion.KEY), outer)
        return _Bracket(outer.lowered, outer.lowered)


def _inside_of(string: re.Match[str]) -> Range:
    return string.span("lines" if string["long"] else "text")


def _open_quote(text: str, at: int) -> str:
    """Returns the quote of the string that a place is in, as far as its line tells."""
    _, is_near, line = ("\n" * (at < 200) + text[max(at - 200, 0) : at]).rpartition("\n")
    unclosed = re.search(r"""["']""", _CLOSED.sub("", line)) if is_near else None
    return unclosed[0] if unclosed else ""


def _length(pattern: re.Pattern[str], text: str, at: int = 0) -> int:
    found = pattern.match(text, at)
    return len(found[0]) if found else 0


def _bare_end(text: str, at: int) -> int:
    return at + len(text[at : at + _length(_BARE_IN_TEXT, text, at)].rstrip(".)}]"))


def _secret_lines(text: str, inside: Range, suspicion: Suspicion, name: str) -> Iterator[Range]:
    if suspicion:
        for line in re.compile(r"\S(?:[^\r\n]*\S)?").finditer(text, *inside):
            if is_secret(line[0], suspicion, name):
                yield line.span()
