"""A resident `ty server` for one project. Its command line cannot read unsaved text."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from reflect_lsp.findings import Related
from reflect_lsp.languages.diagnostic import Diagnostic
from reflect_lsp.languages.jsonrpc import Connection, RequestError
from reflect_lsp.languages.python.kinds import is_test
from reflect_lsp.languages.python.syntax.grammar import root_of
from reflect_lsp.languages.python.tools.awaits import with_returned_coroutines
from reflect_lsp.languages.python.tools.credibility import credible
from reflect_lsp.languages.python.tools.doubts.classes import Classes
from reflect_lsp.languages.python.tools.doubts.weighing import weighed_by_types
from reflect_lsp.languages.python.tools.inspector import Inspector, Place, ask, path_of
from reflect_lsp.processes import ToolError, isolating
from reflect_lsp.text.lines import UTF8
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span

_BATCH = 200
_TIMEOUT = 120
_CREATED, _CHANGED, _DELETED = 1, 2, 3
_CAPABILITIES = {
    "general": {"positionEncodings": [UTF8]},
    "textDocument": {"diagnostic": {}, "publishDiagnostics": {"relatedInformation": True}},
}


@cache
def ty_program() -> str:
    from ty import find_ty_bin  # type: ignore[import-untyped, unused-ignore]

    try:
        return str(find_ty_bin())
    except FileNotFoundError:
        raise ToolError("ty is missing; install reflect-lsp again") from None


@dataclass(frozen=True)
class Reading:
    """How a file differs from the rest of its project. One ty can read in one way only."""

    first_folder: Path | None = None
    """Where its imports are looked for first."""
    minor: int | None = None
    """Its version of Python 3."""


class Ty:
    """Started on first use, and again after it dies."""

    def __init__(self, root: Path, environment: Path | None, enable: Sequence[str], reading: Reading) -> None:
        self.notes: list[str] = []
        self.unstubbed: set[str] = set()
        """The libraries whose classes it could not follow, and has no stubs for."""
        self._root = root
        self._project_root = root
        """In the work tree, as the paths of snapshots are."""
        self._connection: Connection | None = None
        self._lock = asyncio.Lock()
        self._configuration: dict[str, object] = {
            # ty answers [] for an excluded file, which would look like a pass.
            "src": {"include": ["**"], "exclude": ["!**/*"], "respect-ignore-files": False},
            "rules": dict.fromkeys(enable, "error"),
        }
        # What only another system has is no mistake.
        self._environment: dict[str, object] = {"python-platform": "all"}
        if environment:
            self._environment["python"] = str(environment)
        if reading.first_folder:
            self._environment["extra-paths"] = [str(reading.first_folder)]
        if reading.minor:
            self._environment["python-version"] = f"3.{reading.minor}"
        self._configuration["environment"] = self._environment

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
        async with (
            self._lock,
            self._opened([*beside, *(snapshot for snapshot, _ in sites)]) as (connection, _),
        ):
            return await asyncio.gather(*(_defined(connection, self.uri_of(s), s, span) for s, span in sites))

    def uri_of(self, snapshot: Snapshot) -> str:
        return snapshot.path.as_uri() if snapshot.path else f"untitled:{id(snapshot)}"

    def files_changed(self, paths: Iterable[Path]) -> None:
        if self._connection and self._connection.alive:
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

    async def _check(
        self, snapshots: Sequence[Snapshot], beside: Sequence[Snapshot]
    ) -> list[list[Diagnostic] | ToolError]:
        opened = {self.uri_of(snapshot): snapshot for snapshot in (*beside, *snapshots)}
        async with self._opened(list(opened.values())) as (connection, timer):
            results = await asyncio.gather(*(_pull(connection, s, self.uri_of(s)) for s in snapshots))
            classes = Classes(self._root, Inspector(connection, opened), self.unstubbed)
            for index, (snapshot, result) in enumerate(zip(snapshots, results, strict=True)):
                if not isinstance(result, ToolError):
                    timer.reschedule(asyncio.get_running_loop().time() + _TIMEOUT)
                    results[index] = await self._weighed(classes, snapshot, result)
            return results

    async def _weighed(
        self, classes: Classes, snapshot: Snapshot, found: list[Diagnostic]
    ) -> list[Diagnostic]:
        uri, in_tests = self.uri_of(snapshot), is_test(snapshot, self._project_root)
        found = await weighed_by_types(classes, snapshot, uri, credible(found, snapshot), in_tests)
        module = Place(uri, snapshot.data, root_of(snapshot)) if b"async def" in snapshot.data else None
        return await with_returned_coroutines(classes.inspector, module, found) if module else found

    @asynccontextmanager
    async def _opened(
        self, snapshots: Sequence[Snapshot]
    ) -> AsyncIterator[tuple[Connection, asyncio.Timeout]]:
        opened = {self.uri_of(snapshot): snapshot for snapshot in snapshots}
        try:
            async with asyncio.timeout(_TIMEOUT) as timer:
                connection = await self._connect()
                for uri, snapshot in opened.items():
                    document = {"uri": uri, "languageId": "python", "version": 1, "text": snapshot.text}
                    connection.notify("textDocument/didOpen", {"textDocument": document})
                try:
                    yield connection, timer
                finally:
                    for uri in opened:
                        connection.notify("textDocument/didClose", {"textDocument": {"uri": uri}})
        except TimeoutError:
            await self.close()
            raise ToolError(f"ty timed out after {_TIMEOUT} s") from None

    async def _connect(self) -> Connection:
        if self._connection and self._connection.alive:
            return self._connection
        await self.close()
        connection = await Connection.start([ty_program(), "server"], self._root, self._on_message)
        params = {
            "processId": os.getpid(),
            "workspaceFolders": [{"uri": self._root.as_uri(), "name": self._root.name}],
            "capabilities": _CAPABILITIES,
            "initializationOptions": {"untrustedWorkspace": True, "configuration": self._configuration},
        }
        try:
            await connection.request("initialize", params)
        except BaseException:
            await connection.close()
            raise
        connection.notify("initialized", {})
        self._connection = connection
        return connection

    def _on_message(self, method: str, params: Any) -> None:
        if method == "window/showMessage" and "Failed to load" in params["message"]:
            note = "ty could not load this project's ty settings or environment, and uses its defaults"
            self.notes = [f"{note}; `ty check` says why"]


async def _defined(
    connection: Connection, uri: str, snapshot: Snapshot, site: Span
) -> list[tuple[Path, int]]:
    line, character = snapshot.lines.position(site.start, UTF8)
    params = {"textDocument": {"uri": uri}, "position": {"line": line, "character": character}}
    try:
        places = await ask(connection, "textDocument/definition", params) or []
    except RequestError:
        return []
    return [(path_of(p["uri"]), p["range"]["start"]["line"]) for p in places]


async def _pull(connection: Connection, snapshot: Snapshot, uri: str) -> list[Diagnostic] | ToolError:
    try:
        answer = await ask(connection, "textDocument/diagnostic", {"textDocument": {"uri": uri}})
    except RequestError as error:
        return error

    def span(of: Any) -> Span:
        ends = (of["range"]["start"], of["range"]["end"])
        return Span(*(snapshot.lines.offset(end["line"], end["character"], UTF8) for end in ends))

    found = []
    for item in answer["items"]:
        if item.get("code"):
            others = [
                other for other in item.get("relatedInformation") or () if other["location"]["uri"] == uri
            ]
            related = tuple(Related(span(other["location"]), other["message"]) for other in others)
            # For an operator, the types are only in the related places.
            types = [
                r.message.removeprefix("Has type ") for r in related if r.message.startswith("Has type ")
            ]
            message = item["message"].partition("\n")[0] + (f" on {' and '.join(types)}" if types else "")
            found.append(Diagnostic(item["code"], message, span(item), None, () if types else related))
    return found
