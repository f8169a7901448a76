"""Reading one critic file. Each problem names its line."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from string import Template
from typing import Any, Literal

from reflect_lsp.critique.rules import DEFAULT_LANGUAGE, CriticFile, Rule
from reflect_lsp.findings import Severity
from reflect_lsp.settings.languages import CRITIC_NAMES
from reflect_lsp.settings.tables import TableError, decode_text, folded, parse_toml, read_table
from reflect_lsp.text.snapshot import Grammar
from reflect_lsp.text.syntax import BadQueryError

MATCH = "match"
"""The capture that is underlined, and that a fix replaces."""

GrammarByName = Callable[[str], Grammar]
"""By the language's name."""


@dataclass(frozen=True)
class _Heading:
    """The keys above the first rule. Those that a rule has too serve the rules that lack them."""

    format: Literal[1] = 1
    version: int = 1
    description: str = ""
    severity: Severity | None = None
    language: str | None = field(default=None, metadata={"choices": CRITIC_NAMES})
    paths: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    tests: bool = True
    rule: tuple[Any, ...] = ()


class _RuleError(Exception):
    def __init__(self, key: str, message: str, query_row: int | None = None) -> None:
        super().__init__(message)
        self.key = key
        self.query_row = query_row
        """The line within a query that does not compile, from 0."""


def read_critic(name: str, raw: bytes, path: Path | None, grammars: GrammarByName) -> CriticFile:
    """Raises TableError."""
    index = -1
    try:
        heading = _Heading(**_valid(_Heading, parse_toml(raw)))
        rules: dict[str, Rule] = {}
        for index, table in enumerate(heading.rule):  # noqa: B007
            rule = _rule(table, heading)
            if rule.query and not rule.language:
                rule = replace(rule, language=DEFAULT_LANGUAGE)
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
    shared: dict[str, Any] = {
        "severity": heading.severity,
        "language": heading.language,
        "paths": heading.paths,
        "exclude": heading.exclude,
        "tests": heading.tests,
    }
    rule = Rule(**(shared | values))
    if bool(rule.principle) == bool(rule.query or any(rule.codes.values())):
        raise _RuleError(
            "id",
            "a rule needs either a `principle`, or a `query` or `ruff` or `ty` codes (or `tsc`, `gopls`)",
        )
    if rule.principle and rule.fix is not None:
        raise _RuleError("fix", "`fix` needs a `query`; the model writes the fixes for a principle")
    return replace(rule, principle=" ".join(rule.principle.split())) if rule.principle else rule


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
    _check_templates(rule, _captures(rule, grammar))


def _captures(rule: Rule, grammar: Grammar) -> set[str]:
    if not rule.query:
        return {MATCH}
    try:
        names = grammar.capture_names(rule.query)
    except BadQueryError as error:
        raise _RuleError("query", f"the query is not valid: {error}", error.row) from None
    if MATCH not in names:
        raise _RuleError("query", f"the query needs a capture named @{MATCH}, for the code to underline")
    if not rule.message:
        raise _RuleError("query", "a query needs a `message`")
    return names


def _check_templates(rule: Rule, captures: set[str]) -> None:
    for key, text in (("message", rule.message), ("fix", rule.fix)):
        for name in Template(text or "").get_identifiers():
            if name not in captures:
                raise _RuleError(key, f"`{key}` uses ${name}, but nothing is captured as @{name}")


def _line(text: str, rule_index: int, error: _RuleError) -> int:
    """tomllib keeps no positions, so the key is looked for under its rule's header."""
    lines = text.split("\n")
    headers = [n for n, line in enumerate(lines) if re.match(r"\s*\[+\s*rule\s*\]", line, re.IGNORECASE)]
    bounds = [0, *headers, len(lines)]
    first, last = (
        bounds[rule_index + 1 : rule_index + 3] if 0 <= rule_index < len(headers) else (0, len(lines))
    )
    for number in range(first, last):
        key, _, value = lines[number].partition("=")
        if folded(key.strip("[]\"' \t")) == folded(error.key):
            if error.query_row is None:
                return number + 1
            starts_below = value.strip() in ("'''", '"""')
            return number + 1 + starts_below + error.query_row
    return first + 1
