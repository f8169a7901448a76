"""Critics as data: the format that the built-in ones and a team's own share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from string import Template

from reflect_lsp.findings import Candidate, Category, Severity
from reflect_lsp.repo.walking import typed_matcher
from reflect_lsp.settings.languages import CRITIC_NAMES
from reflect_lsp.text.lines import indentation
from reflect_lsp.text.patch import Patch
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Edit, Span

FORMAT = 1
FOLDER = Path(".reflect", "critics")
DEFAULT_LANGUAGE = "python"
"""That of a query, and of examples, where a rule names none."""


@dataclass(frozen=True)
class Rule:
    """One `[[rule]]`. It is checked by the tools, by a query, or by the model."""

    id: str
    severity: Severity | None = None
    """For a principle with none, the model chooses."""
    category: Category = "consistency"
    lead: bool = False
    why: str | None = None
    language: str | None = field(default=None, metadata={"choices": CRITIC_NAMES})
    """Without one, a principle holds in every language, and a query is for the default one."""
    paths: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    tests: bool = True
    """It holds in test code too."""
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
    """A regular expression that the tool's message must match. The first rule that fits wins."""
    query: str | None = None
    needs: str | None = None
    """A regular expression that a file must match for the query to run. It spares parsing the others."""
    message: str | None = None
    fix: str | None = None
    imports: tuple[str, ...] = ()
    """What the fix needs, added where the file lacks it."""
    safe: bool = False
    principle: str | None = None

    bad: tuple[str, ...] = ()
    good: tuple[str, ...] = ()

    @property
    def codes(self) -> dict[str, tuple[str, ...]]:
        """The tools' codes that it stands for, by the tool's name."""
        return {"ruff": self.ruff, "ty": self.ty, "tsc": self.tsc, "gopls": self.gopls}

    def is_for(self, family: str) -> bool:
        """Whether its query or its principle holds in a language."""
        return self.language in (None, family)

    def applies_to(self, name: str | None, is_test: bool = False) -> bool:
        """`name` is a path from the project's root, or None for a buffer that has none."""
        if is_test and not self.tests:
            return False
        included, excluded = self._globs
        return (
            not self.paths
            if name is None
            else (not self.paths or bool(included(name))) and not excluded(name)
        )

    @cached_property
    def _globs(self) -> tuple[Callable[[str], bool | None], Callable[[str], bool | None]]:
        return typed_matcher(self.paths), typed_matcher(self.exclude)


@dataclass(frozen=True)
class CriticFile:
    name: str
    path: Path | None
    """None for a built-in critic."""
    version: int = 1
    description: str = ""
    rules: tuple[Rule, ...] = field(default=())


def message_of(rule: Rule, captured: Mapping[str, str]) -> str:
    return " ".join(Template(rule.message or "").safe_substitute(captured).split())


def proposal_of(rule: Rule, snapshot: Snapshot, span: Span, captured: Mapping[str, str]) -> Candidate | None:
    """The later lines of a template are indented like the line that it starts on."""
    if rule.fix is None:
        return None
    line_break = snapshot.newline + indentation(snapshot.slice(snapshot.lines.whole(span)))
    text = Template(rule.fix.strip("\n").replace("\n", line_break)).safe_substitute(captured)
    return Candidate(
        Patch.of(snapshot, snapshot.syntax.with_imports([Edit(span, text)], rule.imports)),
        "",
        "template",
        rule.safe,
    )
