"""A `Project` owns one project's settings, tools and stores, and hands out a `Context` for each piece of work."""

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reflect_lsp.app.guarding import guarded
from reflect_lsp.app.languages import LANGUAGES, Grammars, Toolchains, grammar_named
from reflect_lsp.app.request import ClientFactory, Request
from reflect_lsp.critique.context import Context, name_in
from reflect_lsp.critique.learning import Learning
from reflect_lsp.critique.rules import Rulebook, read_guidance
from reflect_lsp.findings import Failure, Finding, Fix, Report, UsageError
from reflect_lsp.jobs import Task
from reflect_lsp.languages import Setup
from reflect_lsp.model.budget import Budget
from reflect_lsp.model.errors import ModelError
from reflect_lsp.processes import together
from reflect_lsp.repo import Change, History, Revision, StoredTree, Tree
from reflect_lsp.repo.work_tree import is_foreign, typed_matcher, without_foreign
from reflect_lsp.settings import Settings, has_tools, known_for, places
from reflect_lsp.settings.files import Disk, Files
from reflect_lsp.settings.loading import Loaded, load_settings
from reflect_lsp.store.database import Cache, DailyLedger, Memo, Memory
from reflect_lsp.store.dismissals import Dismissed, read_dismissals
from reflect_lsp.text import Patch

if TYPE_CHECKING:
    from reflect_lsp.execution.runner import Runner

PathTest = Callable[[Path], bool]
_SPARSE = "is changed, and outside the sparse checkout; add its folder with `git sparse-checkout add`, or use --staged"


async def _fix_for(context: Context, finding: Finding, budget: Budget) -> Fix | None:
    from reflect_lsp.fix.fixer import Fixer, bounds_of

    attempt = await Fixer(context).fix(Task(finding, bounds_of(finding), budget, try_again=False))
    if attempt.failure:
        raise ModelError(attempt.failure.message)
    return attempt.fix


def untrusted(settings: Settings) -> Settings:
    """Returns settings under which nothing is run and nothing is sent."""
    return replace(settings, model=None, run=False)


class Project(AbstractAsyncContextManager["Project"]):
    """`overrides` are the user's flags or editor settings. `files` is where the project's settings are read.

    `linked` are places that a checkout's links chose, and not the user. A project there gets the tools alone.
    """

    def __init__(
        self,
        root: Path,
        overrides: Mapping[str, Any] | None = None,
        files: Files | None = None,
        history: History | None = None,
        client: ClientFactory | None = None,
        linked: Sequence[Path] = (),
        restrict: Callable[[Settings], Settings] = lambda settings: settings,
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
        self.model = None
        if self.settings.model:
            from reflect_lsp.model.client import ModelClient

            self.model = (client or ModelClient)(self.settings, self.cache)
        self.toolchains = Toolchains(Setup(root, self.settings, self.files, self.rulebook.codes))
        self.excludes = exclusion(self._loaded)
        self._withholds = withholding(root, self.excludes, self.files)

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
        asking = asyncio.Lock()

        async def saved_change() -> Change:
            nonlocal change
            async with asking:
                change = change or await self.history.uncommitted(own, lambda path: not self._withholds(path))
            return change

        return Context(
            self.root,
            self.settings,
            self.rulebook,
            own,
            saved_change,
            LANGUAGES,
            self.toolchains,
            self.runner,
            self.memo,
            self.learning,
            self.dismissed,
            self.model if self.has_model else None,
            self.budget,
            await read_guidance(self.root, self.files, own) if self.settings.guidance else "",
            lambda: self.problems,
            _fix_for,
        )

    def budget(self, tokens: int | None = None) -> Budget:
        return Budget(self.settings, self.ledger, tokens)

    def relative(self, path: Path) -> str:
        return name_in(self.root, path)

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


def exclusion(loaded: Loaded) -> PathTest:
    if not loaded.settings.exclude:
        return lambda path: False
    top, matches = loaded.folder, typed_matcher(loaded.settings.exclude, loaded.folder)
    return lambda path: path.is_relative_to(top) and bool(matches(path.relative_to(top).as_posix()))


def withholding(root: Path, own: PathTest, files: Files | None = None) -> PathTest:
    """Adds to a project's `own` exclusion: a file may belong to another project, which has an `exclude` too."""
    of_root = cache(lambda root: exclusion(load_settings(root, {}, files)))
    of_folder = cache(lambda folder: of_root(places.find_root(folder, root)))
    return lambda path: own(path) or of_folder(path.parent)(path)


class Projects(AbstractAsyncContextManager["Projects"]):
    """Opens the projects that a batch's files belong to, and works out the version of them that it reviews."""

    def __init__(self, request: Request) -> None:
        self.opened: dict[Path, Project] = {}
        self.change: Change | None = None
        """It is set where `--diff` or `--staged` asks for a change."""
        self.untracked_folders: list[Path] = []
        """These are new links to folders, inner repositories and environments. The change holds none of their files."""
        self.request = request
        self._histories: dict[Path, History] = {}
        self._head_in = cache(History.work_tree)
        self._settings: Tree | None = None
        """Settings are read here, when that is not the disk."""
        self.root_of = cache(self._find_root)
        self.foreign_around = cache(self._find_foreign)
        self._loaded_at = cache(lambda root, tree: load_settings(root, request.settings, tree))
        self._exclusion_at = cache(lambda root, tree: exclusion(load_settings(root, {}, tree)))
        self._linked = places.linked_out(request.paths)
        self._named_files = {path for path in request.places if not os.path.isdir(path)}
        self._named = set(filter(has_tools, (known_for(path).name for path in self._named_files)))

    def project_of(self, folder: Path) -> Project:
        root = self.root_of(folder)
        if root not in self.opened:
            request, history = self.request, self._history(places.find_repository(root) or root)
            project = Project(root, request.settings, self._settings, history, request.client, self._linked)
            self.opened[root] = project
        return self.opened[root]

    def owner_of(self, file: Path | None) -> Project:
        """Each file of a batch has a path."""
        assert file is not None
        return self.project_of(file.parent)

    def entry_of(self, path: Path) -> Path:
        """Returns the folder of installed packages that stands for a file in a change, or else the file."""
        return self.foreign_around(path.parent) or path

    def fails_the_run(self, finding: Finding) -> bool:
        """Returns True when a finding is as severe as its project's `fail-on`."""
        level = self.owner_of(finding.path).settings.fail_on
        return level != "never" and finding.at_least(level)

    def head_of(self, folder: Path) -> Revision:
        return self.change.head if self.change else self._head_in(self.project_of(folder).history)

    async def context(self, project: Project) -> Context:
        context = await project.context(self.head_of(project.root), self.change)
        if self.request.show_dismissed:
            return replace(context, dismissed=Dismissed(problems=context.dismissed.problems))
        return context

    def wrote(self, patch: Patch) -> None:
        """Makes later reviews see what was written."""
        paths = [file.before.path for file in patch.files if file.before.path]
        for project in self.opened.values():
            project.files_changed(paths)
        self._head_in.cache_clear()
        if self.change:
            head = Revision(self.change.head.tree, self.change.head.grammars, self.change.head.buffers)
            self.change = self.change.with_head(head.edited(patch))

    async def open_change(self, paths: Sequence[Path]) -> Report:
        """Works out `change`, and reports what the user should know of it. Raises UsageError and ToolError."""
        request, history = self.request, self._history(_top_of(paths))
        head = await history.index() if request.staged else history.work_tree()
        changing = history.change(head, request.diff, self._was_reviewed)
        change, unknown = await together(changing, history.repository.untracked())
        base = change.base and change.base.tree
        assert isinstance(base, StoredTree)
        unknown = list(dict.fromkeys(map(self.entry_of, unknown)))
        untracked = [path for path in unknown if not path.is_dir()]
        absent: list[Path] = []
        if request.staged:
            change = replace(change, unadded=tuple(untracked))
        else:
            self.untracked_folders = [path for path in unknown if path.is_dir()]
            base.borrow(filter(self.foreign_around, self.untracked_folders))
            # Text that is given, or a named file that git ignores, may differ without git knowing.
            unseen = {path: path for path in (*untracked, *paths) if not path.is_dir()}
            unseen |= {path: path for path in await history.edited_submodules(base)}
            missing = [path for path in change.moves if not head.exists(path)]
            absent = await history.repository.outside_checkout(missing)
            moves = {new: old for new, old in change.saved_moves.items() if new not in absent}
            change = replace(change, saved_moves={**unseen, **moves})
            # What a sparse checkout lacks is missing on both sides, and so is not the change's doing.
            base.leave_out_absent(but=change.saved_moves.values())
        failures = [Failure(p, "reader", _SPARSE) for p in absent if any(map(p.is_relative_to, paths))]
        report = Report((), tuple(failures), (*self._notes(change, base, bool(absent)), *base.notes))
        self._settings = base if request.settings_from_base else head.tree if request.staged else None
        # What was looked up so far came from the disk.
        self.root_of.cache_clear()
        if request.settings_from_base:
            change, edited_settings = guarded(change, history, request.settings)
            report = Report.merged([report, edited_settings])
        self.change = change
        return report

    async def __aexit__(self, *_: object) -> None:
        for project in self.opened.values():
            await project.close()
        for history in self._histories.values():
            history.close()

    def _notes(self, change: Change, base: StoredTree, lacks_files: bool) -> list[str]:
        updated = (path.relative_to(base.top).as_posix() for path in base.submodules if path in change.moves)
        notes = [f"The submodule {name} changed; only its uses are reviewed" for name in updated]
        if not base.blobs:
            notes.append("The repository has no committed file yet, so everything is new")
        elif not (change.moves or lacks_files):
            state = "staged" if self.request.staged else "changed"
            notes.append(f"Nothing is {state} since {str(base.commit)[:10]}")
        return notes

    def _was_reviewed(self, path: Path) -> bool:
        assert self.change is not None and self.change.base is not None
        base = self.change.base
        if base.grammar_of(path) is None or not without_foreign([path], base.top):
            return False
        project = self.owner_of(path)
        return not (project.excludes(path) or self._exclusion_at(project.root, base.tree)(path))

    def _history(self, top: Path) -> History:
        return self._histories.setdefault(top, History(top, Grammars(self._reviews, self._named_files)))

    def _reviews(self, language: str, path: Path) -> bool:
        loaded = self._loaded_at(self.root_of(path.parent), self._settings)
        return language in self._named or language in loaded.settings.languages

    def _find_foreign(self, folder: Path) -> Path | None:
        """Returns the outermost folder of installed packages around one, unless the request names something in it."""
        if any(place.is_relative_to(folder) for place in self.request.places) or folder == folder.parent:
            return None
        return self.foreign_around(folder.parent) or (folder if is_foreign(folder) else None)

    def _find_root(self, folder: Path) -> Path:
        """Looks in the tree that the settings come from, or a new pyproject.toml would shed the team's critics."""
        if (tree := self._settings) is None:
            return places.find_root(folder, places.absolute("."))
        inside = (parent for parent in (folder, *folder.parents) if parent.is_relative_to(tree.top))
        marked = (p for p in inside if any(tree.exists(p / mark) for mark in places.PROJECT_MARKS))
        return next(marked, tree.top)


def _top_of(paths: Sequence[Path]) -> Path:
    tops = {places.find_repository(path) for path in paths}
    if len(tops - {None}) > 1:
        raise UsageError("a change lies in one git repository; review a submodule or another one by itself")
    if None in tops or not (top := next(iter(tops), None)):
        raise UsageError("--diff and --staged need a git repository, and these files are not in one")
    return top
