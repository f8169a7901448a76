"""Asks git, in ways that run nothing that a repository configures."""

import contextlib
import hashlib
import os
import re
import threading
from collections.abc import Sequence
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import Any, NamedTuple

from reflect_lsp.processes import Finished, ToolError, run
from reflect_lsp.settings.files import stamp
from reflect_lsp.settings.places import find_repository

_HARMLESS = ("core.fsmonitor=false", "protocol.allow=never")
_ENVIRONMENT = {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1", "LC_ALL": "C"}
_READER_SECONDS = 2
"""A reader ends after this long, so that an idle editor keeps none of git's files open."""
_LONGEST_READ = 60
_GAVE_UP = 128
_POINTER = re.compile(
    rb"version https://git-lfs\.github\.com/spec/v1\r?\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\r?\nsize (\d+)\s*"
)

LINK, SUBMODULE = "120000", "160000"


class Entry(NamedTuple):
    """An entry is a file in a commit or in the index."""

    repository: "Repository"
    name: str
    """The path is absolute, and a string: making a `Path` of each would take longer than git does."""
    mode: str = ""
    id: str = ""
    """A file has no id when it counts as a tree's own, although only the work tree has it."""
    unmerged: bool = False
    content: bytes | None = None
    """A blob that git lacks brings its content."""


def _invocation(arguments: Sequence[str], config: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    settings = [part for setting in (*_HARMLESS, *config) for part in ("-c", setting)]
    # In a hook, git names the repository by variables that are relative to the hook's folder.
    env = {k: v for k, v in os.environ.items() if k not in ("GIT_DIR", "GIT_WORK_TREE")} | _ENVIRONMENT
    return ["git", *settings, *arguments], env


def is_pointer(raw: bytes | None) -> bool:
    """Returns True for what a commit holds in place of a file of Git LFS."""
    return raw is not None and _POINTER.fullmatch(raw) is not None


class Repository:
    def __init__(self, top: Path) -> None:
        self.top, self._prefix = top, os.path.join(top, "")
        self._filters: dict[object, set[str]] = {}
        self._reader: Popen[bytes] | None = None
        self._reading = threading.RLock()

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

    async def text(self, *arguments: str) -> str:
        """Returns git's output, which is empty when the answer is no."""
        return os.fsdecode((await self.git(*arguments, ok=(0, 1))).output).strip()

    async def _records(self, *arguments: str, **options: Any) -> list[str]:
        """Splits the output of a command that is given `-z`."""
        return os.fsdecode((await self.git(*arguments, **options)).output).split("\0")[:-1]

    async def files(self, folder: Path) -> list[str]:
        """Lists the tracked files, and the untracked ones that are not ignored."""
        options = ("-z", "--cached", "--others", "--exclude-standard")
        names = await self._records("ls-files", *options, "--", f":(literal){self.name(folder)}")
        return [self._prefix + name.rstrip("/").replace("/", os.sep) for name in names]

    async def ignored(self, paths: Sequence[Path]) -> set[Path]:
        asked = b"".join(b"./" + os.fsencode(self.name(path)) + b"\0" for path in paths)
        names = await self._records("check-ignore", "-z", "--stdin", stdin=asked, ok=(0, 1))
        return {self.top / name for name in names}

    def blob(self, name: str) -> bytes | None:
        """Reads a blob as it is stored, so no filter runs. Returns None for a name that is no blob here.

        One process answers many such calls, each in about the time that reading a file takes. Raises ToolError.
        """
        with self._reading:
            # A reader is used again only after a whole answer, or the next would get the rest of this one.
            reader, self._reader = self._reader or self._start_reader(), None
            assert reader.stdin and reader.stdout
            with contextlib.suppress(OSError):
                os.write(reader.stdin.fileno(), os.fsencode(name).replace(b"\n", b"?") + b"\n")
            heading = re.fullmatch(rb"[0-9a-f]+ (\w+) (\d+)\n", line := reader.stdout.readline())
            content = reader.stdout.read(int(heading[2]) + 1) if heading else b""
            self._reader = reader
            if line and not (heading and len(content) <= int(heading[2])):
                return content[:-1] if heading and heading[1] == b"blob" else None
            code = reader.wait()
            self.close()
        # git gives up when it may not fetch what a partial clone lacks.
        if code != _GAVE_UP:
            raise ToolError("git cat-file hung or was killed before it answered")
        return None

    def _start_reader(self) -> Popen[bytes]:
        command, env = _invocation(("cat-file", "--batch"), ())
        try:
            # A terminal sends Ctrl-C to our whole group, and a read would fail before the work is cancelled.
            reader = Popen(
                command, cwd=self.top, env=env, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, process_group=0
            )
        except OSError as error:
            raise ToolError(f"git could not be started: {error.strerror}") from None
        timer = threading.Timer(_READER_SECONDS, self._retire, [reader])
        timer.daemon = True
        timer.start()
        return reader

    def _retire(self, reader: Popen[bytes]) -> None:
        """Waits for an answer that is being read, unless git hangs."""
        if self._reading.acquire(timeout=_LONGEST_READ):
            self.close()
            self._reading.release()
        reader.kill()

    def close(self) -> None:
        """Ends the process that reads blobs. The next call of `blob` starts another."""
        with self._reading:
            reader, self._reader = self._reader, None
            if reader:
                reader.kill()
                reader.communicate()

    def without_pointer(self, raw: bytes, path: Path) -> bytes:
        """Replaces a pointer of Git LFS by its content, where the work tree or the store of LFS has that."""
        if not (pointer := _POINTER.fullmatch(raw)):
            return raw
        name, shared = pointer[1].decode(), self.top / ".git"
        # In a linked work tree, `.git` is a file that leads to the folder which all of them share.
        with contextlib.suppress(OSError, ValueError):
            shared = self.top / shared.read_text().removeprefix("gitdir:").strip()
            shared /= (shared / "commondir").read_text().strip()
        for place in (path, shared / "lfs" / "objects" / name[:2] / name[2:4] / name):
            with contextlib.suppress(OSError):
                has_its_size = place.is_file() and place.stat().st_size == int(pointer[2])
                if has_its_size and hashlib.sha256(content := place.read_bytes()).hexdigest() == name:
                    return content
        return raw

    async def entries(self, commit: str) -> list[Entry]:
        """Lists every file, link and submodule. The commit "" is the index."""
        arguments = ("ls-tree", "-rz", "--full-tree", commit) if commit else ("ls-files", "-z", "--stage")
        found = []
        for line in await self._records(*arguments):
            fields, _, name = line.partition("\t")
            mode, second, third = fields.split()
            blob, is_unmerged = (third, False) if commit else (second, third != "0")
            found.append(Entry(self, self._prefix + name.replace("/", os.sep), mode, blob, is_unmerged))
        return found

    async def untracked(self, ignored: bool = False) -> list[Path]:
        """Lists the files that git would add; or the ignored ones, with a wholly ignored folder as one path."""
        options = ("--ignored", "--directory") if ignored else ()
        names = await self._records("ls-files", "-z", "--others", "--exclude-standard", *options)
        return [self.top / name for name in names]

    async def commit(self, ref: str) -> str | None:
        """Returns the id of the commit that a ref names."""
        return await self.text("rev-parse", "--verify", "-q", "--end-of-options", f"{ref}^{{commit}}") or None

    async def upstream_of(self, branch: str) -> str | None:
        """Returns the remote branch that a local one follows, or else its namesake at `origin`."""
        ref = f"refs/heads/{branch}"
        listed = await self.text("for-each-ref", "--format=%(refname) %(upstream:short)", ref)
        name, _, upstream = listed.partition("\n")[0].partition(" ")
        return upstream or f"origin/{branch}" if name == ref else None

    async def outside_checkout(self, paths: Sequence[Path]) -> list[Path]:
        """Lists those of some files that a sparse checkout leaves out."""
        entries = await self._records("ls-files", "-zt") if paths else []
        return sorted({self.top / entry[2:] for entry in entries if entry[0] == "S"}.intersection(paths))

    async def heads(self) -> list[str]:
        """Returns HEAD, then the commits that are being merged into it. Empty before the first commit."""
        answer = await self.text("rev-parse", "--git-path", "MERGE_HEAD", "--verify", "-q", "HEAD")
        merge_file, _, head = answer.rpartition("\n")
        if not merge_file:
            return []
        # A merge that commits by itself names its other side only to its hooks.
        others = [name.removeprefix("GITHEAD_") for name in os.environ if name.startswith("GITHEAD_")]
        with contextlib.suppress(OSError, ValueError):
            others += (self.top / merge_file).read_text().split()
        return list(dict.fromkeys([head, *(c for c in others if re.fullmatch("[0-9a-f]{40,64}", c))]))

    async def merge_base(self, one: str, others: Sequence[str]) -> str | None:
        """Finds the base of a commit and the merge of some others."""
        return await self.text("merge-base", one, *others) or None

    async def messages(self, base: str, most: int) -> list[str]:
        """Returns the messages of the commits since a base, the oldest first, without merges."""
        options = ("-z", "--no-merges", "--no-show-signature", "--format=%B", f"--max-count={most}")
        output = (await self.git("log", *options, f"{base}..HEAD", "--", ok=(0, 128))).output
        return [text.strip() for text in output.decode(errors="replace").split("\0") if text.strip()][::-1]

    async def deleted(self, commit: str, depth: int) -> list[Path]:
        """Lists the files that the latest commits up to one deleted or renamed."""
        listed = await self.git("rev-list", f"--max-count={depth}", commit, "--")
        options = ("--stdin", "-rz", "--no-commit-id", "--no-renames", "--name-only", "--diff-filter=D")
        return [self.top / name for name in await self._records("diff-tree", *options, stdin=listed.output)]

    async def is_shallow(self) -> bool:
        return await self.text("rev-parse", "--is-shallow-repository") == "true"

    async def changed(self, commit: str, staged: bool = False) -> dict[Path, Path]:
        """Lists the tracked files that may differ from a commit, deleted ones too, each with its path there."""
        options = ("-z", "--name-status", "-M", "--ignore-submodules", *(["--cached"] if staged else []))
        config = await self._filters_off()
        words, found = iter(await self._records("diff-index", *options, commit, "--", config=config)), {}
        for status in words:
            old = self.top / next(words)
            found[self.top / next(words) if status[0] in "RC" else old] = old
        return found

    async def _filters_off(self) -> list[str]:
        """Comparing the work tree would run a repository's `clean` filters, which an edit of its config may add."""
        if (edited := stamp(self.top / ".git" / "config")) is None or edited not in self._filters:
            keys = await self._records("config", "-z", "--name-only", "--get-regexp", r"^filter\.", ok=(0, 1))
            self._filters = {edited: {key.rpartition(".")[0] for key in keys}}
        if any("=" in driver for driver in self._filters[edited]):
            raise ToolError("a git filter with `=` in its name cannot be switched off")
        blanks = ("clean=", "process=", "required=false")
        return [f"{driver}.{blank}" for driver in self._filters[edited] for blank in blanks]
