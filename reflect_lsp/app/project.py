"""A `Project` owns one project's settings, tools and stores, and hands out a `Context` for each piece of work."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from reflect_lsp.app.languages import LANGUAGES, Grammars, Toolchains, grammar_named
from reflect_lsp.app.request import ClientFactory
from reflect_lsp.critique.context import Context, PendingChange, name_in
from reflect_lsp.critique.learning import Learning
from reflect_lsp.critique.rules import Rulebook, read_guidance
from reflect_lsp.findings import Finding, Fix, Report
from reflect_lsp.jobs import Task
from reflect_lsp.languages import Setup
from reflect_lsp.model.budget import Budget
from reflect_lsp.model.errors import ModelError
from reflect_lsp.repo import Change, History, Revision
from reflect_lsp.repo.file_kinds import is_prose
from reflect_lsp.repo.work_tree import typed_matcher
from reflect_lsp.settings import Settings, places
from reflect_lsp.settings.files import Disk, Files
from reflect_lsp.settings.languages import has_tools
from reflect_lsp.settings.loading import Loaded, load_settings
from reflect_lsp.store.cache import Cache, Memo
from reflect_lsp.store.dismissals import Dismissed, read_dismissals
from reflect_lsp.store.memory import DailyLedger, Memory
from reflect_lsp.text import Snapshot

if TYPE_CHECKING:
    from reflect_lsp.execution.runner import Runner
    from reflect_lsp.model.client import ModelClient


def _usual_client(settings: Settings, cache: Cache) -> "ModelClient":
    from reflect_lsp.model.client import ModelClient

    return ModelClient(settings, cache)


async def _fix_for(context: Context, finding: Finding, budget: Budget) -> Fix | None:
    from reflect_lsp.fix.fixer import Fixer, bounds_of

    attempt = await Fixer(context).fix(Task(finding, bounds_of(finding), budget, try_again=False))
    if attempt.failure:
        raise ModelError(attempt.failure.message)
    return attempt.fix


def untrusted(settings: Settings) -> Settings:
    """Returns settings under which nothing is run and nothing is sent."""
    return replace(settings, model=None, run=False)


class Project:
    """`overrides` are the user's flags or editor settings. `files` is where the project's settings are read.

    `linked` are places that a checkout's links chose, and not the user. A project there gets the tools alone.
    """

    def __init__(
        self,
        root: Path,
        overrides: Mapping[str, Any] | None = None,
        files: Files | None = None,
        restrict: Callable[[Settings], Settings] = lambda settings: settings,
        history: History | None = None,
        client: ClientFactory | None = None,
        linked: Sequence[Path] = (),
    ) -> None:
        self.root = root
        self.files = files or Disk()
        self._loaded = load_settings(root, overrides, self.files)
        wanted = restrict(self._loaded.settings)
        is_linked = any(root.is_relative_to(place) or place.is_relative_to(root) for place in linked)
        self.settings = untrusted(wanted) if is_linked else wanted
        self._is_held_back = self.settings != wanted
        self.rulebook = Rulebook(root, self.files, self.settings, grammar_named)
        self._owns_history = history is None
        self.history = history or History(places.find_repository(root) or root, Grammars(self._reviews))
        self.cache = Cache(places.cache_folder())
        # A checkout could bring its own cache, full of clean critiques. A home folder is no checkout.
        top = self.history.top
        is_checkout = places.has_marks(top) and not places.holds_home(top)
        if is_checkout and self.cache.folder.resolve().is_relative_to(top):
            advice = "set REFLECT_HOME to a folder outside it"
            self.cache.keep_in_memory(f"A cache inside the project is not opened; {advice}")
        self.memo = Memo(self.cache)
        self.ledger = DailyLedger(places.state_folder())
        self.memory = Memory(places.state_folder(), root)
        self.learning = Learning(self.memory, self.settings)
        self.model = (client or _usual_client)(self.settings, self.cache) if self.settings.model else None
        setup = Setup(root, self.settings, self.files, self.rulebook.codes, self.memo)
        self.toolchains = Toolchains(setup)
        self.excludes = exclusion(self._loaded)
        self._inner_excludes = nearest_exclusion(root, self.files)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def has_model(self) -> bool:
        """A wrong setting may be a cap or an `exclude`, so nothing is sent until it is corrected."""
        return bool(self.settings.model) and not self._loaded.problems

    @cached_property
    def runner(self) -> "Runner | None":
        """Returns None without permission to run code."""
        if not self.settings.run:
            return None
        from reflect_lsp.app.running import open_runner

        return open_runner(self.root, self.settings, self.memo)

    @property
    def dismissed(self) -> Dismissed:
        # They change while an editor runs, and are no reason to open the project again.
        return read_dismissals(self.root, Disk() if isinstance(self.files, Disk) else self.files)

    @property
    def problems(self) -> Report:
        """Reports wrong settings and critics, and stores that could not be used."""
        parts = (self.cache, self.memory.database, self.ledger.database, self.model)
        notes = [*self._loaded.notes, *(part.problem for part in parts if part and part.problem)]
        if self.settings.model and not self.has_model:
            notes.append("No model is asked until the settings are corrected")
        if self._is_held_back:
            notes.append(
                f"{self.root} is behind a link that leaves the project, so nothing of it is sent or run; "
                "name it by that path to allow both"
            )
        return Report(failures=(*self._loaded.problems, *self.rulebook.failures), notes=tuple(notes))

    async def context(self, head: Revision | None = None, change: Change | None = None) -> Context:
        """By default, the head is the work tree as it is now, and the change counts from HEAD."""
        own = replace(head or self.history.work_tree(), excludes=self._withholds)

        async def work_out() -> Change:
            return change or await self.history.uncommitted(own, lambda path: not self._withholds(path))

        return Context(
            self.root,
            self.settings,
            self.rulebook,
            own,
            PendingChange(work_out),
            LANGUAGES,
            self.toolchains,
            self.runner,
            self.memo,
            self.learning,
            self.dismissed,
            self.model if self.has_model else None,
            self.ledger,
            await read_guidance(self.root, self.files, own) if self.settings.guidance else "",
            lambda: self.problems,
            _fix_for,
        )

    def budget(self, tokens: int | None = None) -> Budget:
        return Budget(self.settings, self.ledger, tokens)

    def relative(self, path: Path) -> str:
        return name_in(self.root, path)

    def why_skipped(self, snapshot: Snapshot) -> str | None:
        """Says why a buffer is reviewed only on demand, going by what kind of file it is."""
        if snapshot.path is None:
            return None
        reason = self.history.work_tree().with_buffers([snapshot]).why_skipped(snapshot.path)
        return reason or ("it is prose or data" if is_prose(snapshot.path) else None)

    def files_changed(self, paths: Sequence[Path]) -> None:
        for toolchain in self.toolchains.values():
            toolchain.files_changed(paths)

    async def rest(self, revision: Revision | None = None) -> None:
        for toolchain in list(self.toolchains.values()):
            await toolchain.rest(revision)

    async def close(self) -> None:
        await self.rest()
        if self.model:
            await self.model.close()
        for store in (self.cache, self.ledger.database, self.memory.database):
            store.close()
        if self._owns_history:
            self.history.close()

    def _reviews(self, language: str, _: Path) -> bool:
        """A language that is switched off is in use all the same once one of its files is asked for by name."""
        return language in self.settings.languages or (has_tools(language) and language in self.toolchains)

    def _withholds(self, path: Path) -> bool:
        """A file may belong to another project of the repository, which has an `exclude` of its own."""
        return self.excludes(path) or self._inner_excludes(path)


def exclusion(loaded: Loaded) -> Callable[[Path], bool]:
    if not loaded.settings.exclude:
        return lambda path: False
    top, matches = loaded.folder, typed_matcher(loaded.settings.exclude)
    return lambda path: path.is_relative_to(top) and bool(matches(path.relative_to(top).as_posix()))


def nearest_exclusion(fallback: Path, files: Files | None = None) -> Callable[[Path], bool]:
    """Returns a test of whether the `exclude` of the project that holds a file names it."""
    of_root = cache(lambda root: exclusion(load_settings(root, {}, files)))
    of_folder = cache(lambda folder: of_root(places.find_root(folder, fallback)))
    return lambda path: of_folder(path.parent)(path)
