"""The rules in force for a project: the built-in critics, the team's, and the settings over both."""

import re
from collections import defaultdict
from copy import copy
from dataclasses import replace
from functools import cache
from importlib.resources import files as packaged
from pathlib import Path

from reflect_lsp.critique.rules import FOLDER, CriticFile, Rule
from reflect_lsp.critique.rules.reading import GrammarByName, read_critic
from reflect_lsp.execution import rules as run_rules
from reflect_lsp.findings import CATEGORIES, Failure, Finding
from reflect_lsp.languages.diagnostic import ANY_OTHER
from reflect_lsp.settings import RuleSetting, Settings
from reflect_lsp.settings.files import Files
from reflect_lsp.settings.tables import TableError, did_you_mean


@cache
def built_in(grammars: GrammarByName) -> tuple[CriticFile, ...]:
    entries = sorted(packaged("reflect_lsp.critics").iterdir(), key=lambda entry: entry.name)
    return tuple(
        read_critic(entry.name.removesuffix(".toml"), entry.read_bytes(), None, grammars)
        for entry in entries
        if entry.name.endswith(".toml")
    )


def _spelling(name: str) -> str:
    return name.strip().lower().replace("_", "-")


class Rulebook:
    """A team's file replaces the built-in one of its name, and a team's rule the built-in one of its id."""

    def __init__(self, root: Path, files: Files, settings: Settings, grammars: GrammarByName) -> None:
        self.failures: list[Failure] = []
        critics = {critic.name: critic for critic in built_in(grammars)} | self._team(root, files, grammars)
        self.critics = sorted(critics.values(), key=lambda critic: critic.path is not None)
        self._critic_of = {rule.id: critic for critic in self.critics for rule in critic.rules}
        self._rules = {rule.id: rule for critic in self.critics for rule in critic.rules}
        self._settings = {_spelling(name): value for name, value in settings.rules.items()}
        self._index()
        known = {*CATEGORIES, *run_rules.RULES, *run_rules.RETIRED}.union(*self._names.values())
        # A critic that could not be read may be where the name comes from.
        for name in sorted(set(self._settings) - known) if not self.failures else ():
            message = f"`rules` names the unknown rule `{name}`{did_you_mean(name, known)}"
            self.failures.append(Failure(None, "settings", message, "usage"))

    def _index(self) -> None:
        self._by_code: dict[tuple[str, str], list[Rule]] = defaultdict(list)
        # A team's rule takes a code over from a built-in one.
        for rule in sorted(self._rules.values(), key=lambda r: not self.is_the_teams(r.id)):
            for tool, code in ((tool, code) for tool, codes in rule.codes.items() for code in codes):
                self._by_code[tool, code].append(rule)
        self._names = {rule_id: {_spelling(rule_id)} for rule_id in self._rules}
        for (_, code), rules in self._by_code.items():
            # Where rules share a code, it names the last, which takes what the others leave.
            self._names[rules[0 if self.is_the_teams(rules[0].id) else -1].id].add(_spelling(code))
        self.rules = [rule for rule in self._rules.values() if self.setting(rule.id) != "off"]
        """Those that are switched on."""

    def unrestricted(self) -> "Rulebook":
        """With every rule on, for every path: an example has no path, and tests a rule that is off too."""
        other = copy(self)
        other._settings = {}
        other._rules = {
            id_: replace(rule, paths=(), exclude=(), tests=True) for id_, rule in self._rules.items()
        }
        other._index()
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
            try:
                found[path.stem.lower()] = read_critic(
                    path.stem.lower(), files.read(path) or b"", path, grammars
                )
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
        """What settings and ignore comments may call a rule."""
        return self._names.get(rule_id, {rule_id})

    def setting(self, rule_id: str) -> RuleSetting | None:
        names = [_spelling(rule_id), *sorted(self.names(rule_id))]
        return next((self._settings[name] for name in names if name in self._settings), None)

    def configured(self, finding: Finding) -> Finding | None:
        """With the severity that the settings give its rule, or None when they switch it off."""
        setting = self.setting(finding.rule)
        if setting is None and finding.method == "opinion":
            setting = self.setting(finding.category)
        return (
            finding if setting is None else None if setting == "off" else replace(finding, severity=setting)
        )

    @property
    def codes(self) -> dict[str, list[str]]:
        """All that a rule stands for, by the tool's name."""
        found: dict[str, list[str]] = defaultdict(list)
        for tool, code in sorted(self._by_code):
            found[tool].append(code)
        return found

    def for_diagnostic(self, tool: str, code: str, message: str) -> Rule | None:
        rules = (*self._by_code.get((tool, code), ()), *self._by_code.get((tool, ANY_OTHER), ()))
        fitting = (r for r in rules if not r.when or re.search(r.when, message))
        return next(fitting, None)
