"""Makes a throw-away repository of two commits, which tells the reviewer nothing of what came later."""

import contextlib
import importlib.metadata
import os
import re
import shutil
from collections.abc import AsyncIterator
from pathlib import Path

from reflect_lsp.evaluation.cases import Commit
from reflect_lsp.findings import UsageError
from reflect_lsp.languages.python.environment import environment_or_ours, package_folders
from reflect_lsp.languages.python.runner.launch import find_interpreter
from reflect_lsp.repo.git import LINK, Repository
from reflect_lsp.settings.places import cache_folder
from reflect_lsp.store.cache import digest
from reflect_lsp.store.writing import exclusively

BASE = "HEAD~1"
_LONG_AGO = 946684800
_NOBODY = f"Nobody <nobody@example.invalid> {_LONG_AGO} +0000"
_AS_STORED = "* -text -filter -ident -working-tree-encoding\n"
_NO_HOOKS = (f"core.hooksPath={os.devnull}",)


def clone_of(commit: Commit, clones: Path) -> Repository:
    """Raises UsageError."""
    for name in (commit.clone_name, f"{commit.clone_name}.git"):
        if (clones / name).is_dir():
            return Repository(clones / name)
    raise UsageError(f"{commit.id} needs a clone of {commit.repo} at {clones / commit.clone_name}")


@contextlib.asynccontextmanager
async def checked_out(commit: Commit, clone: Repository) -> AsyncIterator[Path]:
    """Yields the same path each time, so that cached runs are found. Raises UsageError, ToolError and OSError."""
    ids = []
    for name in (commit.base, commit.head):
        if (found := await clone.commit(name)) is None:
            raise UsageError(f"{clone.top} lacks the commit {name}; it may need `git fetch --unshallow`")
        ids.append(found)
    folder = (cache_folder() / "eval" / digest(*ids)).resolve()
    with exclusively(folder, seconds=0) as is_ours:
        if not is_ours:
            raise UsageError("another `eval` is reviewing this commit; run this one again later")
        shutil.rmtree(folder, ignore_errors=True)
        try:
            await _copy(clone, ids[0], ids[1], Repository(folder / "project"))
            if not (folder / "project" / commit.source_root).is_dir():
                raise UsageError(f"`source_root` names {commit.source_root}, which the head lacks")
            if commit.path and not (folder / "project" / commit.path).is_file():
                raise UsageError(f"`path` names {commit.path}, which the head lacks")
            yield folder / "project"
        finally:
            shutil.rmtree(folder, ignore_errors=True)


async def _copy(clone: Repository, base: str, head: str, copy: Repository) -> None:
    """Only the two trees are copied, so no later object can be reached."""
    trees = (await clone.git("rev-parse", f"{base}^{{tree}}", f"{head}^{{tree}}")).output
    options = ("--revs", "--stdout", "--quiet", "--window=0", "--missing=allow-any")
    pack = (await clone.git("pack-objects", *options, stdin=trees)).output
    message = (
        await clone.git("log", "-1", "--no-show-signature", "--encoding=UTF-8", "--format=%B", head)
    ).output
    (copy.top / ".git" / "info").mkdir(parents=True)
    await copy.git("init", "--template=", f"--object-format={'sha256' if len(head) == 64 else 'sha1'}")
    (copy.top / ".git" / "info" / "attributes").write_text(_AS_STORED)
    await copy.git("index-pack", "--stdin", stdin=pack)
    versions, stream = trees.decode().split(), b""
    deletions = "".join(f"D {_quoted(name)}\n" for name in await _missing_files(copy, versions))
    for tree, text in zip(versions, (b"The base\n", message), strict=True):
        stream += f"commit HEAD\ncommitter {_NOBODY}\ndata {len(text)}\n".encode() + text
        stream += f'\nM 040000 {tree} ""\n{deletions}'.encode()
    await copy.git("fast-import", stdin=stream, config=_NO_HOOKS)
    await copy.git("reset", "--hard", "--no-recurse-submodules", config=_NO_HOOKS)
    # A cached run knows a data file by its time.
    for entry in await copy.entries("HEAD"):
        if entry.mode != LINK:
            os.utime(entry.name, (_LONG_AGO, _LONG_AGO))
    await copy.git("update-index", "-q", "--refresh", config=_NO_HOOKS)


async def _missing_files(copy: Repository, trees: list[str]) -> list[str]:
    """A clone made with `--filter=blob:limit` lacks its large files. Raises UsageError when one is changed."""
    listed = await copy.git("rev-list", "--objects", "--missing=print", *trees)
    missing = set(re.findall(r"(?m)^\?(\w+)$", listed.output.decode(errors="replace")))
    base, head = [{entry for entry in await copy.entries(tree) if entry.id in missing} for tree in trees]
    if changed := sorted(copy.name(Path(entry.name)) for entry in base ^ head):
        raise UsageError(f"the clone lacks {changed[0]}, which the commit changes; clone without `--filter`")
    return [copy.name(Path(entry.name)) for entry in head]


def _quoted(name: str) -> str:
    return '"' + "".join(f"\\{byte:03o}" for byte in os.fsencode(name)) + '"'


def environment_for(commit: Commit, checkout: Path, python: str) -> str:
    """Returns an interpreter that imports from `source_root` first. Raises RunError and OSError."""
    if commit.source_root in (".", "src"):
        # The runner and ty look there first in any project.
        return python
    program = find_interpreter(checkout, python).program
    environment = environment_or_ours(checkout, python)
    site = min(package_folders(environment), default=None)
    if site is None:
        raise UsageError(f"{environment} has no site-packages, so `source_root` cannot be put before them")
    # A virtual environment in which the checkout is installed as editable, ahead of the real one's packages.
    stand_in = checkout.parent / "environment"
    index = stand_in / site.relative_to(environment) / "paths.pth"
    index.parent.mkdir(parents=True)
    lines = [str(checkout / commit.source_root), str(site), f"import site; site.addsitedir({str(site)!r})"]
    index.write_text("\n".join(lines) + "\n")
    shutil.copystat(site, index.parent)
    (stand_in / "pyvenv.cfg").write_text(f"home = {program.resolve().parent}\n")
    (stand_in / "bin").mkdir()
    (stand_in / "bin" / "python").symlink_to(program)
    return str(stand_in)


def missing_packages(commit: Commit, python: str) -> list[str]:
    sites = [str(site) for site in package_folders(environment_or_ours(Path.cwd(), python))]
    names = [re.split(r"[^\w.-]", requirement)[0] for requirement in commit.requires]
    return [name for name in names if not any(importlib.metadata.distributions(name=name, path=sites))]
