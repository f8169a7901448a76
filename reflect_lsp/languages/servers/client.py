"""Drives a resident language server that checks text and finds definitions. Each language has a subclass.

pygls has a client, but takes longer to import than a review.
"""

import asyncio
import itertools
import json
import os
import re
import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import IO, Any
from urllib.parse import unquote, urlparse

from reflect_lsp.findings import Candidate, Related
from reflect_lsp.languages import Diagnostic, Diagnostics, Pass, Place, Site
from reflect_lsp.processes import ToolError, death, isolating, spawn, stop, together
from reflect_lsp.repo import Checkout, Revision
from reflect_lsp.text import Edit, LineIndex, Patch, Snapshot, Span
from reflect_lsp.text.spans import UTF8, UTF16, collide

OnMessage = Callable[[str, Any], None]
Variables = Mapping[str, str] | None
_ASK_AGAIN = (-32800, -32801, -32802)
_TRIES = 5
ERROR = 1
"""The protocol gives errors this severity."""
_TIMEOUT = 120
_BATCH = 200
_FIXES_FOR_A_FILE = 5
_CREATED, _CHANGED, _DELETED = 1, 2, 3
_CAPABILITIES = {
    "general": {"positionEncodings": [UTF8, UTF16]},
    "textDocument": {
        "diagnostic": {"relatedInformation": True},
        "publishDiagnostics": {"relatedInformation": True},
        "codeAction": {"codeActionLiteralSupport": {"codeActionKind": {"valueSet": ["quickfix"]}}},
    },
}


class ResponseError(ToolError):
    """The server refused one request, and lives on."""


class Connection:
    def __init__(self, name: str, process: asyncio.subprocess.Process, on_message: OnMessage) -> None:
        assert process.stdin and process.stdout
        self._name, self._process = name, process
        self._stdin, self._stdout = process.stdin, process.stdout
        self._on_message = on_message
        self._ids = itertools.count(1)
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        self._reader = asyncio.create_task(self._read())

    @property
    def alive(self) -> bool:
        # The end of its output is known sooner than its exit.
        return not (self._stdout.at_eof() or self._reader.done()) and self._process.returncode is None

    def notify(self, method: str, params: object) -> None:
        self._send({"method": method, "params": params})

    async def request(self, method: str, params: object) -> Any:
        """Returns the server's result, and asks again where it says so. Raises ToolError."""
        for _ in range(_TRIES):
            if self._reader.done():
                raise death(self._name, self._process.returncode)
            number = next(self._ids)
            self._waiting[number] = asyncio.get_running_loop().create_future()
            self._send({"id": number, "method": method, "params": params})
            response = await self._waiting[number]
            if not (error := response.get("error")):
                return response.get("result")
            if error["code"] not in _ASK_AGAIN:
                break
        raise ResponseError(f"{self._name}: {error['message'][:200]}")

    async def close(self) -> None:
        await stop(self._process)
        await self._reader

    def _send(self, message: dict[str, object]) -> None:
        if not self._stdin.is_closing():
            body = json.dumps({"jsonrpc": "2.0", **message}).encode()
            self._stdin.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
            if self._stdin.transport.get_write_buffer_size():
                _widen(self._stdin.get_extra_info("pipe"))

    async def _read(self) -> None:
        try:
            while True:
                headers = await self._stdout.readuntil(b"\r\n\r\n")
                length = int(headers.lower().partition(b"content-length:")[2].split()[0])
                self._receive(json.loads(await self._stdout.readexactly(length)))
        except (EOFError, ValueError, IndexError, asyncio.LimitOverrunError):
            # Its own exit code says more than ours would, so it gets a moment to end.
            with suppress(TimeoutError):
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
        elif (future := self._waiting.pop(message["id"], None)) and not future.done():
            future.set_result(message)


def _widen(pipe: IO[bytes] | None) -> None:
    """Enlarges a pipe, so that a batch of texts reaches the server at once, and not between our other work."""
    if sys.platform == "linux" and pipe:
        import fcntl

        # A user's pipes may be limited, which only costs time.
        with suppress(OSError):
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 2**20)


def path_of(uri: str) -> Path:
    parts = urlparse(uri)
    path = unquote(parts.path)
    if sys.platform == "win32":
        # tsc escapes the colon of a drive, which `url2pathname` then misses.
        path = f"//{parts.netloc}{path}" if parts.netloc else path.removeprefix("/")
    return Path(path)


class LanguageServer(ABC):
    """Starts on first use, and again after it dies. Paths are the work tree's, whatever folder it reads."""

    name: str
    loose_project: tuple[tuple[str, str], ...] = ()
    """These files make a project for a buffer with no path, where the server needs one. The first is the buffer's."""

    def __init__(
        self, root: Path, checkout: Checkout, command: list[str], options: object, variables: Variables = None
    ) -> None:
        self.root, self.checkout = checkout.place(root), checkout
        self.encoding = UTF16
        self.notes: dict[str, None] = {}
        self.unchecked: dict[Path | None, str] = {}
        """Holds the files that it cannot check, each with the reason."""
        self.partly_checked: dict[Path | None, str] = {}
        """Holds the files of which its view is not whole, each with the reason."""
        self._command, self._options, self._variables = command, options, variables
        # A version manager's shim would take its orders from the project's folder.
        self._cwd = Path(root.anchor)
        self._connection: Connection | None = None
        self._lock = asyncio.Lock()
        self._timer = asyncio.Timeout(None)
        self._versions = itertools.count(1)
        self._loose: list[Snapshot] = []
        self._loose_folder: tempfile.TemporaryDirectory[str] | None = None

    def _document(self, snapshot: Snapshot, as_checked: bool) -> tuple[str, str]:
        """Returns the language and the text under which a file is opened, for a check or for other questions."""
        return snapshot.grammar.name, snapshot.text

    def _on_message(self, method: str, params: Any) -> None:  # noqa: B027
        """Hears what the server says unasked."""

    @abstractmethod
    async def _diagnostics(self, snapshot: Snapshot, review: Pass) -> list[Diagnostic]:
        """Returns what is credible of the server's claims about an open file. Raises ResponseError."""

    def _before_opening(self, snapshots: Sequence[Snapshot]) -> None:  # noqa: B027
        """Runs once the server is up, before some files are opened for any question."""

    async def _prepare(self, batch: Sequence[Snapshot]) -> None:  # noqa: B027
        """Runs once a batch is open, before any of its files is asked about."""

    async def check(self, snapshots: Sequence[Snapshot], review: Pass) -> Diagnostics:
        async with self._lock:
            return await self._check(snapshots, review)

    async def _check(self, snapshots: Sequence[Snapshot], review: Pass) -> Diagnostics:
        async def check_one(snapshot: Snapshot) -> list[Diagnostic] | ToolError:
            self._timer.reschedule(asyncio.get_running_loop().time() + _TIMEOUT)
            self.unchecked.pop(snapshot.path, None)
            self.partly_checked.pop(snapshot.path, None)
            try:
                return await self._diagnostics(snapshot, review)
            except ResponseError as error:
                return error

        async def check_batch(batch: Sequence[Snapshot]) -> list[list[Diagnostic] | ToolError]:
            async with self._opened(batch, review.head, as_checked=True):
                await self._prepare(batch)
                return [await check_one(snapshot) for snapshot in batch]

        return await isolating(check_batch, snapshots, _BATCH)

    async def definitions(self, sites: Sequence[Site], revision: Revision) -> list[list[Place]]:
        """Finds the files and lines that define what each site names. Raises ToolError."""

        async def defined(snapshot: Snapshot, site: Span) -> list[Place]:
            line, character = snapshot.lines.position(site.start, self.encoding)
            position = {"line": line, "character": character}
            with suppress(ResponseError):
                places = await self.ask("definition", self.uri_of(snapshot), position=position) or []
                starts = ((path_of(place["uri"]), place["range"]["start"]) for place in places)
                return [(self.checkout.origin(path), start["line"]) for path, start in starts]
            return []

        async with self._lock, self._opened([snapshot for snapshot, _ in sites], revision):
            return list(await together(*itertools.starmap(defined, sites)))

    def files_changed(self, paths: Iterable[Path]) -> None:
        if self.checkout.is_work_tree and self._connection:
            kinds = [(path, (_CREATED, _CHANGED) if os.path.exists(path) else (_DELETED,)) for path in paths]
            changes = [{"uri": path.as_uri(), "type": kind} for path, some in kinds for kind in some]
            self._connection.notify("workspace/didChangeWatchedFiles", {"changes": changes})

    async def close_when_idle(self) -> None:
        async with self._lock:
            await self.close()

    async def close(self) -> None:
        if self._connection:
            await self._connection.close()
        if self._loose_folder:
            self._loose_folder.cleanup()
            self._loose_folder = None

    async def ask(self, method: str, uri: str, **params: object) -> Any:
        """Sends a request about a document. A bare method is one of `textDocument`. Raises ToolError."""
        assert self._connection is not None
        method = method if "/" in method else f"textDocument/{method}"
        return await self._connection.request(method, {"textDocument": {"uri": uri}, **params})

    def change(self, uri: str, data: bytes) -> None:
        document = {"uri": uri, "version": next(self._versions)}
        self._notify("didChange", textDocument=document, contentChanges=[{"text": data.decode()}])

    def uri_of(self, snapshot: Snapshot) -> str:
        if snapshot.path:
            return self.checkout.place(snapshot.path).as_uri()
        if not self.loose_project:
            return f"untitled:{id(snapshot)}"
        self._loose_folder = self._loose_folder or tempfile.TemporaryDirectory(prefix="reflect-untitled-")
        folder = Path(self._loose_folder.name).resolve() / f"p{self._loose.index(snapshot)}"
        if not folder.exists():
            folder.mkdir()
            for name, text in self.loose_project:
                (folder / name).write_text(text)
        return (folder / self.loose_project[0][0]).as_uri()

    def span_in(self, lines: LineIndex, range_: Any) -> Span:
        ends = (range_["start"], range_["end"])
        return Span(*(lines.offset(end["line"], end["character"], self.encoding) for end in ends))

    def _span(self, snapshot: Snapshot, range_: Any) -> Span:
        return self.span_in(snapshot.lines, range_)

    def _notify(self, method: str, **params: object) -> None:
        assert self._connection is not None
        self._connection.notify(f"textDocument/{method}", params)

    def _open(self, uri: str, language: str, text: str) -> None:
        document = {"uri": uri, "languageId": language, "version": next(self._versions), "text": text}
        self._notify("didOpen", textDocument=document)

    @asynccontextmanager
    async def _opened(
        self, snapshots: Sequence[Snapshot], revision: Revision, as_checked: bool = False
    ) -> AsyncIterator[None]:
        """Opens some snapshots, and the revision's other buffers in their language."""
        grammars = {snapshot.grammar for snapshot in snapshots}
        beside = [buffer for buffer in revision.buffers.values() if buffer.grammar in grammars]
        self._loose = [snapshot for snapshot in snapshots if not snapshot.path]
        opened = {self.uri_of(snapshot): snapshot for snapshot in (*beside, *dict.fromkeys(snapshots))}
        try:
            async with asyncio.timeout(_TIMEOUT) as self._timer:
                if not (self._connection and self._connection.alive):
                    await self._start()
                self._before_opening(snapshots)
                for uri, snapshot in opened.items():
                    self._open(uri, *self._document(snapshot, as_checked))
                try:
                    yield
                finally:
                    for uri in opened:
                        self._notify("didClose", textDocument={"uri": uri})
        except TimeoutError:
            await self.close()
            raise ToolError(f"{self.name} timed out after {_TIMEOUT} s") from None

    async def _start(self) -> None:
        process = await spawn(self._command, self._cwd, self._variables, stdin=PIPE, stderr=DEVNULL)
        connection = Connection(Path(self._command[0]).stem, process, self._on_message)
        params = {
            "processId": os.getpid(),
            "rootUri": self.root.as_uri(),
            "workspaceFolders": [{"uri": self.root.as_uri(), "name": self.root.name}],
            "capabilities": _CAPABILITIES,
            "initializationOptions": self._options,
        }
        try:
            answer = await connection.request("initialize", params)
        except BaseException:
            await connection.close()
            raise
        self.encoding = answer["capabilities"].get("positionEncoding") or UTF16
        connection.notify("initialized", {})
        self._connection = connection

    async def _items(self, snapshot: Snapshot) -> list[Any]:
        """Returns a file's diagnostics as the server words them. Raises ResponseError."""
        return (await self.ask("diagnostic", self.uri_of(snapshot)))["items"] or []

    def _diagnostic(self, snapshot: Snapshot, item: Any, code: str) -> Diagnostic:
        """Keeps the first line of the message, and the related places in the same file."""
        related = tuple(
            Related(self._span(snapshot, other["location"]["range"]), other["message"])
            for other in item.get("relatedInformation") or ()
            if self._is_of(snapshot, other["location"]["uri"])
        )
        message = item["message"].partition("\n")[0]
        return Diagnostic(code, message, self._span(snapshot, item["range"]), related=related)

    def _is_of(self, snapshot: Snapshot, uri: str) -> bool:
        # Servers differ in what they escape.
        return unquote(uri) == unquote(self.uri_of(snapshot))

    async def _with_fixes(self, snapshot: Snapshot, found: list[tuple[Diagnostic, Any]]) -> list[Diagnostic]:
        """Adds the server's fixes. It is asked about each diagnostic that comes with its own item."""
        results, left = [], _FIXES_FOR_A_FILE
        for one, item in found:
            if item and left:
                left -= 1
                with suppress(ResponseError):
                    one = replace(one, fix=await self._quick_fix(snapshot, item) or one.fix)
            results.append(one)
        return results

    async def _quick_fix(self, snapshot: Snapshot, item: Any) -> Candidate | None:
        """Returns the first quick fix that edits this file alone. A command is never run."""
        context = {"diagnostics": [item], "only": ["quickfix"]}
        actions = await self.ask("codeAction", self.uri_of(snapshot), range=item["range"], context=context)
        for action in actions or ():
            edit = action.get("edit") or {}
            files = dict(edit.get("changes") or {})
            for change in edit.get("documentChanges") or ():
                files[change.get("textDocument", {}).get("uri", "")] = change.get("edits")
            if len(files) == 1 and self._is_of(snapshot, uri := next(iter(files))):
                spans = (self._span(snapshot, one["range"]) for one in files[uri])
                texts = (re.sub(r"\r?\n", snapshot.newline, one["newText"]) for one in files[uri])
                edits = sorted(map(Edit, spans, texts))
                if edits and not collide(edits):
                    return Candidate(Patch.of(snapshot, edits), " ".join(action["title"].split()), self.name)
        return None
