"""A language server that the user installed, whose diagnostics and quick fixes need only be read."""

import asyncio
import tempfile
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from reflect_lsp.findings import Candidate
from reflect_lsp.languages.diagnostic import PARSE_ERROR, Diagnostic
from reflect_lsp.languages.servers.client import TIMEOUT, LanguageServer
from reflect_lsp.languages.servers.jsonrpc import Connection, ResponseError, ask
from reflect_lsp.processes import ToolError
from reflect_lsp.repo.places import Checkout
from reflect_lsp.text.patch import Patch
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Edit, collide

_FIXES_FOR_A_FILE = 5


class Checker(LanguageServer):
    loose_project: Mapping[str, str]
    """The files of a project for one buffer that has no path. The first stands for the buffer."""

    def __init__(self, root: Path, checkout: Checkout) -> None:
        super().__init__(checkout.place(root), checkout)
        self.unchecked: dict[Path | None, str] = {}
        """The files that it cannot check, each with the reason."""
        self._loose: WeakKeyDictionary[Snapshot, Path] = WeakKeyDictionary()
        self._loose_folder: tempfile.TemporaryDirectory[str] | None = None

    @abstractmethod
    async def _diagnostics(self, connection: Connection, snapshot: Snapshot) -> list[Diagnostic]:
        """Raises ResponseError."""

    def _as_sent(self, snapshot: Snapshot) -> Snapshot:
        """The text that is checked in a file's place."""
        return snapshot

    def uri_of(self, snapshot: Snapshot) -> str:
        """A server checks no text outside a project, so a buffer with no path gets one of its own."""
        if snapshot.path:
            return super().uri_of(snapshot)
        if snapshot not in self._loose:
            self._loose_folder = self._loose_folder or tempfile.TemporaryDirectory(prefix="reflect-untitled-")
            top, taken = (
                Path(self._loose_folder.name).resolve(),
                {path.parent for path in self._loose.values()},
            )
            folder = next(top / f"p{n}" for n in range(len(taken) + 1) if top / f"p{n}" not in taken)
            folder.mkdir(exist_ok=True)
            for name, text in self.loose_project.items():
                (folder / name).write_text(text)
            self._loose[snapshot] = folder / next(iter(self.loose_project))
        return self._loose[snapshot].as_uri()

    async def close(self) -> None:
        await super().close()
        if self._loose_folder:
            self._loose_folder.cleanup()
        self._loose_folder = None
        self._loose.clear()

    async def _check(
        self, snapshots: Sequence[Snapshot], beside: Sequence[Snapshot]
    ) -> list[list[Diagnostic] | ToolError]:
        results: list[list[Diagnostic] | ToolError] = []
        async with self._opened([*beside, *map(self._as_sent, snapshots)]) as (connection, timer):
            for snapshot in snapshots:
                timer.reschedule(asyncio.get_running_loop().time() + TIMEOUT)
                self.unchecked.pop(snapshot.path, None)
                try:
                    found = await self._diagnostics(connection, snapshot)
                except ResponseError as error:
                    results.append(error)
                else:
                    # Past a syntax error, the rest is a guess.
                    results.append([one for one in found if one.code == PARSE_ERROR] or found)
        return results

    async def _with_fixes(
        self, connection: Connection, snapshot: Snapshot, found: Sequence[tuple[Diagnostic, Any]]
    ) -> list[Diagnostic]:
        """Each comes with the server's own item where the server is to be asked for a fix, and else with None."""
        asked = [index for index, (_, item) in enumerate(found) if item][:_FIXES_FOR_A_FILE]
        return [
            replace(one, fix=await self._fix(connection, snapshot, item) or one.fix)
            if index in asked
            else one
            for index, (one, item) in enumerate(found)
        ]

    async def _fix(self, connection: Connection, snapshot: Snapshot, item: Any) -> Candidate | None:
        """The first quick fix that edits this file alone. A command is never run."""
        context = {"diagnostics": [item], "only": ["quickfix"]}
        params = {"textDocument": {"uri": self.uri_of(snapshot)}, "range": item["range"], "context": context}
        try:
            actions = await ask(connection, "textDocument/codeAction", params) or []
        except ResponseError:
            return None
        for action in actions:
            edit = action.get("edit") or {}
            files = dict(edit.get("changes") or {})
            files |= {
                c.get("textDocument", {}).get("uri", ""): c.get("edits")
                for c in edit.get("documentChanges") or ()
            }
            if len(files) == 1 and self._is_of(snapshot, uri := next(iter(files))):
                edits = [
                    Edit(
                        self._span(snapshot, e["range"]),
                        snapshot.newline.join(e["newText"].replace("\r", "").split("\n")),
                    )
                    for e in files[uri]
                ]
                if edits and not collide(edits):
                    title = " ".join(action["title"].split())
                    return Candidate(Patch.of(snapshot, sorted(edits)), title, self.name)
        return None
