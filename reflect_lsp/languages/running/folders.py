"""The folders of ours in which a project is built and run."""

import contextlib
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from reflect_lsp.sandbox.keeper import remove_folder
from reflect_lsp.settings.places import cache_folder, find_repository
from reflect_lsp.store.cache import digest

_PREFIX = "reflect-run-"
_BUILDS = "builds"
_KEPT_SECONDS = 14 * 24 * 3600


def remove_builds() -> None:
    remove_folder(str(cache_folder() / _BUILDS))


def builds_of(root: Path) -> Path | None:
    """Each project has its own. None where nothing can be kept: a checkout could bring a cache of its own making."""
    builds = Path(os.path.realpath(cache_folder() / _BUILDS))
    if builds.is_relative_to(find_repository(root) or root):
        return None
    own = builds / digest(str(root))
    try:
        (own / "cache").mkdir(parents=True, exist_ok=True)
        os.utime(own)
        for other in builds.iterdir():
            if other.stat().st_mtime < time.time() - _KEPT_SECONDS:
                remove_folder(str(other))
    except OSError:
        return None
    return own


@contextlib.contextmanager
def empty_folder(builds: Path | None) -> Iterator[Path]:
    """Among the builds it has the same path each time, which a compiler's cache needs. Raises OSError."""
    with contextlib.ExitStack() as stack:
        folder = None
        if builds:
            with contextlib.suppress(OSError):
                _lock(stack, builds)
                remove_folder(str(builds / "run"))
                (builds / "run").mkdir(mode=0o700)
                folder = builds / "run"
        if folder is None:
            _remove_abandoned()
            folder = Path(os.path.realpath(tempfile.mkdtemp(prefix=_PREFIX)))
            _lock(stack, folder)
        stack.callback(remove_folder, str(folder))
        yield folder


def _lock(stack: contextlib.ExitStack, folder: Path) -> None:
    """Until the stack or our process ends. Raises OSError if another has it."""
    import fcntl

    stack.callback(os.close, opened := os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW))
    fcntl.flock(opened, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _remove_abandoned() -> None:
    """A review that is killed leaves its copy behind. A new one may not have its lock yet."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            status = folder.lstat()
            if status.st_uid == os.getuid() and status.st_mtime < time.time() - 60:
                _lock(stack, folder)
                remove_folder(str(folder))
