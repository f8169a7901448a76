"""Workspace folders, the editor's settings, and the project that each document belongs to."""

import asyncio
import contextlib
import os
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote
from weakref import WeakKeyDictionary

from lsprotocol import types
from pygls.exceptions import JsonRpcException

from reflect_lsp.app.project import Project, untrusted
from reflect_lsp.repo.file_kinds import why_not_text
from reflect_lsp.repo.walking import ignored_files, is_foreign
from reflect_lsp.server.documents import Document, path_of, written_path
from reflect_lsp.server.editor import Editor
from reflect_lsp.settings import Settings
from reflect_lsp.settings.files import Disk
from reflect_lsp.settings.languages import TEXT, has_tools
from reflect_lsp.settings.loading import EditorSettings
from reflect_lsp.settings.places import config_file, find_root
from reflect_lsp.settings.tables import folded, lookup, read_table
from reflect_lsp.store import dismissals

SECTION = "reflect"
_SECONDS_FOR_SETTINGS = 3


class ProjectKey(NamedTuple):
    root: Path
    is_linked: bool = False
    """For files behind a link that leaves the workspace. A repository can plant one, so nothing is sent or run."""


@dataclass(eq=False)
class OpenProject:
    key: ProjectKey
    project: Project
    disk: Disk
    overrides: Mapping[str, Any]
    wanted: Settings
    """The settings before any distrust."""
    opened_at: int = field(default_factory=time.time_ns)
    ignored: dict[Path, bool] = field(default_factory=dict)


class Workspace:
    def __init__(self, editor: Editor) -> None:
        self.folders: dict[Path, str] = {}
        self.projects: dict[ProjectKey, OpenProject] = {}
        self.reopened: set[ProjectKey] = set()
        """Those that were found stale by whoever needed them first. Their other documents are behind."""
        self._editor = editor
        self._initial: Mapping[str, Any] = {}
        self._pushed: Mapping[str, Any] = {}
        self._pulled: dict[Path | None, Mapping[str, Any]] = {}
        self._configured = asyncio.Event()
        self._users: Counter[OpenProject] = Counter()
        self._last_keys: WeakKeyDictionary[Document, ProjectKey] = WeakKeyDictionary()
        self._scratch: tempfile.TemporaryDirectory[str] | None = None

    def introduce(self, params: types.InitializeParams) -> None:
        uris = [folder.uri for folder in params.workspace_folders or ()] or [params.root_uri or ""]
        self.change_folders(uris, [])
        options = params.initialization_options
        table = (
            lookup(options, SECTION)
            or lookup(options, "settings", SECTION)
            or lookup(options, "settings")
            or options
        )
        self._initial = {
            key: value for key, value in _table(table).items() if key not in ("client", SECTION, "settings")
        }

    def change_folders(self, added: list[str], removed: list[str]) -> None:
        gone = set(map(path_of, removed))
        self.folders = {path: uri for path, uri in self.folders.items() if path not in gone}
        self.folders |= {path: uri for uri in added if (path := path_of(uri))}

    def push(self, settings: object) -> None:
        """Some editors send every server's settings, and some send ours without the section's name."""
        if (section := lookup(settings, SECTION)) is not None:
            self._pushed = _table(section)
        elif settings:
            self._pushed = read_table(Settings, _table(settings))[0]

    async def pull(self) -> None:
        self._configured.clear()
        try:
            if self._editor.can("workspace.configuration"):
                scopes: dict[Path | None, str | None] = {None: None, **self.folders}  # type: ignore[dict-item]
                items = [types.ConfigurationItem(uri, SECTION) for uri in scopes.values()]
                asked = self._editor.server.workspace_configuration_async(types.ConfigurationParams(items))
                answers = await asyncio.wait_for(asked, _SECONDS_FOR_SETTINGS)
                self._pulled = dict(zip(scopes, map(_table, answers or ()), strict=False))
        except (JsonRpcException, TimeoutError):
            self._editor.log("The editor did not answer with its settings; the earlier ones stay")
        finally:
            self._configured.set()

    def project_of(self, document: Document) -> contextlib.AbstractAsyncContextManager[Project]:
        key = self._last_keys[document] = self.key_of(document)
        return self._using(key)

    def last_project_of(self, document: Document) -> Project | None:
        """The one that last worked on it, while that is open. It reads no disk, so it suits every cursor move."""
        key = self._last_keys.get(document)
        return self.projects[key].project if key in self.projects else None

    def project_at(self, folder: Path) -> contextlib.AbstractAsyncContextManager[Project]:
        return self._using(ProjectKey(find_root(folder, folder)))

    @contextlib.asynccontextmanager
    async def _using(self, key: ProjectKey) -> AsyncIterator[Project]:
        """With today's settings. One that is replaced meanwhile stays open until its last user is done."""
        await self._configured.wait()
        old = current = self.projects.get(key)
        if current is None or self.is_stale(current):
            current = self.projects[key] = self._open(key)
        self._users[current] += 1
        try:
            if old and old is not current:
                self.reopened.add(key)
                await self._release(old)
            yield current.project
        finally:
            self._users[current] -= 1
            await asyncio.shield(self._release(current))

    def is_stale(self, opened: OpenProject) -> bool:
        return opened.disk.changed() or self.was_reconfigured(opened)

    def was_reconfigured(self, opened: OpenProject) -> bool:
        """In the editor's settings."""
        return opened.overrides != self.overrides(opened.project.root)

    def key_of(self, document: Document) -> ProjectKey:
        return ProjectKey(self._root_of(document), self._is_linked(document))

    def held_back(self, document: Document) -> str:
        """Why critics that the settings enable do not see a document. Empty when they do."""
        opened = self.projects.get(self.key_of(document))
        if opened and opened.key.is_linked and (opened.wanted.model or opened.wanted.run):
            return "it lies behind a link that leaves the workspace, so nothing is sent or run"
        return ""

    def uri_of(self, path: Path) -> str:
        """As the editor would spell it: its folder may be open through a link."""
        folder = self.folder_of(path)
        if folder is None or folder == path:
            return self.folders.get(path, path.as_uri())
        return f"{self.folders[folder].rstrip('/')}/{quote(os.fsencode(path.relative_to(folder).as_posix()))}"

    def _is_linked(self, document: Document) -> bool:
        written = written_path(document.uri)
        if written is None or document.path is None:
            return False
        spellings = [*self.folders, *filter(None, map(written_path, self.folders.values()))]
        seems_inside = any(map(written.is_relative_to, spellings))
        return seems_inside and not self.folder_of(Path(os.path.realpath(document.path)))

    def _root_of(self, document: Document) -> Path:
        if document.path:
            root = find_root(
                document.path if document.path in self.folders else document.path.parent,
                self.folder_of(document.path),
            )
            return next(folder for folder in (root, *root.parents) if os.path.isdir(folder))
        if self.folders:
            return find_root(next(iter(self.folders)))
        self._scratch = self._scratch or tempfile.TemporaryDirectory(prefix="reflect-untitled-")
        return Path(self._scratch.name).resolve()

    async def why_on_demand(self, document: Document, project: Project) -> str | None:
        """Why a document is reviewed only when asked, or None."""
        path, language = document.path, document.snapshot.grammar.name
        if language not in project.settings.languages:
            return f"the `languages` setting leaves out `{language}`"
        if not has_tools(language) and (reason := why_not_text(document.snapshot.data)):
            return reason
        if path is None or self._is_linked(document):
            return "it is prose or data" if path is None and language == TEXT.name else None
        folder = self.folder_of(path)
        if (self.folders and not folder) or project.history.work_tree().leaves(path):
            return "it is outside the workspace"
        if project.excludes(path):
            return "the settings exclude it"
        if reason := project.why_skipped(document.snapshot):
            return reason
        opened = self.projects.get(ProjectKey(project.root))
        known = opened.ignored if opened else {}
        if path not in known:
            inner = [parent for parent in path.parents if not (folder and folder.is_relative_to(parent))]
            known[path] = any(map(is_foreign, inner)) or bool(await ignored_files([path], project.root))
        return "git ignores it, or it belongs to an installed package" if known[path] else None

    async def retire(self, keep: set[ProjectKey]) -> None:
        # All leave before any closes: a review that starts meanwhile opens a project that has to stay.
        for opened in [self.projects.pop(key) for key in set(self.projects) - keep]:
            await self._release(opened)

    async def close(self) -> None:
        for opened in {*self.projects.values(), *self._users}:
            await opened.project.close()
        if self._scratch:
            self._scratch.cleanup()

    def folder_of(self, path: Path) -> Path | None:
        return next((parent for parent in (path, *path.parents) if parent in self.folders), None)

    def overrides(self, root: Path) -> Mapping[str, Any]:
        # A project's root can lie above the folder that is open.
        folder = self.folder_of(root) or next((f for f in self.folders if f.is_relative_to(root)), None)
        layers = (self._initial, self._pushed, self._pulled.get(folder, self._pulled.get(None, {})))
        return EditorSettings(
            {folded(k): (k, v) for layer in layers for k, v in layer.items() if v is not None}.values()
        )

    def _open(self, key: ProjectKey) -> OpenProject:
        root = key.root
        disk, overrides = Disk(), self.overrides(root)
        for path in (
            config_file(),
            root / dismissals.FILE,
            root / ".gitignore",
        ):
            disk.watch(path)
        wanted: list[Settings] = []

        def restrict(settings: Settings) -> Settings:
            wanted.append(settings)
            return settings if self._editor.trusts_workspace and not key.is_linked else untrusted(settings)

        project = Project(root, overrides, disk, restrict, client=self._editor.model_client)
        for path in (path for toolchain in project.toolchains.values() for path in toolchain.watched()):
            disk.watch(path)
        return OpenProject(key, project, disk, overrides, wanted[0])

    async def _release(self, opened: OpenProject) -> None:
        if not self._users[opened] and self.projects.get(opened.key) is not opened:
            self._users.pop(opened, None)
            await opened.project.close()


def _table(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}
