"""Model clients for measuring: one that notes each request, and one that needs no endpoint."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from reflect_lsp.evaluation.cases import CaseError, read_text
from reflect_lsp.model.budget import Budget, estimate_tokens
from reflect_lsp.model.client import Answer, ModelClient, Prompt
from reflect_lsp.model.errors import ModelError, RefusedError
from reflect_lsp.model.replies import DeclinedError, Role, read_reply
from reflect_lsp.settings import Settings
from reflect_lsp.store.cache import Cache, digest

T = TypeVar("T")

WAITING = "its request has no reply yet"
_VARYING = re.compile(r"\b0x[0-9a-f]{8,}|\breflect-tree-\w+")
"""A script's output holds addresses and scratch folders, which differ in every run."""


@dataclass
class Asked:
    """One request."""

    role: str
    round: int
    """How many turns came before it."""
    characters: int
    file: str | None = None
    reply: str | None = None
    """A digest of the reply in its file. None while there is none."""
    estimated_tokens: int = 0

    @property
    def is_first(self) -> bool:
        return self.role == "critique" and self.round == 0

    @property
    def is_waiting(self) -> bool:
        return self.file is not None and self.reply is None


class CountingClient(ModelClient):
    def __init__(self, asked: list[Asked], settings: Settings, cache: Cache) -> None:
        super().__init__(settings, cache)
        self._asked = asked

    async def converse(
        self, role: Role[T], prompt: Prompt, budget: Budget, model: str | None = None
    ) -> Answer[T]:
        self._asked.append(Asked(role.name, len(prompt.turns), len(prompt.text())))
        return await super().converse(role, prompt, budget, model)


class FileClient(ModelClient):
    """Writes each request to a file, and reads its reply from the one beside it. It spends nothing."""

    def __init__(self, folder: Path, asked: list[Asked], settings: Settings, cache: Cache) -> None:
        super().__init__(settings, cache)
        self._folder = folder
        self._asked = asked

    async def converse(
        self, role: Role[T], prompt: Prompt, budget: Budget, model: str | None = None
    ) -> Answer[T]:
        content = _written_out(role, prompt)
        file = self._folder / f"{digest(_VARYING.sub('', content))}.request.txt"
        reply_file = reply_beside(file)
        asked = Asked(role.name, len(prompt.turns), len(prompt.text()), str(file))
        asked.estimated_tokens = estimate_tokens(prompt.text())
        self._asked.append(asked)
        try:
            text = f"Write your reply to {reply_file.name}, beside this file.\n\n{content}"
            file.write_bytes(text.encode(errors="replace"))
        except OSError as error:
            raise ModelError(f"{file} cannot be written: {error.strerror}") from None
        asked.reply = reply_digest(file)
        if asked.reply is None:
            raise ModelError(WAITING)
        try:
            reply = read_text(reply_file).strip()
            value = read_reply(role, reply, prompt.system)
        except CaseError as error:
            raise ModelError(str(error)) from None
        except DeclinedError as error:
            raise RefusedError(f"{reply_file} is a refusal: {str(error)[:300]}") from None
        except ValueError as error:
            raise ModelError(f"{reply_file} is no valid {role.name}: {error}; correct it") from None
        asked.estimated_tokens += estimate_tokens(reply)
        return Answer(value, {"role": "assistant", "content": reply})


def reply_beside(request: Path) -> Path:
    return request.with_name(request.name.replace(".request.txt", ".reply.json"))


def reply_digest(request: Path) -> str | None:
    try:
        return digest(reply_beside(request).read_bytes())
    except FileNotFoundError:
        return None
    except OSError:
        return ""


def _written_out(role: Role[Any], prompt: Prompt) -> str:
    parts = [(message["role"], message["content"]) for message in prompt.messages()]
    parts.append((f"reply: one JSON object, by the schema `{role.name}`", json.dumps(role.schema)))
    return "\n".join(f"======== {title} ========\n{text}\n" for title, text in parts)
