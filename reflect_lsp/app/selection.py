"""Decides which files a batch reviews, and says why it passes over the others."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from reflect_lsp.app.languages import known_in
from reflect_lsp.app.project import Projects
from reflect_lsp.app.request import HERE, selected
from reflect_lsp.findings import Failure, Report, Reviewed, Skipped
from reflect_lsp.jobs import Target
from reflect_lsp.repo.file_kinds import CREDENTIALS, holds_credentials, is_prose, why_never_read
from reflect_lsp.repo.work_tree import without_foreign
from reflect_lsp.report import counted
from reflect_lsp.settings import BY_NAME, STUB, has_tools, known_for
from reflect_lsp.settings.places import find_repository
from reflect_lsp.text import UnreadableError, listed
from reflect_lsp.text.snapshot import UnsupportedError

_EXCLUDED = "it is excluded from review"
_SWITCHED_OFF = "add `{}` to `--languages` or the `languages` setting to review it"
_COMMON = {"text", "yaml", "json", "toml", "html", "css", "shell"}
"""Every project has some settings and templates, so it is worth no note that nothing reviews them."""


class Selection:
    """Reads the files that a request names. `reports` gathers what could not be read or was passed over."""

    def __init__(self, projects: Projects) -> None:
        self.reports: list[Report] = []
        self._request, self._projects = projects.request, projects
        self._due: list[Path] = []
        """The report lists each of these files as reviewed or as skipped."""

    async def targets(self, among: Collection[Path] | None = None) -> list[Target]:
        """Reads the files. With `among`, folders are not walked and hold only those paths. Raises UsageError."""
        targets = list(filter(None, map(self._read, await self._listed(among))))
        if self._projects.change is None:
            self._due = [target.snapshot.path for target in targets if target.snapshot.path]
        return targets

    async def changed(self) -> list[Target]:
        """Reads the changed files, and says why any of them is passed over. Raises UsageError."""
        change, entry_of, excluded = self._projects.change, self._projects.entry_of, []
        assert change is not None
        head, files = change.head, await self._listed(change.moves)
        others = {*change.moves, *self._projects.untracked_folders}.difference(files, self._request.places)
        for path in sorted(filter(head.exists, set(map(entry_of, filter(self._answers_for, others))))):
            if not head.leaves(path) and (reason := self._why_passed_over(path)):
                self._skip(path, reason)
            else:
                excluded.append(path.relative_to(head.top).as_posix())
                self._skip(path, "it is a link that leaves the project" if head.leaves(path) else _EXCLUDED)
        if excluded:
            self._note(f"Changed, but excluded from review: {listed(excluded)}")
        outside = (p for p in change.moves if not p.is_relative_to(self._request.places[0]))
        if self._request.paths is HERE and (count := sum(map(change.differs, outside))):
            advice = f"name {head.top} to review it all"
            self._note(f"{counted(count, 'file')} changed outside this folder; {advice}")
        self._due = sorted({entry_of(p) for p in change.moves if self._answers_for(p) and change.differs(p)})
        return list(filter(None, map(self._read, files)))

    def deleted(self) -> list[Path]:
        change = self._projects.change
        return [p for p in change.gone if p in change.moves and self._answers_for(p)] if change else []

    def _answers_for(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self._request.places)) and self._in_shard(path)

    def _in_shard(self, path: Path) -> bool:
        if self._request.shard is None:
            return True
        entry = self._projects.entry_of(path)
        root = self._projects.root_of(entry.parent)
        return self._request.shard.holds(entry.relative_to(find_repository(root) or root).as_posix())

    async def _listed(self, among: Collection[Path] | None) -> list[Path]:
        change, paths = self._projects.change, self._request.places
        if change and self._request.text is None:
            once = {part for path in change.gone for part in (path, *path.parents)}
            paths = [path for path in paths if path not in once or change.head.exists(path)]
        files = dict.fromkeys([file for path in paths for file in await self._files(path, among)])
        return list(filter(self._in_shard, files))

    def _read(self, path: Path) -> Target | None:
        request, change, head = self._request, self._projects.change, self._projects.head_of(path.parent)
        try:
            snapshot = head.snapshot(path) if request.text is None else head.given(path, request.text)
            return Target(snapshot, selected(snapshot, request.lines))
        except UnreadableError as error:
            # A file that the change leaves alone was as unreadable before.
            if change and path not in change.moves:
                return None
            is_named = path in request.places and not request.force_exclude
            if isinstance(error, UnsupportedError) and not is_named:
                self._skip(path, f"it {error}")
            else:
                self._fail(path, str(error))
            return None

    async def _files(self, path: Path, among: Collection[Path] | None) -> list[Path]:
        """Lists the files at a path. A file that is named is reviewed whatever ignores it."""
        request, head = self._request, self._projects.head_of(path if path.is_dir() else path.parent)
        if path.is_dir() or head.tree.is_folder(path):
            return await self._under(path, among)
        if request.text is None and not head.exists(path):
            self.reports.append(Report(failures=(Failure(path, "reader", "does not exist", "usage"),)))
        elif holds_credentials(path):
            self._skip(path, CREDENTIALS)
        elif request.text is None and (reason := head.why_not_text(path)):
            self._skip(path, reason)
        elif request.force_exclude and self._projects.owner_of(path).excludes(path):
            self._skip(path, _EXCLUDED)
        elif request.force_exclude and (reason := self._why_passed_over(path)):
            self._skip(path, reason)
        else:
            return [path]
        return []

    async def _under(self, folder: Path, among: Collection[Path] | None) -> list[Path]:
        projects, change = self._projects, self._projects.change
        outer, head = projects.project_of(folder), projects.head_of(folder)

        def is_wanted(path: Path) -> bool:
            """Takes unchanged files too where there are tools, which may find what a change broke there."""
            if (grammar := head.grammar_of(path)) is None:
                return False
            if has_tools(grammar.name) and path.suffix != STUB:
                return True
            return path in change.moves if change else not (is_prose(path) or path.suffix == STUB)

        if among is None:
            found = await head.paths(
                folder, is_wanted, lambda e: self._fail(Path(e.filename), f"cannot be read: {e.strerror}")
            )
        else:
            inside = (path for path in among if path != folder and path.is_relative_to(folder))
            found = without_foreign(filter(is_wanted, filter(head.exists, inside)), folder)
        if not outer.excludes(folder / "_"):
            found = [f for f in found if not (outer.excludes(f) or projects.owner_of(f).excludes(f))]
        found, kept = found if change else self._with_a_critic(folder, found), []
        for file in found:
            if head.leaves(file):
                self._note(f"{outer.relative(file)} is a link that leaves the project, so it is skipped")
            elif not (reason := self._why_passed_over(file)):
                kept.append(file)
            elif change is None:
                self._skip(file, reason)
        return kept

    def _with_a_critic(self, folder: Path, files: Sequence[Path]) -> list[Path]:
        """Leaves out the files that only a model could review, where there is none, and says so."""
        head = self._projects.head_of(folder)
        languages = {file: grammar.name for file in files if (grammar := head.grammar_of(file))}
        unread = {file: name for file, name in languages.items() if not self._has_critic(file, name)}
        kept = [file for file in files if file not in unread]
        if titles := ", ".join(BY_NAME[name].title for name in sorted(set(unread.values()) - _COMMON)):
            self._note(f"Only a model reviews {titles}, and none is set up; `reflect-lsp doctor` says how")
        elif not kept:
            self._note(f"No files under {folder} can be reviewed" + (" without a model" if unread else ""))
        return kept

    def _has_critic(self, path: Path, language: str) -> bool:
        if has_tools(language) or self._request.dry_run:
            return True
        project = self._projects.owner_of(path)
        return project.has_model or any(r.query and r.is_for(language) for r in project.rulebook.rules)

    def _why_passed_over(self, path: Path) -> str | None:
        """Says why a walk passes over a file that nothing excludes."""
        head, change = self._projects.head_of(path.parent), self._projects.change
        if head.tree.is_folder(path):
            if self._projects.foreign_around(path):
                return "it holds installed packages or a cache"
            if path.is_symlink():
                return "it is a link to a folder"
            # A submodule that is not checked out is an empty folder.
            is_repository = find_repository(path) == path or not head.tree.children(path)
            return "it is a repository of its own" if is_repository else "a folder has taken its place"
        if (grammar := head.grammar_of(path)) is None:
            return why_never_read(path) or _SWITCHED_OFF.format(known_in(path, head.tree).name)
        if not has_tools(grammar.name) and path.is_symlink() and not path.exists():
            return "it is a link to nothing"
        # A change cannot escape its review by calling a file generated, or by moving it to `vendor`.
        if change and change.base and self._request.settings_from_base:
            old = change.moves.get(path)
            if old and change.base.exists(old) and not change.base.why_skipped(old):
                return head.why_not_text(path)
        return head.why_skipped(path)

    def _note(self, note: str) -> None:
        self.reports.append(Report(notes=(note,)))

    def _skip(self, path: Path, reason: str) -> None:
        if self._in_shard(path):
            self.reports.append(Report(skipped=(Skipped(path, reason),)))

    def _fail(self, path: Path, message: str) -> None:
        self.reports.append(Report(failures=(Failure(path, "reader", message),)))

    def accounted(self, report: Report) -> Report:
        """Lists each file that was asked about either as reviewed, or as skipped with the reason."""
        # A failing test may be blamed on a file that nothing else reads, such as a template.
        blamed = {finding.path for finding in report.findings if finding.grounding == "reproduced"}
        reviewed = {path: Reviewed(path, ("tests",)) for path in self._due if path in blamed}
        reviewed |= {file.path: file for file in report.reviewed}
        skipped = [file for file in report.skipped if file.path not in reviewed]
        known, failed = reviewed.keys() | {f.path for f in skipped}, {f.path for f in report.failures}
        for path in (path for path in self._due if path not in known):
            reason = "its review did not finish" if failed & {path, None} else self._why_left(path)
            skipped.append(Skipped(path, reason))
        in_order = tuple(reviewed[path] for path in sorted(reviewed))
        return replace(report, skipped=tuple(skipped), reviewed=in_order, files=len(reviewed))

    def _why_left(self, path: Path) -> str:
        change = self._projects.change
        if change and change.base:
            if not change.head.exists(path):
                reason = change.base.why_skipped(path) if change.base.exists(path) else None
                return f"it is deleted, and {reason}" if reason else "it is deleted"
            snapshot = change.head.find(path)
            if snapshot and not change.alters(snapshot):
                return "only its name, mode or line ends changed"
        if not self._projects.owner_of(path).has_model:
            needs = "a model or its language's tools" if has_tools(known_for(path).name) else "a model"
            return f"reviewing it takes {needs}; `reflect-lsp doctor` says how to set that up"
        if change:
            return "nothing in it is for the model to judge, as when only its layout changed"
        return "it is empty or withheld, or no rule applies to it"
