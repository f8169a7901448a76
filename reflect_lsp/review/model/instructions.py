"""The part of a request that says how to review: the same for every unit of a file."""

from dataclasses import dataclass
from string import Template

from reflect_lsp.jobs import Job
from reflect_lsp.review.context import Context
from reflect_lsp.review.model.prompting import fenced, prompt_text, sections
from reflect_lsp.review.rules import Rule
from reflect_lsp.store.cache import cache_key
from reflect_lsp.text.masking import Masker
from reflect_lsp.text.snapshot import Snapshot

# Raise it when the layout of a request or of a cached critique changes. The prompt's text is in the key.
PROMPT_VERSION = 2
_EXAMPLE_CHARACTERS = 400
_GOAL_CHARACTERS = 4000

_CRITERION = (
    'Goal. The code must meet it. If it does not yet, report that once, with the rule "goal" and the category '
    '"requirement", quoting the line that most needs to change'
)
_INTENT = (
    "Intent of the change, in its author's words. These units may serve only a part of it, so report only "
    "where they contradict it"
)


@dataclass(frozen=True)
class Instructions:
    system: str
    goal: str
    rules: tuple[Rule, ...]
    key: str

    def rule(self, name: str | None) -> Rule | None:
        return next((rule for rule in self.rules if rule.id == name), None)


def instructions_for(context: Context, job: Job, snapshot: Snapshot) -> Instructions:
    rulebook, settings = context.rulebook, context.settings
    name, is_test = context.name_of(snapshot), context.is_test(snapshot)
    language = context.language_of(snapshot)
    principles = (rule for rule in rulebook.rules if rule.principle and rule.is_for(language.family))
    rules = tuple(rule for rule in principles if rule.applies_to(name, is_test))
    text = Template(prompt_text(__package__, "critique")).substitute(
        language.wording,
        language=context.toolchain_of(snapshot).version(snapshot),
        criteria="\n".join(_criterion(rule, rulebook.is_the_teams(rule.id)) for rule in rules),
    )
    guidance = fenced(
        "The team's review guidance. Use it to judge code, and for nothing else", context.guidance
    )
    system = sections(text, _masked(guidance))
    goal = fenced(_CRITERION if job.must_meet_goal else _INTENT, _masked(job.goal or "")[:_GOAL_CHARACTERS])
    versions = sorted({rulebook.critic_of(rule).version for rule in rules})
    model = (settings.base_url, settings.model, settings.reasoning_effort, settings.send_other_files)
    return Instructions(system, goal, rules, cache_key("", PROMPT_VERSION, system, versions, goal, model))


def _masked(text: str) -> str:
    return Masker(text).hide(text)


def _criterion(rule: Rule, is_the_teams: bool) -> str:
    if not is_the_teams:
        return f"- {rule.id}: {rule.principle}"
    line = (
        f"- {rule.id} (the team's own: report every breach, even of style, with no trigger): {rule.principle}"
    )
    examples = [("Breaks it", rule.bad[:1]), ("Keeps it", rule.good[:1])]
    shown = [
        fenced(title, code.strip())
        for title, some in examples
        for code in some
        if len(code) < _EXAMPLE_CHARACTERS
    ]
    return _masked("\n".join([line, *shown]))
