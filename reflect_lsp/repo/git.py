"""git, asked in ways that run nothing a repository configures."""

import contextlib
import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from reflect_lsp.processes import Finished, ToolError, run
from reflect_lsp.settings.places import find_repository

_HARMLESS = ("core.fsmonitor=false", "protocol.allow=never")
_ENVIRONMENT = {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1", "LC_ALL": "C"}

LINK, SUBMODULE = "120000", "160000"


@dataclass(frozen=True)
class Entry:
    """A file in a commit or in the index."""

    path: Path
    mode: str
    id: str
    unmerged: bool = False


def _invocation(arguments: Sequence[str], config: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    settings = [part for setting in (*_HARMLESS, *config) for part in ("-c", setting)]
    # In a hook, git names the repository by variables that are relative to the hook's folder.
    env = {k: v for k, v in os.environ.items() if k not in ("GIT_DIR", "GIT_WORK_TREE")} | _ENVIRONMENT
    return ["git", *settings, *arguments], env


def _blobs(output: bytes, count: int) -> list[bytes | None]:
    found: list[bytes | None] = []
    at = 0
    for _ in range(count):
        end = output.index(b"\n", at) + 1
        heading, at = re.fullmatch(rb"[0-9a-f]+ (\w+) (\d+)\n", output[at:end]), end
        at += int(heading[2]) + 1 if heading else 0
        found.append(output[end : at - 1] if heading and heading[1] == b"blob" else None)
    return found


class Repository:
    def __init__(self, top: Path) -> None:
        self.top = top
        self._without_filters: list[str] | None = None

    @classmethod
    def around(cls, folder: Path) -> "Repository | None":
        top = find_repository(folder)
        return cls(top) if top else None

    async def git(
        self, *arguments: str, stdin: bytes = b"", ok: Sequence[int] = (0,), config: Sequence[str] = ()
    ) -> Finished:
        """Raises ToolError unless the exit code is one of `ok`."""
        command, env = _invocation(arguments, config)
        finished = await run(command, cwd=self.top, stdin=stdin, env=env)
        if finished.code not in ok:
            raise ToolError(f"git {arguments[0]} failed: {finished.complaint}")
        return finished

    def name(self, path: Path) -> str:
        return path.relative_to(self.top).as_posix()

    def _paths(self, output: bytes) -> list[Path]:
        return [self.top / os.fsdecode(name) for name in output.split(b"\0") if name]

    async def files(self, folder: Path) -> list[Path]:
        """Tracked files, and untracked ones that are not ignored."""
        arguments = (
            "-z",
            "--cached",
            "--others",
            "--exclude-standard",
            "--",
            f":(literal){self.name(folder)}",
        )
        return self._paths((await self.git("ls-files", *arguments)).output)

    async def ignored(self, paths: Sequence[Path]) -> set[Path]:
        names = b"".join(b"./" + os.fsencode(self.name(path)) + b"\0" for path in paths)
        return set(
            self._paths((await self.git("check-ignore", "-z", "--stdin", stdin=names, ok=(0, 1))).output)
        )

    async def blobs(self, ids: Sequence[str]) -> list[bytes | None]:
        """As they are stored, so no filter runs. None for an id that is no blob here."""
        lines = "".join(f"{name}\n" for name in ids).encode()
        return _blobs((await self.git("cat-file", "--batch", stdin=lines)).output if ids else b"", len(ids))

    def blob(self, name: str) -> bytes | None:
        """For a single file that nobody foresaw. It blocks for the few milliseconds that git takes."""
        command, env = _invocation(("cat-file", "blob", name), ())
        try:
            done = subprocess.run(command, cwd=self.top, env=env, input=b"", capture_output=True, timeout=60)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise ToolError(f"git cat-file failed: {error}") from None
        return None if done.returncode else done.stdout

    async def entries(self, commit: str) -> list[Entry]:
        """Every file, link and submodule. The commit "" is the index."""
        arguments = ("ls-tree", "-rz", "--full-tree", commit) if commit else ("ls-files", "-z", "--stage")
        found = []
        for line in (await self.git(*arguments)).output.split(b"\0")[:-1]:
            fields, _, name = os.fsdecode(line).partition("\t")
            mode, second, third = fields.split()
            path = self.top / name
            found.append(Entry(path, mode, third) if commit else Entry(path, mode, second, third != "0"))
        return found

    async def untracked(self, ignored: bool = False) -> list[Path]:
        """Those that git would add; or the ignored ones, with a wholly ignored folder as one path."""
        options = ("--ignored", "--directory") if ignored else ()
        return self._paths(
            (await self.git("ls-files", "-z", "--others", "--exclude-standard", *options)).output
        )

    async def commit(self, ref: str) -> str | None:
        """The id of the commit that a ref names, or None."""
        arguments = ("--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
        finished = await self.git("rev-parse", *arguments, ok=(0, 1))
        return None if finished.code else finished.output.decode().strip()

    async def upstream_of(self, branch: str) -> str | None:
        """The remote branch that a local one follows, or else its namesake at `origin`."""
        listed = await self.git(
            "for-each-ref", "--format=%(refname) %(upstream:short)", f"refs/heads/{branch}"
        )
        name, _, upstream = os.fsdecode(listed.output).partition("\n")[0].partition(" ")
        return upstream or f"origin/{branch}" if name == f"refs/heads/{branch}" else None

    async def outside_checkout(self) -> set[Path]:
        """The files that a sparse checkout leaves out."""
        entries = (await self.git("ls-files", "-z", "-t")).output.split(b"\0")
        return {self.top / os.fsdecode(entry[2:]) for entry in entries if entry.startswith(b"S ")}

    async def heads(self) -> list[str]:
        """HEAD, then the commits that are being merged into it. Empty before the first commit."""
        finished = await self.git(
            "rev-parse", "--git-path", "MERGE_HEAD", "--verify", "-q", "HEAD", ok=(0, 1)
        )
        if finished.code:
            return []
        merge_file, _, head = os.fsdecode(finished.output).strip().rpartition("\n")
        # A merge that commits by itself names its other side only to its hooks.
        others = [name.removeprefix("GITHEAD_") for name in os.environ if name.startswith("GITHEAD_")]
        with contextlib.suppress(OSError, ValueError):
            others += (self.top / merge_file).read_text().split()
        return list(dict.fromkeys([head, *(c for c in others if re.fullmatch("[0-9a-f]{40,64}", c))]))

    async def merge_base(self, one: str, others: Sequence[str]) -> str | None:
        """Of a commit and the merge of some others."""
        return (await self.git("merge-base", one, *others, ok=(0, 1))).output.decode().strip() or None

    async def messages(self, base: str, most: int) -> list[str]:
        """Those of the commits since a base, the oldest first, without merges."""
        options = ("-z", "--no-merges", "--no-show-signature", "--format=%B", f"--max-count={most}")
        output = (await self.git("log", *options, f"{base}..HEAD", "--", ok=(0, 128))).output
        return [text.strip() for text in output.decode(errors="replace").split("\0") if text.strip()][::-1]

    async def deleted(self, commit: str, depth: int) -> list[Path]:
        """The files that the latest commits up to one deleted or renamed."""
        listed = await self.git("rev-list", f"--max-count={depth}", commit, "--")
        options = ("--stdin", "-rz", "--no-commit-id", "--no-renames", "--name-only", "--diff-filter=D")
        return self._paths((await self.git("diff-tree", *options, stdin=listed.output)).output)

    async def empty_tree(self) -> str:
        """Stands in for the base of a first commit. Its id depends on the repository's hash."""
        return (await self.git("hash-object", "-t", "tree", "--stdin")).output.decode().strip()

    async def is_shallow(self) -> bool:
        return (await self.git("rev-parse", "--is-shallow-repository")).output.strip() == b"true"

    async def changed(self, commit: str, *options: str) -> dict[Path, Path]:
        """Tracked files that may differ from a commit, deleted ones too, each with its path there."""
        finished = await self.git(
            *("diff-index", "-z", "--name-status", "-M", "--ignore-submodules", *options, commit, "--"),
            ok=(0, 128),
            config=await self._filters_off(),
        )
        if finished.code and not re.search(rb"bad revision|ambiguous argument", finished.errors):
            raise ToolError(f"git diff-index failed: {finished.complaint}")
        words, found = iter(finished.output.split(b"\0")[:-1]), {}
        for status in words:
            old = self.top / os.fsdecode(next(words))
            found[self.top / os.fsdecode(next(words)) if status[:1] in b"RC" else old] = old
        return found

    async def _filters_off(self) -> list[str]:
        """Comparing the work tree would run a repository's `clean` filters."""
        if self._without_filters is None:
            listed = await self.git("config", "-z", "--name-only", "--get-regexp", r"^filter\.", ok=(0, 1))
            drivers = {os.fsdecode(key).rpartition(".")[0] for key in listed.output.split(b"\0") if key}
            if any("=" in driver for driver in drivers):
                raise ToolError("a git filter with `=` in its name cannot be switched off")
            blanks = ("clean=", "process=", "required=false")
            self._without_filters = [f"{driver}.{blank}" for driver in drivers for blank in blanks]
        return self._without_filters
