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
    import fcntl

    with contextlib.ExitStack() as stack:
        folder = None
        if builds:
            with contextlib.suppress(OSError):
                fcntl.flock(stack.enter_context((builds / "lock").open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
                remove_folder(str(builds / "run"))
                (builds / "run").mkdir(mode=0o700)
                folder = builds / "run"
        folder = folder or Path(os.path.realpath(tempfile.mkdtemp(prefix="reflect-run-")))
        stack.callback(remove_folder, str(folder))
        yield folder
