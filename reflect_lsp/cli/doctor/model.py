"""Whether the model answers."""

from collections.abc import AsyncIterator

from reflect_lsp.app.project import Project
from reflect_lsp.cli.doctor.lines import Line
from reflect_lsp.model.client import Prompt
from reflect_lsp.model.errors import ModelError, TooLongError


async def model_lines(project: Project) -> AsyncIterator[Line]:
    yield await _model(project)


async def _model(project: Project) -> Line:
    from reflect_lsp.review.model.roles import VERDICT

    settings = project.settings
    if not settings.model:
        return (
            "off",
            "model",
            "set REFLECT_MODEL, with REFLECT_API_KEY for a hosted one or REFLECT_BASE_URL for a local one",
        )
    if not project.has_model:
        return "off", "model", f"{settings.model} is not asked until the settings are corrected"
    prompt = Prompt("Reply with JSON only.", 'Reply with exactly {"reason": "ready", "upheld": true}')
    for name in dict.fromkeys(
        filter(None, (settings.model, settings.reviser_model, settings.second_opinion_model))
    ):
        try:
            await project.model.ask(VERDICT, prompt, project.budget(), name)
        except ModelError as error:
            return (
                ("off" if isinstance(error, TooLongError) or error.kind != "error" else "FAIL"),
                "model",
                f"{name}: {error}",
            )
    today = f"{project.ledger.today().tokens:,} of {settings.daily_tokens:,} tokens used today"
    return "on", "model", f"{settings.model} answers at {project.model.host}; {today}"
