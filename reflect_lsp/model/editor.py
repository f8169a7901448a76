"""The editor's own language models, which know no system role, schema or count of tokens."""

import json
from collections.abc import Awaitable, Callable

from reflect_lsp.model.conversation import ModelRequest, Tokens
from reflect_lsp.model.dialect import Dialect
from reflect_lsp.model.errors import EndpointError
from reflect_lsp.model.provider import Completion, OnText
from reflect_lsp.settings import Settings

AskEditor = Callable[[str | None, list[dict[str, str]]], Awaitable[str]]
"""Takes a model's name, if one is set, and the messages. Gives the reply, or raises a ModelError."""


class EditorModels:
    def __init__(self, settings: Settings, ask: AskEditor | None) -> None:
        if ask is None:
            raise EndpointError(
                f"the provider `editor` works only in VS Code; choose another here ({settings.named('provider')})"
            )
        self._ask = ask

    async def send(
        self, request: ModelRequest, dialect: Dialect, reply_tokens: int, on_text: OnText
    ) -> Completion:
        system, *messages = ({"role": m["role"], "content": m["content"]} for m in request.prompt.messages())
        schema = f"Your reply must fit this JSON schema: {json.dumps(request.role.schema)}"
        messages[0]["content"] = "\n\n".join((system["content"], schema, messages[0]["content"]))
        text = await self._ask(None if request.model == "editor" else request.model, messages)
        on_text(len(text))
        return Completion.of_text(text, Tokens())

    async def close(self) -> None:
        """The editor holds nothing for us."""
