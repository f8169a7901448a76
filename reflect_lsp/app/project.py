"""One project's settings, rules, tools and stores, each opened when it is first needed."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from reflect_lsp.findings import Failure, Report
from reflect_lsp.languages.python.environment import find_environment
from reflect_lsp.languages.python.tools.ruff_config import RuffConfig, RuffConfigs
from reflect_lsp.languages.python.tools.ty import Ty
from reflect_lsp.model.budget import Budget
from reflect_lsp.model.client import ModelClient
from reflect_lsp.repo.walking import ignored_files, typed_matcher
from reflect_lsp.review import guidance
from reflect_lsp.review.changes import Changes
from reflect_lsp.review.learning import Learning
from reflect_lsp.review.rules.rulebook import Rulebook
from reflect_lsp.settings.files import Disk, Files
from reflect_lsp.settings.loading import load_settings
from reflect_lsp.settings.places import PROJECT_MARKS, cache_folder, find_repository, state_folder
from reflect_lsp.store.cache import Cache
from reflect_lsp.store.dismissals import Dismissed, read_dismissals
from reflect_lsp.store.ledger import DailyLedger
from reflect_lsp.store.memory import Memory
from reflect_lsp.text.snapshot import Snapshot

if TYPE_CHECKING:
    from reflect_lsp.languages.python.runner.critic import Execution


class Project:
    """`overrides` are the user's flags or editor settings. `base` is the commit that changes count from.

    In a project that is not `trusted`, nothing is run and nothing is sent.
    """

    def __init__(
        self,
        root: Path,
        overrides: Mapping[str, Any] | None = None,
        files: Files | None = None,
        base: str = "HEAD",
        trusted: bool = True,
    ) -> None:
        self.root = root
        self.files = files or Disk()
        self._loaded = load_settings(root, overrides, self.files)
        self.settings = (
            self._loaded.settings if trusted else replace(self._loaded.settings, model=None, run=False)
        )
        self.rulebook = Rulebook(root, self.files, self.settings)
        self.ruff_configs = RuffConfigs(self.files)
        self.changes = Changes(root, base)
        self.environment = find_environment(root, self.settings.python)
        self.ty = Ty(root, self.environment, self.rulebook.codes("ty"))
        self.cache = Cache(cache_folder())
        workspace = find_repository(root) or root
        # A checkout could bring its own cache, full of clean critiques. A home folder is no checkout.
        if self.cache.folder.resolve().is_relative_to(workspace) and not _is_personal(workspace):
            advice = "set REFLECT_HOME to a folder outside it"
            self.cache.keep_in_memory(f"A cache inside the project is not opened; {advice}")
        self.ledger = DailyLedger(state_folder())
        self.memory = Memory(state_folder(), root)
        self.learning = Learning(self.memory, self.settings)
        self.model = ModelClient(self.settings, self.cache)
        self.own_modules: frozenset[str] = frozenset()
        """Top-level modules that are the project's, although the files under review lack them."""
        self.guidance = ""
        """Set by `withheld`, which knows what may be sent."""
        self._excluded = typed_matcher(self.settings.exclude)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def has_model(self) -> bool:
        """A wrong setting may be a cap or an `exclude`, so nothing is sent until it is corrected."""
        return bool(self.settings.model) and not self._loaded.problems

    @property
    def dismissed(self) -> Dismissed:
        # They change while an editor runs, and are no reason to open the project again.
        return read_dismissals(self.root, Disk() if isinstance(self.files, Disk) else self.files)

    @cached_property
    def execution(self) -> "Execution | None":
        if not self.settings.run:
            return None
        from reflect_lsp.languages.python.runner.critic import Execution

        return Execution(self)

    @property
    def problems(self) -> Report:
        """Wrong settings and critics, and stores that could not be used."""
        failures = [Failure(p.path, "settings", p.message, "usage") for p in self._loaded.problems]
        stores = (self.cache, self.memory.database, self.ledger.database)
        notes = [*self._loaded.notes, *(store.problem for store in stores if store.problem)]
        if self.settings.model and not self.has_model:
            notes.append("No model is asked until the settings are corrected")
        return Report(failures=(*failures, *self.rulebook.failures), notes=tuple(notes))

    def ruff_config(self, snapshot: Snapshot) -> RuffConfig:
        return self.ruff_configs.for_folder(snapshot.path.parent if snapshot.path else self.root)

    def budget(self, tokens: int | None = None) -> Budget:
        return Budget(self.settings, self.ledger, tokens)

    def name_of(self, snapshot: Snapshot) -> str | None:
        """A file's path from the root."""
        return self.relative(snapshot.path) if snapshot.path else None

    def relative(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix() if path.is_relative_to(self.root) else path.name

    def excludes(self, path: Path) -> bool:
        top = self._loaded.folder
        return path.is_relative_to(top) and bool(self._excluded(path.relative_to(top).as_posix()))

    def leaves(self, path: Path) -> bool:
        """True for a link to a file outside the project's repository."""
        top = find_repository(self.root) or self.root
        return os.path.islink(path) and not Path(os.path.realpath(path)).is_relative_to(top)

    async def withheld(self, snapshots: Sequence[Snapshot]) -> dict[Snapshot, str]:
        """The files that no model may see, each with a note that says why."""
        paths = [snapshot.path for snapshot in snapshots if snapshot.path]
        paths += [self.root / name for name in guidance.FILES if self.settings.guidance]
        real = {path: Path(os.path.realpath(path)) for path in paths}
        ignored = await ignored_files(list({*real, *real.values()}), self.root)
        reasons = {}
        for path, target in real.items():
            if self.leaves(path):
                reasons[path] = "is a link that leaves the project"
            elif self.excludes(path) or self.excludes(target):
                reasons[path] = "is excluded by the settings"
            elif path in ignored or target in ignored:
                reasons[path] = "is ignored by git"
        if self.settings.guidance:
            self.guidance = guidance.read_guidance(self.root, self.files, set(reasons))
        return {
            snapshot: f"{self.name_of(snapshot)} {reasons[snapshot.path]}, so it is not sent to the model"
            for snapshot in snapshots
            if snapshot.path in reasons and snapshot.path
        }

    async def close(self) -> None:
        await self.ty.close()
        await self.model.close()
        if execution := vars(self).get("execution"):
            await execution.close()
        for store in (self.cache, self.ledger.database, self.memory.database):
            store.close()


def _is_personal(folder: Path) -> bool:
    """A folder of loose files, or one that holds the user's home."""
    marked = any(os.path.exists(folder / mark) for mark in PROJECT_MARKS)
    return not marked or Path(os.path.realpath(os.path.expanduser("~"))).is_relative_to(folder)
