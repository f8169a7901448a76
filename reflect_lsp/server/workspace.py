"""Keeps the workspace folders, the editor's settings, and the project that each document belongs to."""

import asyncio
import contextlib
import os
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from lsprotocol import types
from pygls.exceptions import JsonRpcException

from reflect_lsp.app.project import Project, untrusted
from reflect_lsp.repo.file_kinds import is_prose, why_not_text
from reflect_lsp.repo.work_tree import ignored_files, is_foreign
from reflect_lsp.server.documents import Document, path_of, written_path
from reflect_lsp.server.editor import Editor
from reflect_lsp.settings import TEXT, Settings, has_tools
from reflect_lsp.settings.files import Disk, folded, lookup, read_table
from reflect_lsp.settings.loading import EditorSettings
from reflect_lsp.settings.places import config_file, find_root
from reflect_lsp.store import dismissals

Table = Mapping[str, Any]
_SECTION = "reflect"
_SECONDS_FOR_SETTINGS = 3


class ProjectKey(NamedTuple):
    root: Path
    is_linked: bool = False
    """Its files lie behind a link that leaves the workspace. A repository can plant one, so nothing is sent or run."""


class OpenProject(Project):
    """This project stays open until its settings change or its last document closes."""

    def __init__(self, key: ProjectKey, editor_settings: Table, editor: Editor) -> None:
        self.key, self.editor_settings, self.disk = key, editor_settings, Disk()
        self.opened_at = time.time_ns()
        self.is_ignored: dict[Path, bool] = {}
        for path in (config_file(), key.root / dismissals.FILE, key.root / ".gitignore"):
            self.disk.watch(path)

        def restrict(wanted: Settings) -> Settings:
            self.is_limited_by_link = key.is_linked and bool(wanted.model or wanted.run)
            return wanted if editor.trusts_workspace and not key.is_linked else untrusted(wanted)

        super().__init__(key.root, editor_settings, self.disk, client=editor.model_client, restrict=restrict)
        for path in (path for toolchain in self.toolchains.values() for path in toolchain.watched()):
            self.disk.watch(path)


class Workspace:
    def __init__(self, editor: Editor) -> None:
        self.folders: dict[Path, str] = {}
        self.projects: dict[ProjectKey, OpenProject] = {}
        self._editor = editor
        self._initial: Table = {}
        self._pushed: Table = {}
        self._pulled: dict[str | None, Table] = {}
        self._pulling = asyncio.Lock()
        self._users: Counter[OpenProject] = Counter()
        self._scratch: tempfile.TemporaryDirectory[str] | None = None

    def initialize(self, params: types.InitializeParams) -> None:
        self.add_folders([folder.uri for folder in params.workspace_folders or ()] or [params.root_uri or ""])
        places = ((_SECTION,), ("settings", _SECTION), ("settings",), ())
        table = next(filter(None, (lookup(params.initialization_options, *keys) for keys in places)), None)
        self._initial = {k: v for k, v in _table(table).items() if k not in ("client", _SECTION, "settings")}

    def add_folders(self, uris: list[str]) -> None:
        self.folders |= {path: uri for uri in uris if (path := path_of(uri))}

    def folder_of(self, path: Path) -> Path | None:
        return next((parent for parent in (path, *path.parents) if parent in self.folders), None)

    def uri_of(self, path: Path) -> str:
        """Spells a path as the editor would: its folder may be open through a link."""
        folder = self.folder_of(path)
        if folder is None or folder == path:
            return self.folders.get(path, path.as_uri())
        return f"{self.folders[folder].rstrip('/')}/{quote(os.fsencode(path.relative_to(folder).as_posix()))}"

    def push_settings(self, settings: object) -> None:
        """Some editors send every server's settings, and some send ours without the section's name."""
        if (section := lookup(settings, _SECTION)) is not None:
            self._pushed = _table(section)
        elif settings:
            self._pushed = read_table(Settings, _table(settings))[0]

    async def pull_settings(self) -> None:
        """Reviews wait for the editor's answer, but not for long. One that comes late counts from then on."""
        if not self._editor.can("workspace.configuration"):
            return
        scopes = [None, *self.folders.values()]
        params = types.ConfigurationParams([types.ConfigurationItem(uri, _SECTION) for uri in scopes])
        asked = asyncio.wrap_future(self._editor.server.workspace_configuration(params))
        async with self._pulling:
            await asyncio.wait([asked], timeout=_SECONDS_FOR_SETTINGS)
        if not asked.done() or asked.exception():
            self._editor.log("The editor did not answer with its settings; the earlier ones stay")
        with contextlib.suppress(JsonRpcException):
            self._pulled = dict(zip(scopes, map(_table, await asked or ()), strict=False))

    def settings_for(self, root: Path) -> Table:
        # A project's root can lie above the folder that is open.
        folder = self.folder_of(root) or next((f for f in self.folders if f.is_relative_to(root)), None)
        pulled = self._pulled.get(self.folders[folder] if folder else None, self._pulled.get(None, {}))
        pairs = (pair for layer in (self._initial, self._pushed, pulled) for pair in layer.items())
        return EditorSettings({folded(k): (k, v) for k, v in pairs if v is not None}.values())

    def was_reconfigured(self, project: OpenProject) -> bool:
        return project.editor_settings != self.settings_for(project.root)

    def is_stale(self, project: OpenProject) -> bool:
        return project.disk.changed() or self.was_reconfigured(project)

    def key_of(self, subject: Document | Path) -> ProjectKey:
        if isinstance(subject, Path):
            return ProjectKey(find_root(subject, subject))
        if path := subject.path:
            root = find_root(path if path in self.folders else path.parent, self.folder_of(path))
            return ProjectKey(next(filter(os.path.isdir, (root, *root.parents))), self._is_linked(subject))
        if self.folders:
            return ProjectKey(find_root(next(iter(self.folders))))
        self._scratch = self._scratch or tempfile.TemporaryDirectory(prefix="reflect-untitled-")
        return ProjectKey(Path(self._scratch.name).resolve())

    @contextlib.asynccontextmanager
    async def project_of(self, subject: Document | Path) -> AsyncIterator[OpenProject]:
        """The project has the present settings. One that is replaced stays open until its last user is done."""
        async with self._pulling:
            key = self.key_of(subject)
        old = project = self.projects.get(key)
        if project is None or self.is_stale(project):
            project = self.projects[key] = OpenProject(key, self.settings_for(key.root), self._editor)
        self._users[project] += 1
        try:
            await self._close_if_unused(old or project)
            yield project
        finally:
            self._users[project] -= 1
            await asyncio.shield(self._close_if_unused(project))

    async def why_on_demand(self, document: Document, project: OpenProject) -> str | None:
        """Says why a document is reviewed only when the user asks."""
        path, language = document.path, document.snapshot.grammar.name
        if language not in project.settings.languages:
            return f"the `languages` setting leaves out `{language}`"
        if not has_tools(language) and (reason := why_not_text(document.snapshot.data)):
            return reason
        if path is None or project.key.is_linked:
            return "it is prose or data" if path is None and language == TEXT.name else None
        folder, disk = self.folder_of(path), project.history.work_tree()
        if (self.folders and not folder) or disk.leaves(path):
            return "it is outside the workspace"
        if project.excludes(path):
            return "the settings exclude it"
        if (reason := disk.with_buffers([document.snapshot]).why_skipped(path)) or is_prose(path):
            return reason or "it is prose or data"
        if path not in (known := project.is_ignored):
            inner = [parent for parent in path.parents if not (folder and folder.is_relative_to(parent))]
            known[path] = any(map(is_foreign, inner)) or bool(await ignored_files([path], project.root))
        return "git ignores it, or it belongs to an installed package" if known[path] else None

    async def retire(self, keep: set[ProjectKey]) -> None:
        # All leave before any closes: a review that starts meanwhile opens a project that has to stay.
        for project in [self.projects.pop(key) for key in set(self.projects) - keep]:
            await self._close_if_unused(project)

    async def close(self) -> None:
        for project in {*self.projects.values(), *self._users}:
            await project.close()
        if self._scratch:
            self._scratch.cleanup()

    def _is_linked(self, document: Document) -> bool:
        written = written_path(document.uri)
        if written is None or document.path is None:
            return False
        spellings = [*self.folders, *filter(None, map(written_path, self.folders.values()))]
        seems_inside = any(map(written.is_relative_to, spellings))
        return seems_inside and not self.folder_of(Path(os.path.realpath(document.path)))

    async def _close_if_unused(self, project: OpenProject) -> None:
        if not self._users[project] and self.projects.get(project.key) is not project:
            self._users.pop(project, None)
            await project.close()


def _table(value: object) -> Table:
    return value if isinstance(value, Mapping) else {}
