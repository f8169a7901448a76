"""Which files a batch reviews, and which it passes over."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from reflect_lsp.app.languages import STUB, why_off
from reflect_lsp.app.projects import Projects
from reflect_lsp.app.request import Request, selected
from reflect_lsp.findings import Failure, Report, Reviewed, Skipped
from reflect_lsp.jobs import Target
from reflect_lsp.repo.change import Change
from reflect_lsp.repo.file_kinds import CREDENTIALS, holds_credentials, is_prose
from reflect_lsp.repo.walking import without_foreign
from reflect_lsp.report.sentences import listed
from reflect_lsp.settings.languages import BY_NAME, has_tools, known_for
from reflect_lsp.settings.places import find_repository
from reflect_lsp.text.limits import UnreadableError, UnsupportedError

_EXCLUDED = "it is excluded from review"
_COMMON = {"text", "yaml", "json", "toml", "html", "css", "shell"}
"""Every project has some settings and templates, so it is worth no note that nothing reviews them."""


class Selection:
    """`reports` gathers what could not be read or was passed over."""

    def __init__(self, request: Request, projects: Projects) -> None:
        self.reports: list[Report] = []
        self._request = request
        self._projects = projects

    async def targets(self, paths: Sequence[Path], among: Collection[Path] | None = None) -> list[Target]:
        """With `among`, folders are not walked: their files are those of `among`. Raises UsageError."""
        change = self._projects.change
        if change and self._request.text is None:
            once = {part for path in change.gone for part in (path, *path.parents)}
            paths = [path for path in paths if path not in once or change.head.exists(path)]
        files = dict.fromkeys([file for path in paths for file in await self._files(path, among)])
        if change and among is None:
            self._note_passed_over(change, paths, files)
        targets = []
        for path in filter(self.in_shard, files):
            head, text = self._projects.head_of(path.parent), self._request.text
            try:
                snapshot = head.snapshot(path) if text is None else head.given(path, text)
                targets.append(Target(snapshot, selected(snapshot, self._request.lines)))
            except UnreadableError as error:
                # A file that the change leaves alone was as unreadable before.
                if change and path not in change.moves:
                    continue
                if isinstance(error, UnsupportedError) and (self._request.force_exclude or path not in paths):
                    self._skip(path, f"it {error}")
                else:
                    self._fail(path, str(error))
        return targets

    def deleted(self, paths: Sequence[Path]) -> list[Path]:
        change = self._projects.change
        gone = [path for path in change.gone if path in change.moves] if change else []
        return [path for path in gone if any(map(path.is_relative_to, paths)) and self.in_shard(path)]

    def in_shard(self, path: Path) -> bool:
        shard = self._request.shard
        if shard is None:
            return True
        root = self._projects.root_of(path.parent)
        return shard.holds(path.relative_to(find_repository(root) or root).as_posix())

    async def _files(self, path: Path, among: Collection[Path] | None) -> list[Path]:
        """A file that is named is reviewed whatever ignores it."""
        request, head = self._request, self._projects.head_of(path if path.is_dir() else path.parent)
        if path.is_dir() or head.tree.is_folder(path):
            return await self._under(path, among)
        if request.text is None and not head.exists(path):
            self.reports.append(Report(failures=(Failure(path, "reader", "does not exist", "usage"),)))
        elif holds_credentials(path):
            self._skip(path, CREDENTIALS)
        elif request.text is None and (reason := head.why_not_text(path)):
            self._skip(path, reason)
        elif request.force_exclude and self._projects.project_of(path.parent).excludes(path):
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
            """Tools may find what a change broke in a file that it left alone."""
            if (grammar := head.grammar_of(path)) is None:
                return False
            if has_tools(grammar.name) and path.suffix != STUB:
                return True
            return path in change.moves if change else not (is_prose(path) or path.suffix == STUB)

        if among is None:
            found = await head.tree.files(
                folder, is_wanted, lambda e: self._fail(Path(e.filename), f"cannot be read: {e.strerror}")
            )
        else:
            inside = (path for path in among if folder in path.parents and head.exists(path))
            found = without_foreign(filter(is_wanted, inside), folder)
        if not outer.excludes(folder / "_"):
            found = [f for f in found if not (outer.excludes(f) or projects.project_of(f.parent).excludes(f))]
        if change is None:
            found = self._with_a_critic(folder, found)
        links = [file for file in found if head.leaves(file)]
        for link in links:
            self._note(f"{outer.relative(link)} is a link that leaves the project, so it is skipped")
        await head.tree.prefetch(found)
        reasons = {file: self._why_passed_over(file) for file in found if file not in links}
        for file, reason in reasons.items():
            # A change lists its own files.
            if reason and change is None:
                self._skip(file, reason)
        return [file for file, reason in reasons.items() if not reason]

    def _with_a_critic(self, folder: Path, files: Sequence[Path]) -> list[Path]:
        """Leaves out the files that only a model could review, where there is none, and says so."""
        head, kept, unread = self._projects.head_of(folder), [], set()
        for file in files:
            grammar = head.grammar_of(file)
            if grammar and not self._has_critic(file, grammar.name):
                unread.add(grammar.name)
            else:
                kept.append(file)
        if titles := ", ".join(BY_NAME[name].title for name in sorted(unread - _COMMON)):
            self._note(f"Only a model reviews {titles}, and none is set up; `reflect-lsp doctor` says how")
        elif not kept:
            self._note(f"No files under {folder} can be reviewed" + (" without a model" if unread else ""))
        return kept

    def _has_critic(self, path: Path, language: str) -> bool:
        if has_tools(language) or self._request.dry_run:
            return True
        project = self._projects.project_of(path.parent)
        return project.has_model or any(r.query and r.is_for(language) for r in project.rulebook.rules)

    def _why_passed_over(self, path: Path) -> str | None:
        """Why a walk passes over a file that nothing excludes."""
        head, change = self._projects.head_of(path.parent), self._projects.change
        if head.tree.is_folder(path):
            return "it is a link to a folder" if path.is_symlink() else "it is a repository of its own"
        grammar = head.grammar_of(path)
        if grammar is None:
            return why_off(path, head.tree)
        if not has_tools(grammar.name) and path.is_symlink() and not path.exists():
            return "it is a link to nothing"
        # A change cannot escape its review by calling a file generated, or by moving it to `vendor`.
        if change and change.base and self._request.settings_from_base:
            old = change.moves.get(path)
            if old and change.base.exists(old) and not change.base.why_skipped(old):
                return head.why_not_text(path)
        return head.why_skipped(path)

    def _note_passed_over(self, change: Change, paths: Sequence[Path], files: Collection[Path]) -> None:
        head, excluded = change.head, []
        for path in sorted({*change.moves, *self._projects.untracked_folders}.difference(files, paths)):
            if not (head.exists(path) and any(map(path.is_relative_to, paths))):
                continue
            if not head.leaves(path) and (reason := self._why_passed_over(path)):
                self._skip(path, reason)
            else:
                excluded.append(path.relative_to(head.top).as_posix())
                self._skip(path, "it is a link that leaves the project" if head.leaves(path) else _EXCLUDED)
        if excluded:
            self._note(f"Changed, but excluded from review: {listed(excluded)}")

    def _note(self, note: str) -> None:
        self.reports.append(Report(notes=(note,)))

    def _skip(self, path: Path, reason: str) -> None:
        if self.in_shard(path):
            self.reports.append(Report(skipped=(Skipped(path, reason),)))

    def _fail(self, path: Path, message: str) -> None:
        self.reports.append(Report(failures=(Failure(path, "reader", message),)))


def accounted(report: Report, files: Collection[Path], projects: Projects) -> Report:
    """Lists each of the files either as reviewed, or as skipped with the reason."""
    by_critics = {file.path: file for file in report.reviewed}
    # A failing test may be blamed on a file that nothing else reads, such as a template.
    blamed = {finding.snapshot.path for finding in report.findings if finding.grounding == "reproduced"}
    reviewed = {path: Reviewed(path, ("tests",)) for path in files if path in blamed} | by_critics
    known = reviewed.keys() | {file.path for file in report.skipped}
    failed = {failure.path for failure in report.failures}
    left = (
        Skipped(path, "its review did not finish" if failed & {path, None} else _why_left(path, projects))
        for path in files
        if path not in known
    )
    skipped = (*(file for file in report.skipped if file.path not in reviewed), *left)
    in_order = tuple(sorted(reviewed.values(), key=lambda file: file.path))
    return replace(report, skipped=skipped, reviewed=in_order, files=len(reviewed))


def _why_left(path: Path, projects: Projects) -> str:
    change, project = projects.change, projects.project_of(path.parent)
    if change and change.base:
        if not change.head.exists(path):
            reason = change.base.why_skipped(path) if change.base.exists(path) else None
            return f"it is deleted, and {reason}" if reason else "it is deleted"
        snapshot = change.head.find(path)
        if snapshot and not change.alters(snapshot):
            return "only its name, mode or line ends changed"
    if not project.has_model:
        needs = "a model or its language's tools" if has_tools(known_for(path).name) else "a model"
        return f"reviewing it takes {needs}; `reflect-lsp doctor` says how to set that up"
    if change:
        return "nothing in it is for the model to judge, as when only its layout changed"
    return "it is empty or withheld, or no rule applies to it"
