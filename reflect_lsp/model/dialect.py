"""Writes a request in the dialect that an endpoint accepts for a model, which its refusals teach us."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from reflect_lsp.model.completions import UNMARKED_STREAM, ErrorReply
from reflect_lsp.model.conversation import Message, Prompt, Role

Changes = dict[str, Any]
"""Maps some of a dialect's fields to their new values."""
OnText = Callable[[int], None]
"""It is told how many characters of the reply have just arrived."""

BOUNDS = ("maxLength", "maxItems", "minLength", "minItems")
NAMES_EFFORT = r"(reasoning|output.config).effort|effort (parameter|level)"
_SHORTEST_CEILING = 512
_NEXT_FORMAT = {"json_schema": "json_object", "unbounded": "json_object", "json_object": "plain"}
_NEXT_LIMIT = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "none"}
_NAMES_FORMAT = r"(response|text|output.config).format|schema|json.(object|mode)|grammar|structured.output"
_ONLY_RESPONSES = (
    r"v1/responses|responses (api|endpoint)|not a chat model|unsupported_api_for_model"
    r"|OperationNotSupported|requested operation is unsupported"
)


@dataclass(frozen=True)
class Dialect:
    api: Literal["chat/completions", "responses", "v1/messages"] = "chat/completions"
    format: Literal["json_schema", "unbounded", "json_object", "plain"] = "json_schema"
    """`unbounded` is the schema without its limits on lengths."""
    limit: Literal["max_tokens", "max_completion_tokens", "none"] = "max_tokens"
    temperature: bool = True
    stream: bool = True
    stream_options: bool = True
    reasoning_effort: bool = True
    whole_messages: bool = True
    """An earlier reply goes back with the provider's own fields."""
    ceiling: int = 1_000_000
    """The server takes no larger reply limit."""
    reply_tokens: int = 0
    """The model's reasoning has needed this reply limit."""


@dataclass(frozen=True)
class ModelRequest:
    role: Role[Any]
    prompt: Prompt
    model: str | None
    effort: str | None
    reply_tokens: int
    dialect: Dialect = field(default_factory=Dialect)

    def body(self) -> dict[str, Any]:
        dialect, messages = self.dialect, self.prompt.messages()
        effort = self.effort if dialect.reasoning_effort else None
        if not dialect.whole_messages:
            messages = list(map(bare, messages))
        body: dict[str, Any] = {"model": self.model, "stream": dialect.stream or None}
        if dialect.api == "v1/messages":
            body |= self._messages_fields(messages, effort)
        else:
            # Google advises against a low temperature from Gemini 3 on: the model may loop.
            if dialect.temperature and not re.search(r"gemini-[3-9]", self.model or ""):
                body["temperature"] = self.prompt.temperature
            fields = self._responses_fields if dialect.api == "responses" else self._chat_fields
            body |= fields(messages, effort)
        return {name: value for name, value in body.items() if value is not None}

    def smaller_limit(self, error: ErrorReply) -> int | None:
        """Returns a reply limit that may get this one request through."""
        limit, says = self.reply_tokens, error.says
        # OpenRouter refuses a limit that the credit left could not pay for, and names one that it could.
        if affordable := re.search(r"fewer max_tokens.*can only afford (\d{1,9})", error.text):
            limit = int(affordable[1])
        # vLLM and others count the reply limit against the context.
        elif error.cause == "length" and says(rf"max_\w*tokens|\b{limit} in the (completion|output)"):
            limit //= 2
        return limit if _SHORTEST_CEILING <= limit < self.reply_tokens else None

    def named_changes(self, error: ErrorReply) -> Changes:
        """Returns the change that a refusal names, if it names one."""
        dialect, says, effort = self.dialect, error.says, self.effort
        if error.status in (400, 404) and dialect.api == "chat/completions" and says(_ONLY_RESPONSES):
            return {"api": "responses"}
        if error.status == UNMARKED_STREAM and dialect.stream:
            return {"stream": False}
        if error.status in (500, 501) and says(_NAMES_FORMAT):
            return self._simpler_format()
        if error.status not in (400, 422):
            return {}
        if says(r"max_\w*tokens") and says(r"too large|less than|at most|<=|\d > \d|exceed|range|maximum"):
            limit, named = self.reply_tokens, map(int, re.findall(r"(?<![\w-])\d{3,7}\b", error.text))
            ceiling = max((n for n in named if _SHORTEST_CEILING <= n < limit), default=limit // 2)
            return {"ceiling": ceiling} if ceiling >= _SHORTEST_CEILING else {}
        # Of a schema with bounds, Gemini says only that an argument is invalid.
        if dialect.format == "json_schema" and says("|".join((*BOUNDS, "invalid argument"))):
            return {"format": "unbounded"}
        forbids = says("support|verified|allowed|permitted|must be|unknown")
        names_effort = effort and says(f"{NAMES_EFFORT}|support thinking")
        is_refused = {
            "temperature": says("temperature"),
            "stream_options": says("stream_options|include_usage"),
            "stream": says(r"\bstream(ing)?\b") and forbids,
            # A refusal that quotes the effort is about its value, which only the user can correct.
            "reasoning_effort": names_effort and not says(rf"\b{effort}\b"),
            "whole_messages": says(r"reasoning(?!.effort)|extra_content|encrypted")
            and not says("missing|passed back"),
        }
        if refused := [name for name in is_refused if is_refused[name] and getattr(dialect, name)]:
            return {refused[0]: False}
        if dialect.limit != "none" and says(dialect.limit):
            return {"limit": _NEXT_LIMIT[dialect.limit]}
        return self._simpler_format() if says(_NAMES_FORMAT) else {}

    def guessed_changes(self, error: ErrorReply) -> Changes:
        """Returns what to try after a refusal that names nothing, as those of simple servers often do."""
        if error.status not in (400, 422) or error.says(NAMES_EFFORT):
            return {}
        return self._simpler_format() or ({"stream": False} if self.dialect.stream else {})

    def _simpler_format(self) -> Changes:
        return {"format": _NEXT_FORMAT[self.dialect.format]} if self.dialect.format != "plain" else {}

    def _chat_fields(self, messages: list[Message], effort: str | None) -> dict[str, Any]:
        dialect, wanted = self.dialect, self._format()
        if wanted and "schema" in wanted:
            wanted = {"type": wanted.pop("type"), "json_schema": wanted}
        return {
            "messages": [bare(message) if "output" in message else message for message in messages],
            dialect.limit: None if dialect.limit == "none" else self.reply_tokens,
            "stream_options": {"include_usage": True} if dialect.stream and dialect.stream_options else None,
            "reasoning_effort": effort,
            "response_format": wanted,
        }

    def _responses_fields(self, messages: list[Message], effort: str | None) -> dict[str, Any]:
        return {
            "input": [item for message in messages for item in message.get("output") or [bare(message)]],
            "max_output_tokens": self.reply_tokens,
            # Unless told otherwise, this API keeps the code at the server.
            "store": False,
            "include": ["reasoning.encrypted_content"] if self.dialect.whole_messages else None,
            "reasoning": {"effort": effort} if effort else None,
            "text": {"format": wanted} if (wanted := self._format()) else None,
        }

    def _messages_fields(self, messages: list[Message], effort: str | None) -> dict[str, Any]:
        """The cache is marked after the instructions, for other requests, and at the end, for the next round."""
        system, *turns = (
            {"role": message["role"], "content": [{"type": "text", "text": message["content"]}]}
            for message in messages
        )
        for marked in (system, turns[-1]):
            marked["content"][0]["cache_control"] = {"type": "ephemeral"}
        config: dict[str, Any] = {"effort": effort} if effort else {}
        if self.dialect.format in ("json_schema", "unbounded"):
            config["format"] = {"type": "json_schema", "schema": without(self.role.schema, BOUNDS)}
        fields = {"system": system["content"], "messages": turns, "max_tokens": self.reply_tokens}
        return fields | {"output_config": config or None}

    def _format(self) -> dict[str, Any] | None:
        kind, role = self.dialect.format, self.role
        if kind in ("json_object", "plain"):
            return {"type": kind} if kind == "json_object" else None
        schema = role.schema if kind == "json_schema" else without(role.schema, BOUNDS)
        return {"type": "json_schema", "name": role.name, "strict": True, "schema": schema}


def bare(message: Message) -> dict[str, str]:
    return {"role": message["role"], "content": message["content"]}


def without(schema: Any, keywords: tuple[str, ...]) -> Any:
    if isinstance(schema, list):
        return [without(item, keywords) for item in schema]
    if isinstance(schema, dict):
        return {name: without(value, keywords) for name, value in schema.items() if name not in keywords}
    return schema
