"""Runs the user's own Claude Code or Codex as a bare model. The program signs in by itself, so we see no login."""

import asyncio
import contextlib
import glob
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from reflect_lsp.model.completions import Completion, ErrorReply, delta_text, parsed, tokens_of
from reflect_lsp.model.conversation import Prompt
from reflect_lsp.model.dialect import BOUNDS, ModelRequest, OnText, without
from reflect_lsp.model.errors import EndpointError, ModelError, RefusedError, RequestError, TooLongError
from reflect_lsp.processes import ToolError, run, stop
from reflect_lsp.settings import Settings
from reflect_lsp.settings.files import lookup

PROGRAMS = {"claude-code": ("Claude Code", "claude"), "codex": ("Codex", "codex")}
"""Maps a provider's name to its agent's title and program."""
Event = dict[str, Any]
_MOST_MEGABYTES = 8
_LAST_EVENTS = ("result", "turn.completed", "turn.failed")
_UNKNOWN_OPTION = r"(unknown option|unexpected argument|unknown configuration field) \S+"


def _find_program(name: str) -> str | None:
    """A relative path would lead into the project, which could bring a program of that name."""
    path = shutil.which(name)
    return path if path and os.path.isabs(path) else None


def offer() -> str | None:
    """Says how to use a coding agent that is on PATH, if there is one. No program is started."""
    found = {name: title for name, (title, program) in PROGRAMS.items() if _find_program(program)}
    if not found:
        return None
    are = "is" if len(found) == 1 else "are"
    titles = " and ".join(found.values())
    advice = f"set REFLECT_PROVIDER to {' or '.join(found)}"
    return f"{titles} {are} on PATH and can be the model, on your plan and with no key: {advice}"


class Agent(ABC):
    """Each request is one process, in an empty folder."""

    _LOGIN: ClassVar[str]
    _VARIABLES: ClassVar[Mapping[str, str]]

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._title, program = PROGRAMS[settings.provider]
        if not (path := _find_program(program)):
            reason = f"`{program}` is not on PATH ({settings.named('provider')})"
            raise EndpointError(f"{self._title} is not installed: {reason}")
        self._path = path
        # The program tells its model where it runs, so one folder for all requests keeps their prefix stable.
        self._folder = tempfile.TemporaryDirectory(prefix="reflect-agent-", ignore_cleanup_errors=True)

    async def send(self, request: ModelRequest, on_text: OnText) -> Completion:
        with tempfile.TemporaryDirectory(prefix="reflect-", ignore_cleanup_errors=True) as files:
            system = Path(files, "system.txt")
            system.write_bytes(request.prompt.system.encode(errors="replace"))
            arguments, text = self._call(request, system)
            if request.model != self._settings.provider:
                arguments.append(f"--model={request.model}")
            return self._completion(await self._events(arguments, text, Path(files, "errors.txt"), on_text))

    async def close(self) -> None:
        self._folder.cleanup()

    @abstractmethod
    def _call(self, request: ModelRequest, system: Path) -> tuple[list[str], str]:
        """Returns the program's arguments and its input. Other files that it needs go beside `system`."""

    @abstractmethod
    def _completion(self, events: list[Event]) -> Completion: ...

    async def _events(self, arguments: list[str], text: str, errors: Path, on_text: OnText) -> list[Event]:
        """Runs the program up to its last event. The pieces of a streamed reply are only counted."""
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("REFLECT_")}
        try:
            Path(self._folder.name).mkdir(mode=0o700, exist_ok=True)
            with errors.open("wb") as stderr:
                process = await asyncio.create_subprocess_exec(
                    *(self._path, *arguments),
                    cwd=self._folder.name,
                    env={**inherited, **self._VARIABLES},
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=stderr,
                    limit=_MOST_MEGABYTES * 1_000_000,
                    start_new_session=True,
                )
        except OSError as error:
            raise EndpointError(f"{self._title} could not be started: {error.strerror}") from None
        assert process.stdin and process.stdout
        events = []
        try:
            process.stdin.write(text.encode(errors="replace"))
            process.stdin.close()
            async for line in process.stdout:
                if (kind := lookup(event := parsed(line), "type")) == "stream_event":
                    on_text(len(delta_text(event.get("event"))))
                elif kind:
                    events.append(event)
                if kind in _LAST_EVENTS:
                    return events
            await process.wait()
        except ValueError:
            raise RequestError(f"the reply is larger than the limit of {_MOST_MEGABYTES} MB") from None
        finally:
            # As npm installs it, the program is the child of a launcher.
            if sys.platform != "win32":
                with contextlib.suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
            await stop(process)
        said = errors.read_bytes().decode(errors="replace").strip()
        if refused := re.search(_UNKNOWN_OPTION, said):
            raise self._too_old(refused[0])
        raise RequestError(f"{self._title} gave no answer (exit code {process.returncode}): {said[-200:]}")

    def _too_old(self, sign: str) -> EndpointError:
        return EndpointError(f"{self._title} is too old ({sign}); update it, or else reflect-lsp")

    def _error(self, status: int, words: str) -> ModelError:
        """`status` is the HTTP status that the program's trouble stands for."""
        title, cause = self._title, ErrorReply(status, words).cause
        if status == 401:
            return EndpointError(f"{title} is not signed in, or its login has expired; run `{self._LOGIN}`")
        if status == 429 or cause == "quota":
            return EndpointError(f"{title} has reached a limit of your plan: {words}")
        if status == 404:
            return EndpointError(f"{title} has no such model; check {self._settings.named('model')}: {words}")
        if cause == "length":
            return TooLongError(f"the request is too long for the model: {words}")
        return RequestError(f"{title} failed: {words}")


class ClaudeCode(Agent):
    _LOGIN = "claude auth login"
    _BARE = (
        *("--print", "--safe-mode", "--setting-sources=", "--strict-mcp-config", "--disable-slash-commands"),
        *("--tools=", "--no-session-persistence", "--verbose", "--include-partial-messages"),
        *("--input-format=stream-json", "--output-format=stream-json"),
    )
    _VARIABLES: ClassVar = {
        # Otherwise `@` and a path in the reviewed code has that file read and sent. `client_composed` stops it too.
        "CLAUDE_CODE_DISABLE_ATTACHMENTS": "1",
        # Its own mark for the cache follows a note that moves in each round, so we set the mark instead.
        "DISABLE_PROMPT_CACHING": "1",
        "CLAUDE_CODE_MAX_RETRIES": "3",
    }
    _STATUSES: ClassVar = {"authentication_failed": 401, "billing_error": 402, "max_output_tokens": 413}

    def _call(self, request: ModelRequest, system: Path) -> tuple[list[str], str]:
        blocks: list[Event] = [{"type": "text", "text": part} for part in _transcript(request.prompt)]
        blocks[-1]["cache_control"] = {"type": "ephemeral"}
        message = {"type": "user", "client_composed": True, "message": {"role": "user", "content": blocks}}
        # It asks again for any reply that breaks the schema, where our reader would take it.
        schema = without(request.role.schema, (*BOUNDS, "required", "additionalProperties"))
        arguments = [*self._BARE, "--system-prompt-file", str(system), "--json-schema", json.dumps(schema)]
        if effort := request.effort:
            arguments += ["--effort", "low" if effort in ("none", "minimal") else effort]
        return arguments, json.dumps(message) + "\n"

    def _completion(self, events: list[Event]) -> Completion:
        last = events[-1]
        words = str(last.get("result") or last.get("errors") or last.get("subtype"))
        if last.get("stop_reason") == "refusal":
            raise RefusedError(f"the model refused: {words}")
        if last.get("is_error"):
            kind = next((str(e.get("error")) for e in reversed(events) if e.get("type") == "assistant"), "")
            raise self._error(self._STATUSES.get(kind) or last.get("api_error_status") or 500, words)
        if answer := last.get("structured_output"):
            words = json.dumps(answer, ensure_ascii=False)
        return Completion.of_text(words, tokens_of(last))


class Codex(Agent):
    _LOGIN = "codex login"
    _OLDEST = (0, 177)
    _BARE = (
        *("exec", "--json", "--ephemeral", "--skip-git-repo-check", "--sandbox=read-only"),
        *("--ignore-user-config", "--ignore-rules"),
    )
    _FEATURES = (
        *("shell_tool", "unified_exec", "shell_snapshot", "view_image", "hooks", "plugins", "apps", "goals"),
        *("browser_use", "computer_use", "image_generation", "multi_agent", "sleep_tool", "tool_suggest"),
        "unbounded_connection_retries",
    )
    _CONFIG = (
        *("approval_policy=never", "web_search=disabled", "project_doc_max_bytes=0", "agents.enabled=false"),
        *("skills.include_instructions=false", "skills.bundled.enabled=false"),
        *("include_environment_context=false", "include_permissions_instructions=false"),
        "tools.experimental_request_user_input.enabled=false",
        *(f"features.{name}=false" for name in _FEATURES),
    )
    # No switch removes `apply_patch`, whose errors tell what a file holds. This leaves it no file system.
    _VARIABLES: ClassVar = {"CODEX_EXEC_SERVER_URL": "none"}
    _STATUSES: ClassVar = {
        r"\b401\b|(log|sign) ?in again": 401,
        r"\b429\b|usage limit|quota|out of credits": 429,
        r"\b404\b|model is not supported": 404,
    }

    async def send(self, request: ModelRequest, on_text: OnText) -> Completion:
        """An older Codex passes over the switches that it does not know, and would keep its tools."""
        try:
            ran = await run([self._path, "--version"], cwd=Path(self._path).parent, timeout=60)
        except ToolError as error:
            raise EndpointError(str(error)) from None
        if not (version := re.search(r"(\d+)\.(\d+)", ran.output.decode(errors="replace"))):
            raise EndpointError("Codex could not be started: `codex --version` gives no version")
        if (int(version[1]), int(version[2])) < self._OLDEST:
            raise self._too_old("{}, where {}.{} is needed".format(version[0], *self._OLDEST))
        return await super().send(request, on_text)

    def _call(self, request: ModelRequest, system: Path) -> tuple[list[str], str]:
        schema = system.with_name("schema.json")
        schema.write_text(json.dumps(request.role.schema))
        config = [*self._CONFIG, f"model_instructions_file={system}", _without_skills()]
        config += [f"model_reasoning_effort={request.effort}"] if request.effort else []
        arguments = [*self._BARE, "--output-schema", str(schema), *(f"--config={line}" for line in config)]
        return arguments, "\n\n".join(_transcript(request.prompt))

    def _completion(self, events: list[Event]) -> Completion:
        if events[-1].get("type") == "turn.failed":
            words = str(lookup(events[-1], "error", "message"))
            statuses = (code for pattern, code in self._STATUSES.items() if re.search(pattern, words, re.I))
            raise self._error(next(statuses, 500), words)
        items = (lookup(event, "item") for event in reversed(events))
        text = next((lookup(item, "text") for item in items if lookup(item, "type") == "agent_message"), "")
        return Completion.of_text(str(text), tokens_of(events[-1]))


def _without_skills() -> str:
    """Codex sends a skill's file when the code holds `$` and its name, and no one switch covers all skills."""
    homes = os.environ.get("CODEX_HOME") or Path.home() / ".codex", Path.home() / ".agents", "/etc/codex"
    skills = [
        f"{{path={json.dumps(os.path.join(home, name), ensure_ascii=False)},enabled=false}}"
        for home in homes
        for name in glob.glob("skills/**/SKILL.md", root_dir=home, recursive=True)
    ]
    return f"skills.config=[{','.join(skills)}]"


def _transcript(prompt: Prompt) -> list[str]:
    """Neither program takes earlier turns, so they follow the request. Each round only adds to the end."""
    parts = [prompt.user]
    for turn in prompt.turns:
        parts += [f"You replied:\n{turn.message['content']}", f"The answer to that:\n{turn.answer}"]
    return parts
