"""Talks to a language server that we start. pygls has a client, but takes longer to import than a review."""

import asyncio
import contextlib
import itertools
import json
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, Self
from urllib.parse import unquote, urlparse

from reflect_lsp.processes import ToolError, death, stop

OnMessage = Callable[[str, Any], None]
_ASK_AGAIN = (-32800, -32801, -32802)
_TRIES = 5


class ResponseError(ToolError):
    """The server refused one request, and lives on."""


class Connection:
    def __init__(self, name: str, process: asyncio.subprocess.Process, on_message: OnMessage) -> None:
        self._name = name
        self._process = process
        self._on_message = on_message
        self._ids = itertools.count(1)
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        self._reader = asyncio.create_task(self._read())

    @classmethod
    async def start(
        cls, command: Sequence[str], cwd: Path, on_message: OnMessage, env: Mapping[str, str] | None = None
    ) -> Self:
        name, pipe = Path(command[0]).stem, asyncio.subprocess.PIPE
        try:
            process = await asyncio.create_subprocess_exec(
                *command, cwd=cwd, env=env, stdin=pipe, stdout=pipe, stderr=asyncio.subprocess.DEVNULL
            )
        except OSError as error:
            raise ToolError(f"{name} could not be started: {error.strerror}") from None
        return cls(name, process, on_message)

    @property
    def alive(self) -> bool:
        return not self._reader.done() and self._process.returncode is None

    def notify(self, method: str, params: object) -> None:
        self._send({"method": method, "params": params})

    async def request(self, method: str, params: object) -> Any:
        """Returns the server's result, and asks again where it says so. Raises ToolError."""
        for _ in range(_TRIES):
            response = await self._exchange(method, params)
            if not (error := response.get("error")):
                return response.get("result")
            if error["code"] not in _ASK_AGAIN:
                break
        raise ResponseError(f"{self._name}: {error['message'][:200]}")

    async def _exchange(self, method: str, params: object) -> Any:
        if self._reader.done():
            raise death(self._name, self._process.returncode)
        number = next(self._ids)
        self._waiting[number] = asyncio.get_running_loop().create_future()
        self._send({"id": number, "method": method, "params": params})
        try:
            return await self._waiting[number]
        finally:
            del self._waiting[number]

    async def close(self) -> None:
        await stop(self._process)
        await self._reader

    def _send(self, message: dict[str, object]) -> None:
        stdin = self._process.stdin
        if stdin and not stdin.is_closing():
            body = json.dumps({"jsonrpc": "2.0", **message}).encode()
            stdin.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
            if stdin.transport.get_write_buffer_size():
                _widen(stdin.get_extra_info("pipe"))

    async def _read(self) -> None:
        stdout = self._process.stdout
        assert stdout is not None
        try:
            while True:
                headers = await stdout.readuntil(b"\r\n\r\n")
                length = int(headers.lower().partition(b"content-length:")[2].split()[0])
                self._receive(json.loads(await stdout.readexactly(length)))
        except (EOFError, ValueError, IndexError, asyncio.LimitOverrunError):
            # Its own exit code says more than ours would, so it gets a moment to end.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._process.wait(), 1)
            await stop(self._process)
        for future in self._waiting.values():
            if not future.done():
                future.set_exception(death(self._name, self._process.returncode))

    def _receive(self, message: dict[str, Any]) -> None:
        if "method" in message:
            self._on_message(message["method"], message.get("params"))
            if "id" in message:
                self._send({"id": message["id"], "result": None})
        elif (future := self._waiting.get(message["id"])) and not future.done():
            future.set_result(message)


def _widen(pipe: IO[bytes] | None) -> None:
    """Enlarges a pipe, so that a batch of texts reaches the server at once, and not between our other work."""
    if sys.platform == "linux" and pipe:
        import fcntl

        # A user's pipes may be limited, which only costs time.
        with contextlib.suppress(OSError):
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 2**20)


def path_of(uri: str) -> Path:
    parts = urlparse(uri)
    path = unquote(parts.path)
    if sys.platform == "win32":
        # tsc escapes the colon of a drive, which `url2pathname` then misses.
        path = f"//{parts.netloc}{path}" if parts.netloc else path.removeprefix("/")
    return Path(path)
