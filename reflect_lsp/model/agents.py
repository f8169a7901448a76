"""The user's own Claude Code or Codex as a bare model. The program signs in by itself, so we see no login."""

import asyncio
import contextlib
import glob
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from reflect_lsp.model.agent_programs import PROGRAMS, find_program
from reflect_lsp.model.complaints import Complaint
from reflect_lsp.model.completions import delta_text, parsed, tokens_of
from reflect_lsp.model.conversation import ModelRequest, Prompt
from reflect_lsp.model.dialect import BOUNDS, Dialect, without
from reflect_lsp.model.errors import EndpointError, ModelError, RefusedError, RequestError, TooLongError
from reflect_lsp.model.provider import Completion, OnText
from reflect_lsp.processes import stop
from reflect_lsp.settings import Settings
from reflect_lsp.settings.tables import lookup

_LONGEST_EVENT = 8_000_000


class Agent:
    """One process for each request, in an empty folder."""

    title: ClassVar[str]
    program: ClassVar[str]
    login: ClassVar[str]

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        path = find_program(self.program)
        if path is None:
            raise EndpointError(
                f"{self.title} is not installed: `{self.program}` is not on PATH ({settings.named('provider')})"
            )
        self._path = path
        # The program tells its model where it runs, so one folder for all requests keeps their prefix stable.
        self._folder = tempfile.TemporaryDirectory(prefix="reflect-agent-", ignore_cleanup_errors=True)

    async def close(self) -> None:
        self._folder.cleanup()

    @contextlib.contextmanager
    def _file(self, text: str) -> Iterator[str]:
        handle, path = tempfile.mkstemp(prefix="reflect-")
        try:
            with open(handle, "wb") as file:
                file.write(text.encode(errors="replace"))
            yield path
        finally:
            os.unlink(path)

    async def _events(
        self, request: ModelRequest, arguments: Sequence[str], variables: Mapping[str, str], text: str
    ) -> AsyncGenerator[dict[str, Any], None]:
        """What the program prints. Its end is an error, since the caller stops at the answer."""
        model = [] if request.model == self._settings.provider else [f"--model={request.model}"]
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("REFLECT_")}
        with tempfile.TemporaryFile() as errors:
            try:
                Path(self._folder.name).mkdir(mode=0o700, exist_ok=True)
                process = await asyncio.create_subprocess_exec(
                    *(self._path, *arguments, *model),
                    cwd=self._folder.name,
                    env={**inherited, **variables},
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=errors,
                    limit=_LONGEST_EVENT,
                    start_new_session=True,
                )
            except OSError as error:
                raise EndpointError(f"{self.title} could not be started: {error.strerror}") from None
            assert process.stdin and process.stdout
            try:
                process.stdin.write(text.encode(errors="replace"))
                process.stdin.close()
                async for line in process.stdout:
                    if isinstance(event := parsed(line), dict):
                        yield event
                await process.wait()
            except ValueError:
                raise RequestError(
                    f"the reply is larger than the limit of {_LONGEST_EVENT // 10**6} MB"
                ) from None
            finally:
                # As npm installs it, the program is the child of a launcher.
                if sys.platform != "win32":
                    with contextlib.suppress(OSError):
                        os.killpg(process.pid, signal.SIGKILL)
                await stop(process)
            errors.seek(0)
            said = errors.read().decode(errors="replace").strip()
        if refused := re.search(
            r"(unknown option|unexpected argument|unknown configuration field) \S+", said
        ):
            raise self._too_old(refused[0])
        raise RequestError(f"{self.title} gave no answer (exit code {process.returncode}): {said[-200:]}")

    def _too_old(self, sign: str) -> EndpointError:
        return EndpointError(f"{self.title} is too old ({sign}); update it, or else reflect-lsp")

    def _error(self, status: int, words: str) -> ModelError:
        """`status` is the HTTP status that the program's trouble stands for."""
        complaint = Complaint(status, words)
        if status == 401:
            return EndpointError(
                f"{self.title} is not signed in, or its login has expired; run `{self.login}`"
            )
        if status == 429 or complaint.is_out_of_quota:
            return EndpointError(f"{self.title} has reached a limit of your plan: {words}")
        if status == 404:
            return EndpointError(
                f"{self.title} has no such model; check {self._settings.named('model')}: {words}"
            )
        if complaint.is_too_long:
            return TooLongError(f"the request is too long for the model: {words}")
        return RequestError(f"{self.title} failed: {words}")


class ClaudeCode(Agent):
    title, program = PROGRAMS["claude-code"]
    login = "claude auth login"

    _BARE = (
        *("--print", "--safe-mode", "--setting-sources=", "--strict-mcp-config", "--disable-slash-commands"),
        *(
            "--tools=",
            "--no-session-persistence",
            "--input-format=stream-json",
            "--output-format=stream-json",
        ),
        *("--verbose", "--include-partial-messages"),
    )
    _VARIABLES: ClassVar = {
        # Otherwise `@` and a path in the reviewed code has that file read and sent. `client_composed` stops it too.
        "CLAUDE_CODE_DISABLE_ATTACHMENTS": "1",
        # Its own mark for the cache follows a note that moves in each round, so we set the mark instead.
        "DISABLE_PROMPT_CACHING": "1",
        "CLAUDE_CODE_MAX_RETRIES": "3",
    }
    _STATUSES: ClassVar = {"authentication_failed": 401, "billing_error": 402, "max_output_tokens": 413}

    async def send(
        self, request: ModelRequest, dialect: Dialect, reply_tokens: int, on_text: OnText
    ) -> Completion:
        blocks: list[dict[str, Any]] = [
            {"type": "text", "text": part} for part in _transcript(request.prompt)
        ]
        blocks[-1]["cache_control"] = {"type": "ephemeral"}
        message = {"type": "user", "client_composed": True, "message": {"role": "user", "content": blocks}}
        # It asks again for any reply that breaks the schema, where our reader would take it.
        schema = without(request.role.schema, (*BOUNDS, "required", "additionalProperties"))
        effort, kind = self._settings.reasoning_effort, ""
        with self._file(request.prompt.system) as system:
            arguments = [*self._BARE, "--system-prompt-file", system, "--json-schema", json.dumps(schema)]
            if effort:
                arguments += ["--effort", "low" if effort in ("none", "minimal") else effort]
            events = self._events(request, arguments, self._VARIABLES, json.dumps(message) + "\n")
            async with contextlib.aclosing(events):
                while (event := await anext(events)).get("type") != "result":
                    kind = str(event.get("error") or "") if event.get("type") == "assistant" else kind
                    on_text(len(delta_text(event.get("event"))))
        words = str(event.get("result") or event.get("errors") or event.get("subtype"))
        if event.get("stop_reason") == "refusal":
            raise RefusedError(f"the model refused: {words}")
        if event.get("is_error"):
            raise self._error(self._STATUSES.get(kind) or event.get("api_error_status") or 500, words)
        answer = event.get("structured_output")
        return Completion.of_text(
            json.dumps(answer, ensure_ascii=False) if answer else words, tokens_of(event)
        )


class Codex(Agent):
    title, program = PROGRAMS["codex"]
    login = "codex login"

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

    def __init__(self, settings: Settings) -> None:
        """An older Codex passes over the switches that it does not know, and would keep its tools."""
        super().__init__(settings)
        try:
            said = subprocess.run(
                [self._path, "--version"], cwd=self._folder.name, input=b"", capture_output=True, timeout=60
            ).stdout.decode(errors="replace")
        except (OSError, subprocess.TimeoutExpired) as error:
            raise EndpointError(f"Codex could not be started: {error}") from None
        if not (version := re.search(r"(\d+)\.(\d+)", said)):
            raise EndpointError("Codex could not be started: `codex --version` gives no version")
        if (int(version[1]), int(version[2])) < self._OLDEST:
            raise self._too_old("{}, where {}.{} is needed".format(version[0], *self._OLDEST))

    async def send(
        self, request: ModelRequest, dialect: Dialect, reply_tokens: int, on_text: OnText
    ) -> Completion:
        effort, text = self._settings.reasoning_effort, ""
        with (
            self._file(request.prompt.system) as system,
            self._file(json.dumps(request.role.schema)) as schema,
        ):
            config = [*self._CONFIG, f"model_instructions_file={system}", _without_skills()]
            config += [f"model_reasoning_effort={effort}"] if effort else []
            arguments = [*self._BARE, "--output-schema", schema, *(f"--config={line}" for line in config)]
            events = self._events(
                request, arguments, self._VARIABLES, "\n\n".join(_transcript(request.prompt))
            )
            async with contextlib.aclosing(events):
                while (event := await anext(events)).get("type") not in ("turn.completed", "turn.failed"):
                    if lookup(event, "item", "type") == "agent_message":
                        text = str(lookup(event, "item", "text"))
                        on_text(len(text))
        if event["type"] == "turn.failed":
            words = str(lookup(event, "error", "message"))
            statuses = (
                status for pattern, status in self._STATUSES.items() if re.search(pattern, words, re.I)
            )
            raise self._error(next(statuses, 500), words)
        return Completion.of_text(text, tokens_of(event))


AGENTS: Mapping[str, type[ClaudeCode | Codex]] = {"claude-code": ClaudeCode, "codex": Codex}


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
