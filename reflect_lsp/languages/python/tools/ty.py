"""A resident `ty server` for one project. Its command line cannot read unsaved text."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from reflect_lsp.languages.diagnostic import Diagnostic
from reflect_lsp.languages.python.kinds import is_test
from reflect_lsp.languages.python.syntax.grammar import root_of
from reflect_lsp.languages.python.tools.awaits import with_returned_coroutines
from reflect_lsp.languages.python.tools.credibility import credible
from reflect_lsp.languages.python.tools.doubts.classes import Classes
from reflect_lsp.languages.python.tools.doubts.weighing import weighed_by_types
from reflect_lsp.languages.python.tools.inspector import Inspector, Place
from reflect_lsp.languages.servers.client import TIMEOUT, LanguageServer, Launch
from reflect_lsp.languages.servers.jsonrpc import Connection, RequestError
from reflect_lsp.processes import ToolError
from reflect_lsp.text.snapshot import Snapshot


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


class Ty(LanguageServer):
    name = "ty"

    def __init__(self, root: Path, environment: Path | None, enable: Sequence[str], reading: Reading) -> None:
        super().__init__(root)
        self.unstubbed: set[str] = set()
        """The libraries whose classes it could not follow, and has no stubs for."""
        self._project_root = root
        """In the work tree, as the paths of snapshots are."""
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

    def _launch(self) -> Launch:
        options = {"untrustedWorkspace": True, "configuration": self._configuration}
        return Launch([ty_program(), "server"], self._root, options)

    def _language_id(self, snapshot: Snapshot) -> str:
        return "python"

    async def _check(
        self, snapshots: Sequence[Snapshot], beside: Sequence[Snapshot]
    ) -> list[list[Diagnostic] | ToolError]:
        opened = {self.uri_of(snapshot): snapshot for snapshot in (*beside, *snapshots)}
        async with self._opened(list(opened.values())) as (connection, timer):
            results = await asyncio.gather(*(self._pull(connection, s) for s in snapshots))
            classes = Classes(self._root, Inspector(connection, opened), self.unstubbed)
            for index, (snapshot, result) in enumerate(zip(snapshots, results, strict=True)):
                if not isinstance(result, ToolError):
                    timer.reschedule(asyncio.get_running_loop().time() + TIMEOUT)
                    results[index] = await self._weighed(classes, snapshot, result)
            return results

    async def _weighed(
        self, classes: Classes, snapshot: Snapshot, found: list[Diagnostic]
    ) -> list[Diagnostic]:
        uri, in_tests = self.uri_of(snapshot), is_test(snapshot, self._project_root)
        found = await weighed_by_types(classes, snapshot, uri, credible(found, snapshot), in_tests)
        module = Place(uri, snapshot.data, root_of(snapshot)) if b"async def" in snapshot.data else None
        return await with_returned_coroutines(classes.inspector, module, found) if module else found

    def _on_message(self, method: str, params: Any) -> None:
        if method == "window/showMessage" and "Failed to load" in params["message"]:
            note = "ty could not load this project's ty settings or environment, and uses its defaults"
            self.notes = [f"{note}; `ty check` says why"]

    async def _pull(self, connection: Connection, snapshot: Snapshot) -> list[Diagnostic] | ToolError:
        try:
            items = await self._items(connection, snapshot)
        except RequestError as error:
            return error
        found = []
        for item in (item for item in items if item.get("code")):
            related = self._related(snapshot, item)
            # For an operator, the types are only in the related places.
            types = [
                r.message.removeprefix("Has type ") for r in related if r.message.startswith("Has type ")
            ]
            message = item["message"].partition("\n")[0] + (f" on {' and '.join(types)}" if types else "")
            span = self._span(snapshot, item["range"])
            found.append(Diagnostic(item["code"], message, span, None, () if types else related))
        return found
