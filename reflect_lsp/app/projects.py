"""Opens the projects that a batch's files belong to, and works out the version of them that it reviews."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from reflect_lsp.app.guarding import guarded
from reflect_lsp.app.languages import Grammars
from reflect_lsp.app.project import Project, exclusion
from reflect_lsp.app.request import Request, UsageError
from reflect_lsp.critique.context import Context
from reflect_lsp.findings import Failure, Finding, Report
from reflect_lsp.repo import Change, History, Revision, StoredTree, Tree
from reflect_lsp.repo.history import NoBaseError
from reflect_lsp.repo.work_tree import without_foreign
from reflect_lsp.settings.languages import has_tools, known_for
from reflect_lsp.settings.loading import load_settings
from reflect_lsp.settings.places import (
    PROJECT_MARKS,
    absolute,
    find_repository,
    find_root,
    has_marks,
    linked_out,
)
from reflect_lsp.store.dismissals import Dismissed
from reflect_lsp.text import Patch

_SPARSE = "is changed, and outside the sparse checkout; add its folder with `git sparse-checkout add`, or use --staged"


class Projects:
    def __init__(self, request: Request) -> None:
        self.opened: dict[Path, Project] = {}
        self.change: Change | None = None
        """It is set where `--diff` or `--staged` asks for a change."""
        self.untracked_folders: list[Path] = []
        """These are new links to folders, and new inner repositories. The change holds none of their files."""
        self._request = request
        self._histories: dict[Path, History] = {}
        self._head_in = cache(History.work_tree)
        self._settings: Tree | None = None
        """Settings are read here, when that is not the disk."""
        self.root_of, self._has_marks = cache(self._find_root), cache(has_marks)
        self._languages_at = cache(self._find_languages)
        self._exclusion_at = cache(lambda root, tree: exclusion(load_settings(root, {}, tree)))
        self._linked = linked_out(request.paths)
        self._named_files = {path for path in request.places if not os.path.isdir(path)}
        self._named = set(filter(has_tools, (known_for(path).name for path in self._named_files)))

    def project_of(self, folder: Path) -> Project:
        root = self.root_of(folder)
        if root not in self.opened:
            request, history = self._request, self._history(find_repository(root) or root)
            self.opened[root] = Project(
                root,
                request.settings,
                self._settings,
                history=history,
                client=request.client,
                linked=self._linked,
            )
        return self.opened[root]

    def fails_the_run(self, finding: Finding) -> bool:
        """Returns True when a finding is as severe as its project's `fail-on`."""
        assert finding.path is not None
        level = self.project_of(finding.path.parent).settings.fail_on
        return level != "never" and finding.at_least(level)

    def head_of(self, folder: Path) -> Revision:
        if self.change:
            return self.change.head
        return self._head_in(self.project_of(folder).history)

    async def context(self, project: Project) -> Context:
        context = await project.context(self.head_of(project.root), self.change)
        if self._request.show_dismissed:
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
        request, history = self._request, self._history(_top_of(paths))
        try:
            head = await history.index() if request.staged else history.work_tree()
            change = await history.change(head, request.diff, self._was_reviewed)
        except NoBaseError as error:
            raise UsageError(str(error)) from None
        base = change.base and change.base.tree
        assert isinstance(base, StoredTree)
        unknown = await history.untracked()
        untracked = [path for path in unknown if not path.is_dir()]
        absent: list[Path] = []
        if request.staged:
            change = replace(change, unadded=tuple(untracked))
        else:
            self.untracked_folders = [path for path in unknown if path.is_dir()]
            # Text that is given, or a named file that git ignores, may differ without git knowing.
            unseen = {path: path for path in (*untracked, *paths) if not path.is_dir()}
            unseen |= {path: path for path in await history.edited_submodules(base)}
            absent = await history.outside_checkout(change)
            moves = {new: old for new, old in change.saved_moves.items() if new not in absent}
            change = replace(change, saved_moves={**unseen, **moves})
            # What a sparse checkout lacks is missing on both sides, and so is not the change's doing.
            changed = set(change.saved_moves.values())
            base.leave_out([path for path in base.blobs if path not in changed and not os.path.lexists(path)])
        failures = [Failure(p, "reader", _SPARSE) for p in absent if any(map(p.is_relative_to, paths))]
        report = Report((), tuple(failures), (*self._notes(change, base, bool(absent)), *base.notes))
        self._settings = base if request.settings_from_base else head.tree if request.staged else None
        # What was looked up so far came from the disk.
        self.root_of.cache_clear()
        self._languages_at.cache_clear()
        if request.settings_from_base:
            change, edited_settings = guarded(change, history, request.settings)
            report = Report.merged([report, edited_settings])
        self.change = change
        return report

    async def close(self) -> None:
        for project in self.opened.values():
            await project.close()
        for history in self._histories.values():
            history.close()

    def _notes(self, change: Change, base: StoredTree, lacks_files: bool) -> list[str]:
        notes = [
            f"The submodule {path.relative_to(base.top).as_posix()} changed; only its uses are reviewed"
            for path in base.submodules
            if path in change.moves
        ]
        if not base.blobs:
            notes.append("The repository has no committed file yet, so everything is new")
        elif not (change.moves or lacks_files):
            state = "staged" if self._request.staged else "changed"
            notes.append(f"Nothing is {state} since {str(base.commit)[:10]}")
        return notes

    def _was_reviewed(self, path: Path) -> bool:
        assert self.change is not None and self.change.base is not None
        base = self.change.base
        if base.grammar_of(path) is None or not without_foreign([path], base.top):
            return False
        project = self.project_of(path.parent)
        return not (project.excludes(path) or self._exclusion_at(project.root, base.tree)(path))

    def _history(self, top: Path) -> History:
        return self._histories.setdefault(top, History(top, Grammars(self._reviews, self._named_files)))

    def _reviews(self, language: str, path: Path) -> bool:
        return language in self._named or language in self._languages_at(self.root_of(path.parent))

    def _find_languages(self, root: Path) -> tuple[str, ...]:
        if root in self.opened:
            return self.opened[root].settings.languages
        return load_settings(root, self._request.settings, self._settings).settings.languages

    def _find_root(self, folder: Path) -> Path:
        """Looks in the tree that the settings come from, or a new pyproject.toml would shed the team's critics."""
        tree, above = self._settings, (folder, *folder.parents)
        if tree is None:
            return next(filter(self._has_marks, above), None) or find_root(folder, absolute("."))
        inside = (parent for parent in above if parent.is_relative_to(tree.top))
        return next((p for p in inside if any(tree.exists(p / mark) for mark in PROJECT_MARKS)), tree.top)


def _top_of(paths: Sequence[Path]) -> Path:
    tops = {find_repository(path) for path in paths}
    if len(tops - {None}) > 1:
        raise UsageError("a change lies in one git repository; review a submodule or another one by itself")
    if None in tops or not (top := next(iter(tops), None)):
        raise UsageError("--diff and --staged need a git repository, and these files are not in one")
    return top
