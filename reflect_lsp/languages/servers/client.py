"""A resident language server that checks text and finds definitions. Every language's is a subclass."""

import asyncio
import os
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from reflect_lsp.findings import Related
from reflect_lsp.languages.diagnostic import Diagnostic
from reflect_lsp.languages.servers.jsonrpc import Connection, ResponseError, ask, path_of
from reflect_lsp.processes import ToolError, isolating
from reflect_lsp.repo.places import Checkout
from reflect_lsp.text.lines import UTF8, UTF16
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span

TIMEOUT = 120
_BATCH = 200
_CREATED, _CHANGED, _DELETED = 1, 2, 3
_CAPABILITIES = {
    "general": {"positionEncodings": [UTF8, UTF16]},
    "textDocument": {
        "diagnostic": {"relatedInformation": True},
        "publishDiagnostics": {"relatedInformation": True},
        "codeAction": {"codeActionLiteralSupport": {"codeActionKind": {"valueSet": ["quickfix"]}}},
    },
}


@dataclass(frozen=True)
class ServerCommand:
    command: Sequence[str]
    cwd: Path
    options: Mapping[str, object]
    """Its `initializationOptions`."""
    variables: Mapping[str, str] | None = None
    """Its whole environment, when that is not ours."""


class LanguageServer(ABC):
    """Started on first use, and again after it dies. Paths are the work tree's, whatever folder it reads."""

    name: str

    def __init__(self, root: Path, checkout: Checkout | None = None) -> None:
        self.notes: list[str] = []
        self._root = root
        self._checkout = checkout or Checkout(root, root)
        self._connection: Connection | None = None
        self._encoding = UTF16
        self._lock = asyncio.Lock()

    @abstractmethod
    def _launch(self) -> ServerCommand: ...

    @abstractmethod
    def _language_id(self, snapshot: Snapshot) -> str: ...

    @abstractmethod
    async def _check(
        self, snapshots: Sequence[Snapshot], beside: Sequence[Snapshot]
    ) -> list[list[Diagnostic] | ToolError]: ...

    @abstractmethod
    def _on_message(self, method: str, params: Any) -> None: ...

    async def check(
        self, snapshots: Sequence[Snapshot], beside: Sequence[Snapshot] = ()
    ) -> list[list[Diagnostic] | ToolError]:
        """The diagnostics of each snapshot, while those `beside` it stand in for their files too."""
        results: list[list[Diagnostic] | ToolError] = []
        async with self._lock:
            for start in range(0, len(snapshots), _BATCH):
                batch = snapshots[start : start + _BATCH]
                results += await isolating(lambda part: self._check(part, beside), batch)
        return results

    async def definitions(
        self, sites: Sequence[tuple[Snapshot, Span]], beside: Sequence[Snapshot]
    ) -> list[list[tuple[Path, int]]]:
        """The files and lines that define what each site names. Raises ToolError."""
        async with self._lock, self._opened([*beside, *(s for s, _ in sites)]) as (connection, _):
            return await asyncio.gather(*(self._defined(connection, s, span) for s, span in sites))

    def uri_of(self, snapshot: Snapshot) -> str:
        return self._checkout.place(snapshot.path).as_uri() if snapshot.path else f"untitled:{id(snapshot)}"

    def files_changed(self, paths: Iterable[Path]) -> None:
        if self._checkout.is_work_tree and self._connection and self._connection.alive:
            kinds = [(path, (_CREATED, _CHANGED) if os.path.exists(path) else (_DELETED,)) for path in paths]
            changes = [{"uri": path.as_uri(), "type": kind} for path, some in kinds for kind in some]
            self._connection.notify("workspace/didChangeWatchedFiles", {"changes": changes})

    async def rest(self) -> None:
        """Ends it once no check needs it."""
        async with self._lock:
            await self.close()

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await connection.close()

    @asynccontextmanager
    async def _opened(
        self, snapshots: Sequence[Snapshot]
    ) -> AsyncIterator[tuple[Connection, asyncio.Timeout]]:
        opened = {self.uri_of(snapshot): snapshot for snapshot in snapshots}
        try:
            async with asyncio.timeout(TIMEOUT) as timer:
                connection = await self._connect()
                for uri, snapshot in opened.items():
                    kind = self._language_id(snapshot)
                    document = {"uri": uri, "languageId": kind, "version": 1, "text": snapshot.text}
                    connection.notify("textDocument/didOpen", {"textDocument": document})
                try:
                    yield connection, timer
                finally:
                    for uri in opened:
                        connection.notify("textDocument/didClose", {"textDocument": {"uri": uri}})
        except TimeoutError:
            await self.close()
            raise ToolError(f"{self.name} timed out after {TIMEOUT} s") from None

    async def _connect(self) -> Connection:
        if self._connection and self._connection.alive:
            return self._connection
        await LanguageServer.close(self)
        launch = self._launch()
        connection = await Connection.start(launch.command, launch.cwd, self._on_message, launch.variables)
        params = {
            "processId": os.getpid(),
            "rootUri": self._root.as_uri(),
            "workspaceFolders": [{"uri": self._root.as_uri(), "name": self._root.name}],
            "capabilities": _CAPABILITIES,
            "initializationOptions": launch.options,
        }
        try:
            answer = await connection.request("initialize", params)
        except BaseException:
            await connection.close()
            raise
        self._encoding = answer["capabilities"].get("positionEncoding") or UTF16
        connection.notify("initialized", {})
        self._connection = connection
        return connection

    async def _defined(
        self, connection: Connection, snapshot: Snapshot, site: Span
    ) -> list[tuple[Path, int]]:
        line, character = snapshot.lines.position(site.start, self._encoding)
        params = {
            "textDocument": {"uri": self.uri_of(snapshot)},
            "position": {"line": line, "character": character},
        }
        try:
            places = await ask(connection, "textDocument/definition", params) or []
        except ResponseError:
            return []
        return [(path_of(p["uri"]), p["range"]["start"]["line"]) for p in places]

    async def _items(self, connection: Connection, snapshot: Snapshot) -> list[Any]:
        """A file's diagnostics as the server words them. Raises ResponseError."""
        answer = await ask(
            connection, "textDocument/diagnostic", {"textDocument": {"uri": self.uri_of(snapshot)}}
        )
        return answer["items"] or []

    def _span(self, snapshot: Snapshot, range_: Any) -> Span:
        ends = (range_["start"], range_["end"])
        return Span(*(snapshot.lines.offset(end["line"], end["character"], self._encoding) for end in ends))

    def _related(self, snapshot: Snapshot, item: Any) -> tuple[Related, ...]:
        """The other places of a diagnostic in the same file."""
        others = item.get("relatedInformation") or ()
        return tuple(
            Related(self._span(snapshot, other["location"]["range"]), other["message"])
            for other in others
            if self._is_of(snapshot, other["location"]["uri"])
        )

    def _is_of(self, snapshot: Snapshot, uri: str) -> bool:
        """Servers differ in what they escape."""
        return unquote(uri) == unquote(self.uri_of(snapshot))
