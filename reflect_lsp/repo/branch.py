"""What the checked-out branch has committed to a file."""

from dataclasses import dataclass
from pathlib import Path

from reflect_lsp.repo.git import Repository

_TRUNKS = (
    "heads/main",
    "heads/master",
    "remotes/origin/HEAD",
    "remotes/origin/main",
    "remotes/origin/master",
)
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

    async def words(*arguments: str) -> list[str]:
        return (await repository.git(*arguments, ok=(0, 1))).output.decode(errors="replace").split()

    async def versions(*excluded: str) -> list[bytes | None]:
        name = repository.name(path)
        limit = f"--max-count={_MOST_COMMITS}"
        commits = await words("rev-list", limit, "HEAD", "--not", *excluded, "--", f":(literal){name}")
        return await repository.blobs([f"{commit}^:{name}" for commit in commits])

    current = "".join(await words("symbolic-ref", "--quiet", "HEAD"))
    trunks = await words("for-each-ref", "--format=%(refname) %(symref)", *(f"refs/{ref}" for ref in _TRUNKS))
    others = [ref for ref in trunks if ref != current]
    own = await versions(*others) if others else []
    is_on_trunk = not others or bool({current, current.replace("/heads/", "/remotes/origin/")} & set(trunks))
    return BranchEdits(tuple(filter(None, await versions() if is_on_trunk else own)), None in own)
