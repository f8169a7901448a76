"""Which files a batch reviews, and which it passes over."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from reflect_lsp.app.languages import STUB, why_off
from reflect_lsp.app.project import Project
from reflect_lsp.app.projects import Projects
from reflect_lsp.app.request import Request, selected
from reflect_lsp.findings import Failure, Report, Skipped
from reflect_lsp.jobs import Target
from reflect_lsp.repo.change import Change
from reflect_lsp.repo.file_kinds import CREDENTIALS, holds_credentials, is_prose
from reflect_lsp.settings.languages import BY_NAME, has_tools
from reflect_lsp.settings.places import find_repository
from reflect_lsp.text.limits import UnreadableError, UnsupportedError
from reflect_lsp.text.snapshot import Grammar, Snapshot

_EXCLUDED = "it is excluded from review"
_NAMED = 5


class Selection:
    """`reports` gathers what could not be read or was passed over."""

    def __init__(self, request: Request, projects: Projects) -> None:
        self.reports: list[Report] = []
        self._request = request
        self._projects = projects

    async def targets(self, paths: Sequence[Path]) -> list[Target]:
        """Raises UsageError."""
        change = self._projects.change
        if change and self._request.text is None:
            gone = {
                part for path in change.gone for part in (path, *path.parents) if not change.head.exists(part)
            }
            paths = [path for path in paths if path not in gone]
        files = await self._files(paths)
        if change:
            self._note_passed_over(change, paths, set(files))
        targets = []
        for path in filter(self.in_shard, files):
            try:
                snapshot = self._read(path)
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

    def _read(self, path: Path) -> Snapshot:
        head, text = self._projects.head_of(path.parent), self._request.text
        return head.snapshot(path) if text is None else head.given(path, text)

    async def _files(self, paths: Iterable[Path]) -> list[Path]:
        """A file that is named is reviewed whatever ignores it."""
        files: list[Path] = []
        for path in paths:
            head = self._projects.head_of(path if path.is_dir() else path.parent)
            if path.is_dir() or head.tree.is_folder(path):
                files += await self._under(path)
            elif self._request.text is None and not head.exists(path):
                self.reports.append(Report(failures=(Failure(path, "reader", "does not exist", "usage"),)))
            elif holds_credentials(path):
                self._skip(path, CREDENTIALS)
            elif self._request.text is None and (reason := head.why_not_text(path)):
                self._skip(path, reason)
            elif self._request.force_exclude and self._projects.project_of(path.parent).excludes(path):
                self._skip(path, _EXCLUDED)
            elif self._request.force_exclude and (reason := self._why_passed_over(path)):
                self._skip(path, reason)
            else:
                files.append(path)
        return list(dict.fromkeys(files))

    async def _under(self, folder: Path) -> list[Path]:
        outer, head = self._projects.project_of(folder), self._projects.head_of(folder)
        change = self._projects.change
        found = await head.tree.files(
            folder,
            lambda path: self._is_wanted(path, head.grammar_of(path)),
            lambda e: self._fail(Path(e.filename), f"cannot be read: {e.strerror}"),
        )
        if not outer.excludes(folder / "_"):
            found = [
                f for f in found if not (outer.excludes(f) or self._projects.project_of(f.parent).excludes(f))
            ]
        notes: list[str] = []
        if change is None:
            unread = {file for file in found if not self._has_critic(file, head.grammar_of(file))}
            found = [file for file in found if file not in unread]
            notes += _walk_notes(folder, [g for file in unread if (g := head.grammar_of(file))], bool(found))
        links = [file for file in found if head.leaves(file)]
        notes += [
            f"{outer.relative(link)} is a link that leaves the project, so it is skipped" for link in links
        ]
        self.reports.append(Report(notes=tuple(notes)))
        await head.tree.prefetch(found)
        reasons = {file: self._why_passed_over(file) for file in found if file not in links}
        # A change lists its own files.
        for file, reason in reasons.items() if change is None else ():
            if reason:
                self._skip(file, reason)
        return [file for file, reason in reasons.items() if not reason]

    def _is_wanted(self, path: Path, grammar: Grammar | None) -> bool:
        """Tools may find what a change broke in a file that it left alone."""
        change = self._projects.change
        if grammar is None or (has_tools(grammar.name) and path.suffix != STUB):
            return grammar is not None
        return path in change.moves if change else not (is_prose(path) or path.suffix == STUB)

    def _has_critic(self, path: Path, grammar: Grammar | None) -> bool:
        if grammar is None or has_tools(grammar.name) or self._request.dry_run:
            return True
        return _reviews_without_tools(self._projects.project_of(path.parent), grammar.name)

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

    def _note_passed_over(self, change: Change, paths: Sequence[Path], files: set[Path]) -> None:
        excluded = []
        for path in sorted({*change.moves, *self._projects.untracked_folders} - files - set(paths)):
            if not (change.head.exists(path) and any(map(path.is_relative_to, paths))):
                continue
            if not change.head.leaves(path) and (reason := self._why_passed_over(path)):
                self._skip(path, reason)
            else:
                excluded.append(path.relative_to(change.head.top).as_posix())
                self._skip(
                    path, "it is a link that leaves the project" if change.head.leaves(path) else _EXCLUDED
                )
        if excluded:
            more = f" and {len(excluded) - _NAMED} more" if len(excluded) > _NAMED else ""
            self.reports.append(
                Report(notes=(f"Changed, but excluded from review: {', '.join(excluded[:_NAMED])}{more}",))
            )

    def _skip(self, path: Path, reason: str) -> None:
        if self.in_shard(path):
            self.reports.append(Report(skipped=(Skipped(path, reason),)))

    def _fail(self, path: Path, message: str) -> None:
        self.reports.append(Report(failures=(Failure(path, "reader", message),)))


def _reviews_without_tools(project: Project, language: str) -> bool:
    return project.has_model or any(rule.query and rule.is_for(language) for rule in project.rulebook.rules)


def _walk_notes(folder: Path, unread: Sequence[Grammar], has_others: bool) -> list[str]:
    """Every project has some settings and templates, so those alone are worth no note."""
    names = sorted(
        {grammar.name for grammar in unread} - {"text", "yaml", "json", "toml", "html", "css", "shell"}
    )
    if names:
        titles = ", ".join(BY_NAME[name].title for name in names)
        return [f"Only a model reviews {titles}, and none is set up; `reflect-lsp doctor` says how"]
    if has_others:
        return []
    return [f"No files under {folder} can be reviewed" + (" without a model" if unread else "")]
