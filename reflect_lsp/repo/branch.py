"""What the checked-out branch has committed to a file."""

from dataclasses import dataclass
from pathlib import Path

from reflect_lsp.repo.git import Repository

_TRUNKS = [f"refs/{at}/{name}" for at in ("heads", "remotes/origin") for name in ("HEAD", "main", "master")]
_MOST_COMMITS = 50


@dataclass(frozen=True)
class BranchEdits:
    earlier: tuple[bytes, ...] = ()
    """The file as it was before each of the branch's latest commits to it."""
    added: bool = False


async def branch_edits(path: Path) -> BranchEdits:
    """A branch's commits are those that the default branch lacks, and all of them on that one. Raises ToolError."""
    repository = Repository.around(path.parent)
    if repository is None or not await repository.heads():
        return BranchEdits()

    async def versions(*excluded: str) -> list[bytes | None]:
        name, limit = repository.name(path), f"--max-count={_MOST_COMMITS}"
        commits = await repository.text(
            "rev-list", limit, "HEAD", "--not", *excluded, "--", f":(literal){name}"
        )
        return await repository.blobs([f"{commit}^:{name}" for commit in commits.split()])

    current = await repository.text("symbolic-ref", "--quiet", "HEAD")
    trunks = (await repository.text("for-each-ref", "--format=%(refname) %(symref)", *_TRUNKS)).split()
    others = [ref for ref in trunks if ref != current]
    own = await versions(*others) if others else []
    is_on_trunk = not others or bool({current, current.replace("/heads/", "/remotes/origin/")} & set(trunks))
    return BranchEdits(tuple(filter(None, await versions() if is_on_trunk else own)), None in own)
