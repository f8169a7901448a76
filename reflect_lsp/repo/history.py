"""Opens a repository's versions, and works out the change between two of them."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from reflect_lsp.findings import UsageError
from reflect_lsp.processes import ToolError, together
from reflect_lsp.repo.change import Change
from reflect_lsp.repo.git import Repository
from reflect_lsp.repo.revision import GrammarSource, Revision
from reflect_lsp.repo.stored_tree import INDEX, StoredTree
from reflect_lsp.repo.work_tree import WorkTree
from reflect_lsp.settings.places import absolute

_DEEPEN = (
    "this clone is shallow: run `git fetch --unshallow`, or set `fetch-depth: 0` in actions/checkout, "
    "or `GIT_DEPTH: 0` in GitLab"
)
_MOST_MESSAGES = 20
_COMMITS_KEPT = 4
_TRUNKS = [f"refs/{at}/{name}" for at in ("heads", "remotes/origin") for name in ("HEAD", "main", "master")]
_MOST_COMMITS = 50


class History:
    """`top` is the top of a git work tree, or else a folder of loose files, which has no index and no commits."""

    def __init__(self, top: Path, grammars: GrammarSource) -> None:
        self.top = top
        self.repository = Repository(top)
        self._grammars = grammars
        self._is_versioned = os.path.exists(top / ".git")
        self._commits: dict[str, StoredTree] = {}
        self._others: list[StoredTree] = []

    def work_tree(self) -> Revision:
        return Revision(WorkTree(self.top), self._grammars)

    async def index(self) -> Revision:
        """Raises UsageError and ToolError."""
        tree = await StoredTree.load(self.repository, INDEX)
        if any(blob.unmerged for blob in tree.blobs.values()):
            raise UsageError("the index has unresolved conflicts; resolve them and `git add` the files")
        return self.revision_of(tree)

    def revision_of(self, tree: StoredTree) -> Revision:
        """The tree's scratch folder is deleted when the history is closed."""
        self._others.append(tree)
        return Revision(tree, self._grammars)

    async def uncommitted(self, head: Revision, was_reviewed: Callable[[Path], bool]) -> Change:
        """Returns the change since HEAD, for a review that can do without one."""
        try:
            return await self.change(head, None, was_reviewed) if self._is_versioned else Change(head)
        except ToolError as error:
            return Change(head, notes=(f"All code counts as changed, because {error}",))

    async def change(self, head: Revision, ref: str | None, was_reviewed: Callable[[Path], bool]) -> Change:
        """Counts from the merge base with a ref, or from HEAD. Raises UsageError and ToolError."""
        repository = self.repository
        commits = heads = await repository.heads()
        messages: Sequence[str] = ()
        notes = []
        if ref and heads:
            base = await _merge_base(repository, ref, heads)
            # People rebase on `origin/main` and leave `main` behind. What lies between the two is others' work.
            upstream = await repository.upstream_of(ref)
            commit = upstream and await repository.commit(upstream)
            later = commit and await repository.merge_base(commit, heads)
            if later and later != base and await repository.merge_base(base, [later]) == base:
                base = later
                notes.append(
                    f"`{ref}` is behind `{upstream}`, on which this branch sits, so the change counts from there"
                )
            commits, messages = [base], await repository.messages(base, _MOST_MESSAGES)
        # The empty tree stands in for the base of a first commit. Its id depends on the repository's hash.
        commits = commits or [await repository.text("hash-object", "-t", "tree", "--stdin")]
        first, *others = [await self._since(head, commit, was_reviewed) for commit in commits]
        return replace(first, merged=tuple(others), messages=tuple(messages), notes=tuple(notes))

    async def edited_submodules(self, base: StoredTree) -> list[Path]:
        """Lists the submodules whose work tree differs from the commit that the base records for them."""
        disk, edited = WorkTree(self.top), []
        for folder, commit in base.submodules.items():
            if (folder / ".git").exists() and await (inner := Repository(folder)).commit(commit):
                # git also lists a file that was only touched.
                listed = [path for path in await inner.changed(commit) if path not in base.submodules]
                if any(disk.read(path) != base.read(path) for path in listed):
                    edited.append(folder)
        return edited

    def close(self) -> None:
        for tree in (*self._commits.values(), *self._others):
            tree.close()

    async def _since(self, head: Revision, commit: str, was_reviewed: Callable[[Path], bool]) -> Change:
        changed = self.repository.changed(commit, staged=isinstance(head.tree, StoredTree))
        tree, moves = await together(self._tree(commit), changed)
        for path, was in tree.submodules.items():
            # Their files are another repository's, but an update can break a caller here.
            if await _submodule_commit(self.repository, head, path) != was:
                moves[path] = path
        base = Revision(tree, self._grammars, excludes=head.excludes)
        # A partial clone that lacks a changed file fails here, and not in the middle of the review.
        # The head would remember each language, and the settings that decide it may yet come from the base.
        for old in (*moves.values(), *head.buffers):
            if self._grammars.grammar_of(old, head.tree):
                base.read(old)
        return Change(head, base, moves, was_reviewed)

    async def _tree(self, commit: str) -> StoredTree:
        if commit not in self._commits:
            self._commits.setdefault(commit, await StoredTree.load(self.repository, commit))
            if len(self._commits) > _COMMITS_KEPT:
                self._commits.pop(next(iter(self._commits))).close()
        return self._commits[commit]


async def _merge_base(repository: Repository, ref: str, heads: Sequence[str]) -> str:
    if ".." in ref:
        raise UsageError(f"--diff takes one ref, not the range {ref}; it finds the merge base itself")
    commit = await repository.commit(ref)
    if commit is None:
        raise UsageError(await _why_unknown(repository, ref))
    if base := await repository.merge_base(commit, heads):
        return base
    why = _DEEPEN if await repository.is_shallow() else "their histories are unrelated"
    raise UsageError(f"{ref} and HEAD have no merge base, because {why}")


async def _submodule_commit(repository: Repository, head: Revision, path: Path) -> str | None:
    if isinstance(head.tree, StoredTree):
        return head.tree.submodules.get(path)
    if (path / ".git").exists():
        return await Repository(path).commit("HEAD")
    return await repository.text("rev-parse", "--verify", "--quiet", f":0:{repository.name(path)}") or None


async def _why_unknown(repository: Repository, ref: str) -> str:
    other_trunk = re.sub(r"\b(main|master)\b", lambda name: "master" if name[0] == "main" else "main", ref)
    for name in (f"origin/{ref}", other_trunk, f"origin/{other_trunk}"):
        if await repository.commit(name):
            return f"git knows no commit `{ref}`; did you mean `{name}`?"
    if os.path.lexists(ref) and absolute(ref).is_relative_to(absolute(".")):
        return f"--diff takes a ref, and `{ref}` is a path; did you mean `--diff HEAD {ref}`?"
    remote, _, branch = ref.partition("/")
    fetch = f"`git fetch {remote} {branch}:refs/remotes/{ref}`" if remote == "origin" else "`git fetch`"
    also = f", and {_DEEPEN}" if await repository.is_shallow() else ""
    return f"git knows no commit `{ref}`; it may need {fetch}{also}"


@dataclass(frozen=True)
class BranchEdits:
    earlier: tuple[bytes, ...] = ()
    """Holds the file as it was before each of the branch's latest commits to it."""
    added: bool = False


async def branch_edits(path: Path) -> BranchEdits:
    """Looks at the commits that the default branch lacks, or at all when on that branch. Raises ToolError."""
    repository = Repository.around(path.parent)
    if repository is None or not await repository.heads():
        return BranchEdits()

    async def versions(*excluded: str) -> list[bytes | None]:
        name = repository.name(path)
        options = (f"--max-count={_MOST_COMMITS}", "HEAD", "--not", *excluded)
        commits = await repository.text("rev-list", *options, "--", f":(literal){name}")
        return [repository.blob(f"{commit}^:{name}") for commit in commits.split()]

    current = await repository.text("symbolic-ref", "--quiet", "HEAD")
    trunks = (await repository.text("for-each-ref", "--format=%(refname) %(symref)", *_TRUNKS)).split()
    others = [ref for ref in trunks if ref != current]
    own = await versions(*others) if others else []
    is_on_trunk = not others or bool({current, current.replace("/heads/", "/remotes/origin/")} & set(trunks))
    return BranchEdits(tuple(filter(None, await versions() if is_on_trunk else own)), None in own)
