"""A resident `tsc --lsp` for one project."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from types import MappingProxyType
from typing import Any

from reflect_lsp.languages.diagnostic import Diagnostic
from reflect_lsp.languages.servers.checker import Checker
from reflect_lsp.languages.servers.client import ServerCommand
from reflect_lsp.languages.servers.jsonrpc import Connection, ResponseError, ask
from reflect_lsp.languages.typescript.configuration import Trust, trust_in
from reflect_lsp.languages.typescript.credibility import UNDEFINED, by_base_url, credible, is_another_language
from reflect_lsp.languages.typescript.grammar import is_javascript
from reflect_lsp.languages.typescript.packages import Members
from reflect_lsp.processes import ToolError
from reflect_lsp.repo.places import Checkout
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Edit, Span

_ERROR = 1
_CHECK = "// @ts-check\n"
_OPTIONS = {
    "disablePushDiagnostics": True,
    "enableTelemetry": False,
    # A tsconfig.json can name plugins.
    "runExternalCode": False,
    # It would run npm, to download types.
    "userPreferences": {"disableAutomaticTypeAcquisition": True},
}


class Tsc(Checker):
    name = "tsc"
    loose_project = MappingProxyType(
        {
            "untitled.tsx": "",
            "tsconfig.json": '{"compilerOptions": {"strict": true, "moduleDetection": "force"}}',
        }
    )

    def __init__(self, program: Path, root: Path, checkout: Checkout) -> None:
        super().__init__(root, checkout)
        self._program = program
        self._trust: dict[str, Trust] = {}
        """By the path of the settings, for one check."""
        self._manifests: dict[Path, str] = {}
        """Those that stand in for the members' own. They stay open, since each change reloads the project."""
        self._told: Connection | None = None
        self.built_members: set[str] = set()

    def _launch(self) -> ServerCommand:
        variables = {**os.environ, "npm_config_offline": "true"}
        return ServerCommand(
            [str(self._program), "--lsp", "--stdio"], Path(self._root.anchor), _OPTIONS, variables
        )

    def _language_id(self, snapshot: Snapshot) -> str:
        has_tags = snapshot.path is None or snapshot.path.suffix.lower().endswith("x")
        return ("javascript" if is_javascript(snapshot) else "typescript") + "react" * has_tags

    def _on_message(self, method: str, params: Any) -> None:
        """It says nothing of use unasked."""

    def _as_sent(self, snapshot: Snapshot) -> Snapshot:
        """Unless it is asked to, tsc does not even look for undefined names in JavaScript."""
        if not is_javascript(snapshot):
            return snapshot
        # A shebang has to be the first line.
        return snapshot.edited(
            [Edit(Span(0, 2), f"{_CHECK}//") if snapshot.data[:2] == b"#!" else Edit(Span(0, 0), _CHECK)]
        )

    def _span(self, snapshot: Snapshot, range_: Any) -> Span:
        if is_javascript(snapshot):
            ends = range_.items()
            range_ = {
                k: {**at, "line": at["line"] - 1} if at["line"] else {**at, "character": 0} for k, at in ends
            }
        return super()._span(snapshot, range_)

    async def _check(
        self, snapshots: Sequence[Snapshot], beside: Sequence[Snapshot]
    ) -> list[list[Diagnostic] | ToolError]:
        self._trust.clear()
        await self._type_members_from_source(snapshots)
        return await super()._check(snapshots, beside)

    async def _type_members_from_source(self, snapshots: Sequence[Snapshot]) -> None:
        folders = {self._checkout.place(snapshot.path.parent) for snapshot in snapshots if snapshot.path}
        members = Members(folders, self._checkout.folder)
        self.built_members = members.built
        async with self._opened([]) as (connection, _):
            if connection is not self._told:
                self._told, self._manifests = connection, {}
            for path, text in members.manifests.items() - self._manifests.items():
                if path in self._manifests:
                    connection.notify("textDocument/didClose", {"textDocument": {"uri": path.as_uri()}})
                document = {"uri": path.as_uri(), "languageId": "json", "version": 1, "text": text}
                connection.notify("textDocument/didOpen", {"textDocument": document})
                self._manifests[path] = text

    async def _diagnostics(self, connection: Connection, snapshot: Snapshot) -> list[Diagnostic]:
        items = {}
        found = []
        for item in await self._items(connection, snapshot):
            if item.get("severity") == _ERROR:
                message = re.sub(r"\n.*", "", item["message"])
                span = self._span(snapshot, item["range"])
                found.append(
                    Diagnostic(f"TS{item['code']}", message, span, None, self._related(snapshot, item))
                )
                items[found[-1].code, span] = item
        if not found:
            return []
        if is_another_language(found, snapshot):
            self.unchecked[snapshot.path] = "it is Flow or a template, and no plain JavaScript"
            return []
        trust = await self._trust_for(connection, snapshot)
        if by_base_url(found, trust):
            self.unchecked[snapshot.path] = "this tsc follows no import by `baseUrl`; write it into `paths`"
        kept = credible(found, snapshot, trust)
        # Where a name is no slip, it may lack an import.
        asked = [(d, items[d.code, d.span] if d.code in UNDEFINED and not d.related else None) for d in kept]
        return await self._with_fixes(connection, snapshot, asked)

    async def _trust_for(self, connection: Connection, snapshot: Snapshot) -> Trust:
        config = ""
        with suppress(ResponseError):
            answer = await ask(
                connection, "custom/projectInfo", {"textDocument": {"uri": self.uri_of(snapshot)}}
            )
            config = answer["configFilePath"] if snapshot.path else ""
        if config not in self._trust:
            self._trust[config] = trust_in(Path(config) if config else None)
        return self._trust[config] if snapshot.path else Trust(types=True)
