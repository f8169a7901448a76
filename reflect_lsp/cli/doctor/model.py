"""Whether the model can review: it is sent made-up code of real size, with one planted bug."""

import json
from collections.abc import AsyncIterator, Iterator

from reflect_lsp.app.project import Project
from reflect_lsp.cli.doctor.lines import Line
from reflect_lsp.model.agent_programs import offer
from reflect_lsp.model.budget import Budget, estimate_tokens
from reflect_lsp.model.client import Prompt
from reflect_lsp.model.cuts import MOST_CHARACTERS_A_TOKEN
from reflect_lsp.model.dialect import Dialect
from reflect_lsp.model.errors import BudgetError, ModelError, TooLongError
from reflect_lsp.report.sentences import counted
from reflect_lsp.settings import Settings
from reflect_lsp.settings.loading import PLANS

_SYSTEM = """\
You review Python. Report only faults that make the code misbehave, and quote the wrong expression exactly.
Reply with one JSON object and no other text. Leave its other lists empty, and give "findings" by this schema:
"""
# It comes first, because a server that cuts a prompt keeps the end.
_BUGGY = '''\
Unit total
def total(prices: list[int]) -> int:
    """The sum of all the prices."""
    result = 0
    for index in range(len(prices) - 1):
        result += prices[index]
    return result
'''
_BUG = "len(prices)"
_SOUND = '''
Unit count_over_{0}
def count_over_{0}(prices: list[int]) -> int:
    """How many of the prices are over {0}."""
    return sum(1 for price in prices if price > {0})
'''
_TOKENS_OF_INSTRUCTIONS = 1500


async def model_lines(project: Project) -> AsyncIterator[Line]:
    settings = project.settings
    if not settings.model:
        advice = (
            "set REFLECT_MODEL, with REFLECT_API_KEY for a hosted one or REFLECT_BASE_URL for a local one"
        )
        yield "off", "model", offer() or advice
        return
    if not project.has_model:
        yield "off", "model", f"{settings.model} is not asked until the settings are corrected"
        return
    budget = project.budget()
    names = (settings.model, settings.reviser_model, settings.second_opinion_model)
    for name in dict.fromkeys(filter(None, names)):
        for line in await _trial(project, name, budget):
            yield line
    if budget.usage.tokens:
        yield "on", "spend", _spend(project, budget)


async def _trial(project: Project, name: str, budget: Budget) -> list[Line]:
    from reflect_lsp.critique.model.roles import CRITIQUE

    settings, client = project.settings, project.model
    assert client is not None
    # Only a compatible server may cut a long prompt, so the others are spared the cost of one.
    size = settings.batch_tokens if settings.provider == "openai" else _TOKENS_OF_INSTRUCTIONS
    prompt = _prompt(_SYSTEM + json.dumps(CRITIQUE.schema), size + _TOKENS_OF_INSTRUCTIONS)
    try:
        answer = await client.converse(CRITIQUE, prompt, budget, name)
    except TooLongError as error:
        advice = f"requests of this size are split, unless you lower {settings.named('batch_tokens')}"
        return [("FAIL", "model", f"{name}: {error}"), ("off", "  prompt", advice)]
    except ModelError as error:
        return [("off" if isinstance(error, BudgetError) else "FAIL", "model", f"{name}: {error}")]
    dialect = client.dialect(name)
    if settings.provider in PLANS:
        chosen = "its default model" if name == settings.provider else name
        lines: list[Line] = [("on", "model", f"{client.host} answers, with {chosen}")]
    else:
        lines = [("on", "model", f"{name} answers at {client.host}")]
    if answer.prompt_tokens * MOST_CHARACTERS_A_TOKEN >= len(prompt.user):
        lines.append(("on", "  prompt", f"arrived whole, {answer.prompt_tokens:,} tokens"))
    else:
        count = "too few" if answer.prompt_tokens else "no"
        lines.append(
            ("off", "  prompt", f"the server counts {count} tokens, so a cut prompt would go unnoticed")
        )
    if answer.repairs:
        lines.append(("off", "  schema", f"did not hold: the reply took {counted(answer.repairs, 'repair')}"))
    elif dialect.format in ("json_schema", "unbounded"):
        lines.append(("on", "  schema", "held"))
    else:
        lines.append(("on", "  schema", "held, although the server does not enforce one"))
    others = [
        claim for claim in answer.value.findings if _BUG not in claim.quote or claim.quote not in _BUGGY
    ]
    noise = f", with {counted(len(others), 'other claim')}" if others else ""
    if len(others) < len(answer.value.findings):
        lines.append(("on", "  bug", f"the planted bug was found{noise}"))
    else:
        lines.append(("off", "  bug", f"the planted bug was missed{noise}; expect little from this model"))
    if learned := "; ".join(_learned(dialect, settings)):
        lines.append(("on", "  learned", learned))
    return lines


def _prompt(system: str, tokens: int) -> Prompt:
    count = (tokens - estimate_tokens(system + _BUGGY)) // estimate_tokens(_SOUND)
    return Prompt(system, _BUGGY + "".join(_SOUND.format(10 * index) for index in range(count)))


def _learned(dialect: Dialect, settings: Settings) -> Iterator[str]:
    if dialect.api == "responses":
        yield "it is asked through the Responses API"
    if dialect.reply_tokens:
        yield f"it needs a reply limit of {dialect.reply_tokens:,} tokens"
    if not dialect.stream:
        yield "it does not stream"
    if not dialect.reasoning_effort:
        yield f"it refuses {settings.named('reasoning_effort')}, which is left out"


def _spend(project: Project, budget: Budget) -> str:
    cost = f" and cost {budget.usage.cost:.4f}" if budget.usage.cost else ""
    today = f"{project.ledger.today().tokens:,} of {project.settings.daily_tokens:,} tokens used today"
    return f"this check took {budget.usage.tokens:,} tokens{cost}; {today}"
