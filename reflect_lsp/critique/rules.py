"""Reads the critics' files and a team's guidance, and decides which rules are in force for a project."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, fields, replace
from functools import cache
from importlib.resources import files as packaged
from pathlib import Path
from string import Template
from typing import Any, Literal

from reflect_lsp.findings import CATEGORIES, RUN_RULES, Category, Failure, Finding, Severity
from reflect_lsp.languages import ANY_OTHER
from reflect_lsp.repo import Revision
from reflect_lsp.repo.work_tree import typed_matcher
from reflect_lsp.settings import CRITIC_NAMES, RuleSetting, Settings
from reflect_lsp.settings.files import Files, TableError, decode_text, folded, parse_toml, read_table
from reflect_lsp.text import Grammar, did_you_mean
from reflect_lsp.text.syntax import BadQueryError

FOLDER = Path(".reflect", "critics")
DEFAULT_LANGUAGE = "python"
"""It is the language of a query, and of examples, where a rule names none."""
MATCH = "match"
"""This capture is underlined, and a fix replaces it."""
_GUIDANCE_FILES = ("AGENTS.md", "CLAUDE.md", ".github/copilot-instructions.md")
_LONGEST_GUIDANCE = 4000
_REVIEW_SECTION = re.compile(r"(?ims)^(#+) [^\n]*review.*?(?=^(?!\1#)#+ |\Z)")
_RETIRED = ("always-crashes", "edge-crash", "wrong-return-type")
"""Nothing reports these rules, and stored settings and dismissals may still name them."""
_matcher = cache(typed_matcher)

GrammarByName = Callable[[str], Grammar]


@dataclass(frozen=True, kw_only=True)
class _Shared:
    """These keys may also stand above the first rule, where they serve the rules that lack them."""

    severity: Severity | None = None
    """For a principle with none, the model chooses."""
    language: str | None = field(default=None, metadata={"choices": CRITIC_NAMES})
    """Without one, a principle holds in every language, and a query is for the default one."""
    paths: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    tests: bool = True
    """The rule holds in test code too."""


@dataclass(frozen=True)
class Rule(_Shared):
    """Holds one `[[rule]]`, which is checked by the tools, by a query, or by the model."""

    id: str
    category: Category = "consistency"
    lead: bool = False
    why: str | None = None
    crashes: bool = False
    """It says that the code cannot run, which a passing test can disprove."""
    masks: bool = False
    """Past it the tools know nothing, so repairing it can bring an old fault to light."""
    deletable: bool = False
    """The statement itself is the fault. For other rules, deleting it only hides one."""

    ruff: tuple[str, ...] = ()
    ty: tuple[str, ...] = ()
    tsc: tuple[str, ...] = ()
    gopls: tuple[str, ...] = ()
    when: str | None = None
    """The tool's message must match this regular expression. The first rule that fits wins."""
    query: str | None = None
    needs: str | None = None
    """The query runs only on a file that matches this regular expression, which spares parsing the others."""
    message: str | None = None
    fix: str | None = None
    imports: tuple[str, ...] = ()
    """The fix needs these imports, which are added where the file lacks them."""
    safe: bool = False
    principle: str | None = None

    bad: tuple[str, ...] = ()
    good: tuple[str, ...] = ()

    @property
    def codes(self) -> dict[str, tuple[str, ...]]:
        """Gives the tools' codes that it stands for, by the tool's name."""
        return {"ruff": self.ruff, "ty": self.ty, "tsc": self.tsc, "gopls": self.gopls}

    def is_for(self, family: str) -> bool:
        """Tells whether its query or its principle holds in a language."""
        return self.language in (None, family)

    def applies_to(self, name: str | None, is_test: bool = False) -> bool:
        """`name` is a path from the project's root, or None for a buffer that has none."""
        if is_test and not self.tests:
            return False
        is_included = not self.paths or bool(name and _matcher(self.paths)(name))
        return is_included and not (name and _matcher(self.exclude)(name))


@dataclass(frozen=True)
class CriticFile:
    name: str
    path: Path | None
    """It is None for a built-in critic."""
    version: int = 1
    description: str = ""
    rules: tuple[Rule, ...] = ()


@dataclass(frozen=True)
class _Heading(_Shared):
    format: Literal[1] = 1
    version: int = 1
    description: str = ""
    rule: tuple[Any, ...] = ()


class _RuleError(Exception):
    def __init__(self, key: str, message: str, query_row: int | None = None) -> None:
        super().__init__(message)
        self.key = key
        self.query_row = query_row
        """The query fails to compile on this line, which counts from 0."""


def read_critic(name: str, raw: bytes, path: Path | None, grammars: GrammarByName) -> CriticFile:
    """Reads one critic's file. Raises TableError."""
    index = -1
    try:
        heading = _Heading(**_valid(_Heading, parse_toml(raw)))
        rules: dict[str, Rule] = {}
        for index, table in enumerate(heading.rule):  # noqa: B007
            rule = _rule(table, heading)
            # Queries and patterns are slow to compile. Our own are checked by their examples.
            if path is not None:
                _check_code(rule, grammars(rule.language or DEFAULT_LANGUAGE))
            if rules.setdefault(rule.id, rule) is not rule:
                raise _RuleError("id", f"the id `{rule.id}` is used twice")
    except _RuleError as error:
        raise TableError(f"line {_line(decode_text(raw), index, error)}: {error}") from None
    return CriticFile(name, path, heading.version, heading.description, tuple(rules.values()))


def _valid(cls: type, table: object) -> dict[str, Any]:
    if not isinstance(table, Mapping):
        raise _RuleError("rule", "each rule starts with a `[[rule]]` line")
    values, problems = read_table(cls, table)
    for key, problem in problems.items():
        misplaced = cls is _Heading and not read_table(Rule, {key: table[key]})[1]
        raise _RuleError(key, f"`{key}` belongs under a `[[rule]]` line" if misplaced else problem)
    return values


def _rule(table: object, heading: _Heading) -> Rule:
    values = _valid(Rule, table)
    values["id"] = values.get("id", "").strip().lower()
    if not re.fullmatch(r"[a-z0-9][a-z0-9_.-]*", values["id"]):
        raise _RuleError("id", "a rule needs an `id` of letters, digits and dashes")
    rule = Rule(**{key.name: getattr(heading, key.name) for key in fields(_Shared)} | values)
    if bool(rule.principle) == bool(rule.query or any(rule.codes.values())):
        tools = "`ruff` or `ty` codes (or `tsc`, `gopls`)"
        raise _RuleError("id", f"a rule needs either a `principle`, or a `query` or {tools}")
    if rule.principle and rule.fix is not None:
        raise _RuleError("fix", "`fix` needs a `query`; the model writes the fixes for a principle")
    language = rule.language or (DEFAULT_LANGUAGE if rule.query else None)
    return replace(rule, language=language, principle=rule.principle and " ".join(rule.principle.split()))


def _check_code(rule: Rule, grammar: Grammar) -> None:
    if not all(re.fullmatch(r"[A-Z]+\d+|invalid-syntax", code) for code in rule.ruff):
        raise _RuleError("ruff", "`ruff` takes whole codes, such as T201")
    if not all(re.fullmatch(r"TS\d+|invalid-syntax|\*", code) for code in rule.tsc):
        raise _RuleError("tsc", "`tsc` takes whole codes, such as TS2345")
    for key, pattern in (("when", rule.when), ("needs", rule.needs)):
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise _RuleError(key, f"`{key}` is not a regular expression: {error}") from None
    if not all(map(grammar.is_import, rule.imports)):
        raise _RuleError("imports", f"each of `imports` is one statement that imports, in {grammar.name}")
    try:
        captures = grammar.capture_names(rule.query) if rule.query else {MATCH}
    except BadQueryError as error:
        raise _RuleError("query", f"the query is not valid: {error}", error.row) from None
    if MATCH not in captures:
        raise _RuleError("query", f"the query needs a capture named @{MATCH}, for the code to underline")
    if rule.query and not rule.message:
        raise _RuleError("query", "a query needs a `message`")
    for key, text in (("message", rule.message), ("fix", rule.fix)):
        for name in Template(text or "").get_identifiers():
            if name not in captures:
                raise _RuleError(key, f"`{key}` uses ${name}, but nothing is captured as @{name}")


def _line(text: str, rule_index: int, error: _RuleError) -> int:
    """tomllib keeps no positions, so the key is looked for under its rule's header."""
    lines = text.split("\n")
    headers = [n for n, line in enumerate(lines) if re.match(r"\s*\[+\s*rule\s*\]", line, re.IGNORECASE)]
    bounds = [0, *headers, len(lines)]
    has_header = 0 <= rule_index < len(headers)
    first, last = bounds[rule_index + 1 : rule_index + 3] if has_header else (0, len(lines))
    for number in range(first, last):
        key, _, value = lines[number].partition("=")
        if folded(key.strip("[]\"' \t")) == folded(error.key):
            if error.query_row is None:
                return number + 1
            starts_below = value.strip() in ("'''", '"""')
            return number + 1 + starts_below + error.query_row
    return first + 1


@cache
def built_in(grammars: GrammarByName) -> tuple[CriticFile, ...]:
    entries = sorted(packaged("reflect_lsp.critics").iterdir(), key=lambda entry: entry.name)
    files = {entry.name.removesuffix(".toml"): entry for entry in entries if entry.name.endswith(".toml")}
    return tuple(read_critic(name, file.read_bytes(), None, grammars) for name, file in files.items())


def spelling(name: str) -> str:
    return name.strip().lower().replace("_", "-")


class Rulebook:
    """A team's file replaces the built-in one of its name, and a team's rule the built-in one of its id."""

    def __init__(self, root: Path, files: Files, settings: Settings, grammars: GrammarByName) -> None:
        self.failures: list[Failure] = []
        critics = {critic.name: critic for critic in built_in(grammars)} | self._team(root, files, grammars)
        self.critics = sorted(critics.values(), key=lambda critic: critic.path is not None)
        self._critic_of = {rule.id: critic for critic in self.critics for rule in critic.rules}
        self._rules = {rule.id: rule for critic in self.critics for rule in critic.rules}
        self._settings = {spelling(name): value for name, value in settings.rules.items()}
        self._by_code: dict[tuple[str, str], list[str]] = defaultdict(list)
        # A team's rule takes a code over from a built-in one.
        for rule in sorted(self._rules.values(), key=lambda r: not self.is_the_teams(r.id)):
            for tool, code in ((tool, code) for tool, codes in rule.codes.items() for code in codes):
                self._by_code[tool, code].append(rule.id)
        self.codes: dict[str, list[str]] = defaultdict(list)
        """It lists the codes that any rule stands for, by the tool's name."""
        self._names = {rule_id: {spelling(rule_id)} for rule_id in self._rules}
        for (tool, code), ids in sorted(self._by_code.items()):
            self.codes[tool].append(code)
            # Where rules share a code, it names the last, which takes what the others leave.
            self._names[ids[0 if self.is_the_teams(ids[0]) else -1]].add(spelling(code))
        self.rules = [rule for rule in self._rules.values() if self.setting(rule.id) != "off"]
        """These rules are switched on."""
        known = {*CATEGORIES, *RUN_RULES, *_RETIRED}.union(*self._names.values())
        # A critic that could not be read may be where the name comes from.
        for name in sorted(set(self._settings) - known) if not self.failures else ():
            message = f"`rules` names the unknown rule `{name}`{did_you_mean(name, known)}"
            self.failures.append(Failure(None, "settings", message, "usage"))

    def unrestricted(self) -> "Rulebook":
        """Switches every rule on for every path: an example has no path, and tests a rule that is off too."""
        other = copy(self)
        other._settings = {}
        other.rules = [replace(rule, paths=(), exclude=(), tests=True) for rule in self._rules.values()]
        other._rules = {rule.id: rule for rule in other.rules}
        return other

    def _team(self, root: Path, files: Files, grammars: GrammarByName) -> dict[str, CriticFile]:
        found = {}
        path = root / FOLDER
        try:
            paths = [child for child in files.children(path) if child.suffix.lower() == ".toml"]
        except OSError as error:
            self.failures.append(Failure(path, "settings", f"cannot be read: {error.strerror}", "usage"))
            return {}
        for path in paths:
            name = path.stem.lower()
            try:
                found[name] = read_critic(name, files.read(path) or b"", path, grammars)
            except (TableError, OSError) as error:
                self.failures.append(Failure(path, "settings", str(error), "usage"))
        return found

    def get(self, rule_id: str) -> Rule | None:
        return self._rules.get(rule_id)

    def critic_of(self, rule: Rule) -> CriticFile:
        return self._critic_of[rule.id]

    def is_the_teams(self, rule_id: str) -> bool:
        return rule_id in self._critic_of and self._critic_of[rule_id].path is not None

    def names(self, rule_id: str) -> set[str]:
        """Returns what settings and ignore comments may call a rule."""
        return self._names.get(rule_id, {rule_id})

    def setting(self, rule_id: str) -> RuleSetting | None:
        names = [spelling(rule_id), *sorted(self.names(rule_id))]
        return next((self._settings[name] for name in names if name in self._settings), None)

    def configured(self, finding: Finding) -> Finding | None:
        """Gives a finding the severity that the settings give its rule, or returns None when they switch it off."""
        setting = self.setting(finding.rule)
        if setting is None and finding.method == "opinion":
            setting = self.setting(finding.category)
        if setting == "off":
            return None
        return replace(finding, severity=setting) if setting else finding

    def for_diagnostic(self, tool: str, code: str, message: str) -> Rule | None:
        rules = (self._rules[one] for key in (code, ANY_OTHER) for one in self._by_code.get((tool, key), ()))
        return next((rule for rule in rules if not rule.when or re.search(rule.when, message)), None)


async def read_guidance(root: Path, files: Files, head: Revision) -> str:
    """Reads what a team wrote for other review tools: the sections headed "review", or all of a file with none."""
    texts, paths = [], [root / name for name in _GUIDANCE_FILES]
    withheld = await head.withheld(paths)
    for path in paths:
        if path not in withheld and Path(os.path.realpath(path)).is_relative_to(root):
            with suppress(OSError, TableError):
                text = decode_text(files.read(path) or b"")
                sections = "".join(found[0] for found in _REVIEW_SECTION.finditer(text))
                texts.append(sections.strip() or text.strip())
    joined = "\n\n".join(filter(None, dict.fromkeys(texts)))
    return joined if len(joined) <= _LONGEST_GUIDANCE else joined[:_LONGEST_GUIDANCE].rsplit(maxsplit=1)[0]
