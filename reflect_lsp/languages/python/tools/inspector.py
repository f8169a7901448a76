"""Questions to a running ty about one expression: its type, and where its names are declared."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from reflect_lsp.languages.python.syntax.grammar import Node, check_limits, parse
from reflect_lsp.languages.python.syntax.nodes import node_at
from reflect_lsp.languages.servers.jsonrpc import Connection, ask, path_of
from reflect_lsp.text.limits import UnreadableError
from reflect_lsp.text.lines import UTF8, LineIndex
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span

_OPENING = b"(_inspected := "


@dataclass(frozen=True, eq=False)
class FileNode:
    """A node in any file that ty knows: the project's, a library's, or a stub of the standard library."""

    uri: str
    data: bytes
    find: Callable[[], Node]
    """Many questions need only the file, and a stub takes long to parse."""

    @cached_property
    def node(self) -> Node:
        return self.find()

    @property
    def path(self) -> Path:
        return path_of(self.uri)

    @property
    def is_standard(self) -> bool:
        return "/typeshed/" in self.uri and "/stdlib/" in self.uri

    @property
    def is_stub(self) -> bool:
        return self.uri.endswith(".pyi")

    @property
    def library(self) -> Path | None:
        """The installed package that holds it."""
        if "-packages/" not in self.uri:
            return None
        parts = (self.path, *self.path.parents)
        return next((part for part in parts if part.parent.name in ("site-packages", "dist-packages")), None)

    def at(self, node: Node) -> "FileNode":
        return FileNode(self.uri, self.data, lambda: node)


class Inspector:
    """For one check, while its documents are open. Ask one question at a time."""

    def __init__(self, connection: Connection, opened: Mapping[str, Snapshot]) -> None:
        self._connection = connection
        self._texts = {uri: snapshot.data for uri, snapshot in opened.items()}
        self._lines_of = lru_cache(maxsize=64)(LineIndex)
        self._modules: dict[str, FileNode] = {}
        self._declared: dict[tuple[str, int], list[FileNode]] = {}
        self._version = 1

    def module(self, uri: str) -> FileNode | None:
        """None for a text past the limits."""
        if uri not in self._modules:
            data = self.read(uri)
            try:
                check_limits(data)
            except UnreadableError:
                return None
            self._modules[uri] = FileNode(uri, data, lambda: parse(data).root_node)
        return self._modules[uri]

    def parse_ahead(self, uri: str) -> Node | None:
        module = self.module(uri)
        return module.node if module else None

    def place(self, uri: str, span: Span) -> FileNode | None:
        """An empty span stands for the whole module."""
        module = self.module(uri)
        return (
            FileNode(uri, module.data, lambda: node_at(module.node, span)) if module and span.end else module
        )

    def read(self, uri: str) -> bytes:
        if uri not in self._texts:
            self._texts[uri] = self.read_file(str(path_of(uri)))
        return self._texts[uri]

    def read_file(self, name: str) -> bytes:
        """Once in a check, so that a span stays true when the file is saved meanwhile."""
        if name not in self._files:
            try:
                with open(name, "rb") as file:
                    self._files[name] = file.read()
            except OSError:
                self._files[name] = b""
        return self._files[name]

    @cached_property
    def _files(self) -> dict[str, bytes]:
        return {str(path_of(uri)): data for uri, data in self._texts.items()}

    async def declarations(self, place: FileNode) -> list[FileNode]:
        """Of a name, or of the last name of a dotted one."""
        name = _last_name(place.node)
        if name.type != "identifier":
            return []
        key = (place.uri, name.start_byte)
        if key not in self._declared:
            self._declared[key] = self._places(
                await self._ask("declaration", place.uri, place.data, name.start_byte)
            )
        return self._declared[key]

    async def signature_of(self, place: FileNode) -> str:
        """What ty shows for a name that is called."""
        return _shown(await self._ask("hover", place.uri, place.data, _last_name(place.node).start_byte))

    async def type_of(self, place: FileNode) -> str:
        return _shown(await self._ask_about_value("hover", place)) or "Unknown"

    async def classes_of(self, place: FileNode) -> list[FileNode]:
        """The names of the classes that a value may have. For a module, the module."""
        return self._places(await self._ask_about_value("typeDefinition", place))

    async def _ask_about_value(self, method: str, place: FileNode) -> Any:
        """ty answers for names only, so any other expression is given one for the time of the question."""
        start, end, data = place.node.start_byte, place.node.end_byte, place.data
        if place.node.type in ("identifier", "attribute"):
            return await self._ask(method, place.uri, data, _last_name(place.node).start_byte)
        named = data[:start] + _OPENING + data[start:end] + b")" + data[end:]
        self._change(place.uri, named)
        try:
            return await self._ask(method, place.uri, named, start + 1)
        finally:
            self._change(place.uri, data)

    def _change(self, uri: str, data: bytes) -> None:
        self._version += 1
        document = {"uri": uri, "version": self._version}
        changes = [{"text": data.decode()}]
        self._connection.notify(
            "textDocument/didChange", {"textDocument": document, "contentChanges": changes}
        )

    async def _ask(self, method: str, uri: str, data: bytes, offset: int) -> Any:
        line, character = self._lines_of(data).position(offset, UTF8)
        params = {"textDocument": {"uri": uri}, "position": {"line": line, "character": character}}
        return await ask(self._connection, f"textDocument/{method}", params)

    def _places(self, locations: Any) -> list[FileNode]:
        found = []
        for location in locations or ():
            # ty escapes more of a path than Python does.
            uri = (
                path_of(location["uri"]).as_uri() if location["uri"].startswith("file:") else location["uri"]
            )
            data = self.read(uri)
            ends = (location["range"]["start"], location["range"]["end"])
            span = Span(*(self._lines_of(data).offset(end["line"], end["character"], UTF8) for end in ends))
            if place := self.place(uri, span):
                found.append(place)
        return found


def _last_name(node: Node) -> Node:
    while node.type in ("attribute", "dotted_name", "relative_import") and node.named_children:
        node = node.named_children[-1]
    return node


def _shown(hover: Any) -> str:
    """Without the docstring, and on one line."""
    return " ".join(hover["contents"]["value"].partition("\n---")[0].split()) if hover else ""
