"""Decides which of a project's adapters a file, a test or a change concerns."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from reflect_lsp.execution.reruns import Versions
from reflect_lsp.execution.results import RunError
from reflect_lsp.execution.testbed import Adapter
from reflect_lsp.processes import ToolError
from reflect_lsp.repo import Change
from reflect_lsp.text import Snapshot

OUTSIDE = "it is outside the folder in which code may run"
_UNSAVED = "a buffer that was never saved belongs to no package"
NO_SCRIPT = "no script runs among the names of such a file"
NO_RUNNER = "no way to run such tests is known; set `test-command`"
_PROSE = re.compile(
    r"(?i).*\.(md|rst|adoc)|(.*/)?(licen[cs]e|copying|notice|authors|change(s|log)|news|readme)[^/]*"
    r"|\.(github|gitlab|circleci|reflect|vscode|idea)[/-].*|(.*/)?\.(git\w+|editorconfig|pre-commit-[\w.]+)"
)


def is_prose_or_metadata(name: str) -> bool:
    """Metadata is the settings of a tool that runs no test, such as CI or an editor."""
    return _PROSE.fullmatch(name) is not None


@dataclass(frozen=True, eq=False)
class Framework:
    """Loads an adapter when it is first needed."""

    load: Callable[[], Adapter]
    """It gives the same adapter each time."""
    language: str = ""
    """It names the grammar whose files it runs. `test-command` has none, and runs any."""
    suffixes: tuple[str, ...] = ()

    async def open(self, change: Change, snapshots: Sequence[Snapshot], may_run: bool) -> Versions:
        """Raises RunError."""
        change = change.with_head(change.head.with_buffers(snapshots))
        return Versions(change, await self.load().open(change, snapshots, may_run))

    async def open_for(self, change: Change, snapshot: Snapshot, may_run: bool = True) -> Versions:
        """Raises RunError, also for a file that cannot be run from there."""
        versions = await self.open(change, [snapshot], may_run)
        if not versions.head.name_of(snapshot.path):
            raise RunError(OUTSIDE if snapshot.path else _UNSAVED)
        return versions


@dataclass(frozen=True)
class Frameworks:
    root: Path
    natives: Sequence[Framework]
    command: Framework | None
    """It runs `test-command`, where that is set."""

    def native(self, snapshot: Snapshot) -> Framework | None:
        return next((each for each in self.natives if each.language == snapshot.grammar.name), None)

    def by_suffix(self, name: str) -> Framework | None:
        return next((each for each in self.natives if name.endswith(each.suffixes)), None)

    async def open_native(self, change: Change, snapshot: Snapshot, may_run: bool = True) -> Versions:
        """Opens the adapter of a file's own language. Raises RunError."""
        if framework := self.native(snapshot):
            return await framework.open_for(change, snapshot, may_run)
        raise RunError(NO_SCRIPT)

    async def concerned(
        self, change: Change, snapshots: Iterable[Snapshot], changed: Iterable[Path | None]
    ) -> list[Framework]:
        """Returns the adapters of some files' languages, or all of the project's when another file changed."""
        paths = [path for path in changed if path]
        sources = (path for path in paths if change.head.grammar_of(path))
        wanted = {*map(self.native, snapshots), *(self.by_suffix(path.name) for path in sources)}
        others = [os.path.relpath(path, self.root) for path in paths if not self.by_suffix(path.name)]
        if others and (wanted <= {None} or not all(map(is_prose_or_metadata, others))):
            wanted.update(await self.present(change))
        return [*filter(None, [self.command]), *(each for each in self.natives if each in wanted)]

    async def present(self, change: Change) -> list[Framework]:
        """Returns the adapters in whose language the project has files, and reviews them."""
        try:
            paths = await change.head.tree.files(self.root, lambda path: bool(self.by_suffix(path.name)))
        except ToolError:
            paths = []
        samples = {self.by_suffix(path.name): path for path in reversed(paths)}
        grammars = {each: change.head.grammar_of(path) for each, path in samples.items() if each}
        return [each for each, grammar in grammars.items() if grammar and grammar.name == each.language]
