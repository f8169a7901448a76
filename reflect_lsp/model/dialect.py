"""Which request an endpoint accepts for a model, learned from its refusals."""

import hashlib
import re
import time
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, Protocol

from reflect_lsp.model.complaints import Complaint
from reflect_lsp.model.conversation import Message, ModelRequest
from reflect_lsp.model.replies import Role
from reflect_lsp.settings import Settings
from reflect_lsp.settings.tables import read_table

Changes = dict[str, Any]
"""New values for some of a dialect's fields."""

SHORTEST_CEILING = 512
_REMEMBERED_DAYS = 7
BOUNDS = ("maxLength", "maxItems", "minLength", "minItems")
_NEXT_FORMAT = {"json_schema": "json_object", "unbounded": "json_object", "json_object": "plain"}
_NEXT_LIMIT = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "none"}
_NAMES_FORMAT = (
    r"response.format|(text|output.config)\.format|schema|json.(object|mode)|grammar|structured.output"
)
NAMES_EFFORT = r"(reasoning|output.config).effort|effort (parameter|level)"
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
    """Whether an earlier reply goes back with the provider's own fields."""
    ceiling: int = 1_000_000
    """The largest reply limit that the server takes."""
    reply_tokens: int = 0
    """The reply limit that the model's reasoning has needed."""

    def body(self, request: ModelRequest, reply_tokens: int, effort: str | None) -> dict[str, Any]:
        body: dict[str, Any] = {"model": request.model} | ({"stream": True} if self.stream else {})
        effort = effort if self.reasoning_effort else None
        if self.api == "v1/messages":
            return body | self._messages_fields(request, reply_tokens, effort)
        # Google advises against a low temperature from Gemini 3 on: the model may loop.
        if self.temperature and not re.search(r"gemini-[3-9]", request.model or ""):
            body["temperature"] = request.prompt.temperature
        messages = request.prompt.messages()
        if not self.whole_messages:
            messages = [_bare(message) for message in messages]
        fields = self._responses_fields if self.api == "responses" else self._chat_fields
        return body | fields(request.role, messages, reply_tokens, effort)

    def _chat_fields(
        self, role: Role[Any], messages: list[Message], reply_tokens: int, effort: str | None
    ) -> dict[str, Any]:
        fields: dict[str, Any] = {"messages": [_bare(m) if "output" in m else m for m in messages]}
        if self.limit != "none":
            fields[self.limit] = reply_tokens
        if self.stream and self.stream_options:
            fields["stream_options"] = {"include_usage": True}
        if effort:
            fields["reasoning_effort"] = effort
        if schema := self._schema(role):
            fields["response_format"] = {"type": "json_schema", "json_schema": schema}
        elif self.format == "json_object":
            fields["response_format"] = {"type": "json_object"}
        return fields

    def _responses_fields(
        self, role: Role[Any], messages: list[Message], reply_tokens: int, effort: str | None
    ) -> dict[str, Any]:
        items = [item for message in messages for item in message.get("output") or [_bare(message)]]
        # Unless told otherwise, this API keeps the code at the server.
        fields: dict[str, Any] = {"input": items, "max_output_tokens": reply_tokens, "store": False}
        if self.whole_messages:
            fields["include"] = ["reasoning.encrypted_content"]
        if effort:
            fields["reasoning"] = {"effort": effort}
        if schema := self._schema(role):
            fields["text"] = {"format": {"type": "json_schema", **schema}}
        elif self.format == "json_object":
            fields["text"] = {"format": {"type": "json_object"}}
        return fields

    def _messages_fields(
        self, request: ModelRequest, reply_tokens: int, effort: str | None
    ) -> dict[str, Any]:
        """The cache is marked after the instructions, for other requests, and at the end, for the next round."""
        system, *messages = (
            {"role": message["role"], "content": [{"type": "text", "text": message["content"]}]}
            for message in request.prompt.messages()
        )
        for marked in (system, messages[-1]):
            marked["content"][0]["cache_control"] = {"type": "ephemeral"}
        config: dict[str, Any] = {"effort": effort} if effort else {}
        if self._schema(request.role):
            config["format"] = {"type": "json_schema", "schema": without(request.role.schema, BOUNDS)}
        fields = {"system": system["content"], "messages": messages, "max_tokens": reply_tokens}
        return fields | ({"output_config": config} if config else {})

    def _schema(self, role: Role[Any]) -> dict[str, Any] | None:
        if self.format not in ("json_schema", "unbounded"):
            return None
        schema = role.schema if self.format == "json_schema" else without(role.schema, BOUNDS)
        return {"name": role.name, "strict": True, "schema": schema}

    def asked_for(self, complaint: Complaint, reply_tokens: int, effort: str | None) -> Changes:
        """The change that a refusal names, if it names one."""
        says = complaint.says
        if complaint.status in (400, 404) and self.api == "chat/completions" and says(_ONLY_RESPONSES):
            return {"api": "responses"}
        if complaint.status in (500, 501) and says(_NAMES_FORMAT):
            return self._simpler_format()
        if complaint.status not in (400, 422):
            return {}
        if says(r"max_\w*tokens") and says(r"too large|less than|at most|<=|\d > \d|exceed|range|maximum"):
            named = [int(number) for number in re.findall(r"(?<![\w-])\d{3,7}\b", complaint.text)]
            ceiling = max(
                (n for n in named if SHORTEST_CEILING <= n < reply_tokens), default=reply_tokens // 2
            )
            return {"ceiling": ceiling} if ceiling >= SHORTEST_CEILING else {}
        # Of a schema with bounds, Gemini says only that an argument is invalid.
        if self.format == "json_schema" and says("|".join((*BOUNDS, "invalid argument"))):
            return {"format": "unbounded"}
        # A refusal that quotes the effort is about its value, which only the user can correct.
        refuses_effort = effort and says(f"{NAMES_EFFORT}|support thinking") and not says(rf"\b{effort}\b")
        refuses_fields = says(r"reasoning(?!.effort)|extra_content|encrypted") and not says(
            "missing|passed back"
        )
        for name, is_named in (
            ("temperature", says("temperature")),
            ("stream_options", says("stream_options|include_usage")),
            (
                "stream",
                says(r"\bstream(ing)?\b")
                and says("support|verified|allowed|permitted|must be|unknown|marked"),
            ),
            ("reasoning_effort", refuses_effort),
            ("whole_messages", refuses_fields),
        ):
            if is_named and getattr(self, name):
                return {name: False}
        if self.limit != "none" and says(self.limit):
            return {"limit": _NEXT_LIMIT[self.limit]}
        return self._simpler_format() if says(_NAMES_FORMAT) else {}

    def guessed(self) -> Changes:
        """What to try after a refusal that names nothing, as those of simple servers often do."""
        return self._simpler_format() or ({"stream": False} if self.stream else {})

    def _simpler_format(self) -> Changes:
        return {"format": _NEXT_FORMAT[self.format]} if self.format != "plain" else {}


class DialectStore(Protocol):
    """Where dialects are remembered between runs."""

    def get(self, key: str) -> Any: ...

    def set(self, key: str, value: object) -> None: ...


class Dialects:
    """What is known of each model at one endpoint."""

    def __init__(self, settings: Settings, cache: DialectStore) -> None:
        self._settings = settings
        self._cache = cache

    def of(self, model: str | None) -> Dialect:
        stored = self._cache.get(self._key(model))
        known = Dialect(**read_table(Dialect, stored if isinstance(stored, dict) else {})[0])
        if self._settings.provider == "anthropic":
            return replace(known, api="v1/messages")
        names_responses = re.search(r"/responses/?(\?|$)", self._settings.base_url or "")
        return replace(known, api="responses") if names_responses else known

    def learn(self, model: str | None, changes: Changes) -> None:
        if changes:
            self._cache.set(self._key(model), asdict(replace(self.of(model), **changes)))

    def _key(self, model: str | None) -> str:
        # The week is in the key, so that an upgraded server gets another chance.
        week = int(time.time()) // (86400 * _REMEMBERED_DAYS)
        settings = self._settings
        parts = (settings.provider, settings.base_url, model, settings.reasoning_effort, week)
        return f"dialect:{hashlib.sha256(ascii(parts).encode()).hexdigest()}"


def _bare(message: Message) -> Message:
    return {"role": message["role"], "content": message["content"]}


def without(schema: Any, keywords: tuple[str, ...]) -> Any:
    if isinstance(schema, list):
        return [without(item, keywords) for item in schema]
    if isinstance(schema, dict):
        return {name: without(value, keywords) for name, value in schema.items() if name not in keywords}
    return schema
