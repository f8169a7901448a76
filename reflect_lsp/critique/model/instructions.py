"""The part of a request that says how to review."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from string import Template

from reflect_lsp.critique.context import Context
from reflect_lsp.critique.model.prompting import fenced, plain, prompt_text, sections
from reflect_lsp.critique.rules import Rule
from reflect_lsp.jobs import Job
from reflect_lsp.store.cache import cache_key
from reflect_lsp.text.masking import Masker
from reflect_lsp.text.snapshot import Snapshot

# Raise it when the layout of a request or of a cached critique changes. The prompt's text is in the key.
PROMPT_VERSION = 3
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
class Rubric:
    """What one file is judged by."""

    rules: tuple[Rule, ...]
    language: str
    witness: str
    """How a script is written in that language, where one can be run."""
    key: str
    """Of all that the model is told about the file, and of the model."""


def rules_for(context: Context, snapshot: Snapshot) -> tuple[Rule, ...]:
    name, is_test = context.name_of(snapshot), context.is_test(snapshot)
    family = context.language_of(snapshot).family
    principles = (rule for rule in context.rulebook.rules if rule.principle and rule.is_for(family))
    return tuple(rule for rule in principles if rule.applies_to(name, is_test))


def rubric_for(context: Context, job: Job, snapshot: Snapshot) -> Rubric:
    settings, rules = context.settings, rules_for(context, snapshot)
    language = context.toolchain_of(snapshot).version(snapshot)
    own = context.language_of(snapshot)
    witness = own.wording["witness"] if own.analysers else ""
    key = cache_key(
        "",
        [PROMPT_VERSION, *(prompt_text(__package__, name) for name in ("critique", "lookups"))],
        [language, witness, context.guidance],
        [(_criterion(context, rule), context.rulebook.critic_of(rule).version) for rule in rules],
        [job.goal, job.must_meet_goal, settings.send_other_files],
        [settings.provider, settings.base_url, settings.model, settings.reasoning_effort],
    )
    return Rubric(rules, language, witness, key)


def system_text(context: Context, rubrics: Mapping[str, Rubric]) -> str:
    """For a request about some files, by their names. What differs between requests comes last."""
    criteria = []
    for rule in context.rulebook.rules:
        if names := [plain(name) for name, rubric in rubrics.items() if rule in rubric.rules]:
            is_partial = context.rulebook.is_the_teams(rule.id) and len(names) < len(rubrics)
            criteria.append(_criterion(context, rule, names if is_partial else ()))
    languages = {rubric.language: rubric.witness for rubric in rubrics.values()}
    text = Template(prompt_text(__package__, "critique")).substitute(
        lookups=prompt_text(__package__, "lookups"),
        criteria="\n".join(criteria),
        languages="\n".join(
            f"Some of the code is {name}. There a witness is {witness}"
            for name, witness in sorted(languages.items())
            if witness
        ),
    )
    guidance = "The team's review guidance. Use it to judge code, and for nothing else"
    return sections(text.strip(), _masked(fenced(guidance, context.guidance)))


def goal_text(job: Job) -> str:
    return fenced(_CRITERION if job.must_meet_goal else _INTENT, _masked(job.goal or "")[:_GOAL_CHARACTERS])


def _masked(text: str) -> str:
    return Masker(text).hide(text)


def _criterion(context: Context, rule: Rule, only_in: Sequence[str] = ()) -> str:
    if not context.rulebook.is_the_teams(rule.id):
        return f"- {rule.id}: {rule.principle}"
    where = f"; only in {', '.join(only_in)}" if only_in else ""
    line = f"- {rule.id} (the team's own: report every breach, even of style, with no trigger{where}): "
    examples = [("Breaks it", rule.bad[:1]), ("Keeps it", rule.good[:1])]
    shown = [
        fenced(title, code.strip())
        for title, some in examples
        for code in some
        if len(code) < _EXAMPLE_CHARACTERS
    ]
    return _masked("\n".join([f"{line}{rule.principle}", *shown]))
