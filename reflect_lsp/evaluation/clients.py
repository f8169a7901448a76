"""This model client logs each request, and can take its replies from files in place of an endpoint."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from reflect_lsp.app.request import UsageError
from reflect_lsp.evaluation.cases import read_text
from reflect_lsp.model.budget import Budget, estimate_tokens
from reflect_lsp.model.client import Answer, ModelClient, Prompt
from reflect_lsp.model.errors import ModelError, RefusedError
from reflect_lsp.model.replies import DeclinedError, Role, read_reply
from reflect_lsp.settings import Settings
from reflect_lsp.store.cache import Cache, digest

T = TypeVar("T")

_VARYING = re.compile(r"\b0x[0-9a-f]{8,}|\breflect-tree-\w+")
"""A script's output holds addresses and scratch folders, which differ in every run."""


@dataclass
class LoggedRequest:
    role: str
    round: int
    """So many turns came before it."""
    characters: int
    file: str | None = None
    reply: str | None = None
    """It is a digest of the reply in its file."""
    estimated_tokens: int = 0
    is_waiting: bool = False
    problem: str | None = None
    """It says why the reply in its file cannot be used."""


class LoggingClient(ModelClient):
    """With a folder it spends nothing: it writes each request to a file, and reads the reply beside it."""

    def __init__(self, folder: Path | None, log: list[LoggedRequest], settings: Settings, cache: Cache):
        super().__init__(settings, cache)
        self._folder, self._log = folder, log

    async def converse(
        self, role: Role[T], prompt: Prompt, budget: Budget, model: str | None = None
    ) -> Answer[T]:
        self._log.append(logged := LoggedRequest(role.name, len(prompt.turns), len(prompt.text())))
        if self._folder is None:
            return await super().converse(role, prompt, budget, model)
        parts = [(message["role"], message["content"]) for message in prompt.messages()]
        parts.append((f"reply: one JSON object, by the schema `{role.name}`", json.dumps(role.schema)))
        content = "\n".join(f"======== {title} ========\n{text}\n" for title, text in parts)
        file = self._folder / f"{digest(_VARYING.sub('', content))}.request.txt"
        logged.file, logged.reply, reply_file = str(file), reply_digest(file), _reply_beside(file)
        logged.estimated_tokens = estimate_tokens(prompt.text())
        try:
            text = f"Write your reply to {reply_file.name}, beside this file.\n\n{content}"
            file.write_bytes(text.encode(errors="replace"))
            if logged.reply is None:
                logged.is_waiting = True
                raise ModelError("its request has no reply yet")
            reply = read_text(reply_file).strip()
            logged.estimated_tokens += estimate_tokens(reply)
            return Answer(read_reply(role, reply, prompt.system), {"role": "assistant", "content": reply})
        except OSError as error:
            logged.problem = f"{file} cannot be written: {error.strerror}"
        except UsageError as error:
            logged.problem = str(error)
        except DeclinedError as error:
            logged.problem = f"{reply_file} is a refusal: {str(error)[:300]}"
            raise RefusedError(logged.problem) from None
        except ValueError as error:
            logged.problem = f"{reply_file} is no valid {role.name}: {error}; correct it"
        raise ModelError(logged.problem)


def _reply_beside(request: Path) -> Path:
    return request.with_name(request.name.replace(".request.txt", ".reply.json"))


def reply_digest(request: Path) -> str | None:
    try:
        return digest(_reply_beside(request).read_bytes())
    except OSError as error:
        return None if isinstance(error, FileNotFoundError) else ""
