"""Finding the commit that a change counts from, or saying what the clone lacks."""

from collections.abc import Sequence
from pathlib import Path

from reflect_lsp.app.request import UsageError
from reflect_lsp.repo.git import Repository
from reflect_lsp.settings.places import find_repository

_DEEPEN = (
    "this clone is shallow: run `git fetch --unshallow`, or set `fetch-depth: 0` in actions/checkout, "
    "or `GIT_DEPTH: 0` in GitLab"
)


def repository_of(paths: Sequence[Path]) -> Repository:
    """Raises UsageError."""
    tops = {find_repository(path) for path in paths}
    if len(tops - {None}) > 1:
        raise UsageError("a change lies in one git repository; review a submodule or another one by itself")
    if None in tops or not (top := next(iter(tops), None)):
        raise UsageError("--diff and --staged need a git repository, and these files are not in one")
    return Repository(top)


async def find_base(repository: Repository, ref: str) -> str | None:
    """The merge base of a ref and HEAD, or None before the first commit. Raises UsageError and ToolError."""
    head = await repository.commit("HEAD")
    if head is None:
        return None
    if ".." in ref:
        raise UsageError(f"--diff takes one ref, not the range {ref}; it finds the merge base itself")
    commit = await repository.commit(ref)
    if commit is None:
        raise UsageError(await _unknown(repository, ref))
    if base := await repository.merge_base(commit, head):
        return base
    why = _DEEPEN if await repository.is_shallow() else "their histories are unrelated"
    raise UsageError(f"{ref} and HEAD have no merge base, because {why}")


async def _unknown(repository: Repository, ref: str) -> str:
    if await repository.commit(f"origin/{ref}"):
        return f"git knows no commit `{ref}`; did you mean `origin/{ref}`?"
    remote, _, branch = ref.partition("/")
    fetch = f"`git fetch {remote} {branch}:refs/remotes/{ref}`" if remote == "origin" else "`git fetch`"
    also = f", and {_DEEPEN}" if await repository.is_shallow() else ""
    return f"git knows no commit `{ref}`; it may need {fetch}{also}"
