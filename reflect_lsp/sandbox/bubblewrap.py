"""The bubblewrap sandbox: no network, no secrets, no writes outside scratch.

Only what is listed is visible. Binding all of `/` read-only would leave files and Unix sockets reachable.
"""

import os
import shutil
import stat
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from reflect_lsp.settings.places import config_file

SCRATCH = "/run/scratch"
_SCRATCH_BYTES = 512 * 2**20
_INSTALL = "`sudo apt install bubblewrap` (or `conda install -c conda-forge bubblewrap`)"
_ISOLATION = ("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL", "--clearenv")
_SYSTEM = ("/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc/alternatives", "/etc/ld.so.cache")
_UNSEARCHED = frozenset({"__pycache__", "site-packages"})


def probe() -> str | None:
    """None when a program really starts in the sandbox; else one line on what is lacking."""
    if sys.platform != "linux":
        return "the sandbox needs Linux and bubblewrap, and this system has no equivalent"
    if shutil.which("bwrap") is None:
        return f"bubblewrap is not installed; install it with {_INSTALL}"
    try:
        done = subprocess.run(
            [*command([], [], Path("/"), {"PATH": "/usr/bin:/bin"}), "true"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=20,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"bubblewrap does not start ({error}); reinstall it with {_INSTALL}"
    if done.returncode == 0:
        return None
    reason = (done.stderr.strip().splitlines() or [f"exit code {done.returncode}"])[-1]
    if "Unknown option" in reason:
        return f"bubblewrap is older than 0.7 ({reason}); install a newer one with {_INSTALL}"
    return (
        f"bubblewrap cannot make a sandbox here ({reason}); "
        f"it needs unprivileged user namespaces, which the system's own package sets up: {_INSTALL}"
    )


def command(
    installations: Sequence[Path],
    sources: Sequence[Path],
    folder: Path,
    environment: dict[str, str],
    hidden: Sequence[Path] = (),
) -> list[str]:
    """What goes before a program to run it in `folder`. Secrets among `sources` are hidden too."""
    words = [shutil.which("bwrap") or "bwrap", *_ISOLATION, "--ro-bind", "/usr", "/usr"]
    for name in _SYSTEM:
        words += (
            ["--symlink", os.readlink(name), name] if os.path.islink(name) else ["--ro-bind-try", name, name]
        )
    words += ["--proc", "/proc", "--dev", "/dev"]
    for name in (SCRATCH, "/tmp", "/dev/shm"):
        words += ["--size", str(_SCRATCH_BYTES), "--tmpfs", name]
    for path in _outermost([*installations, *sources]):
        if path.is_symlink() and not path.is_dir():
            words += ["--symlink", os.path.realpath(path), str(path)]
        else:
            words += ["--ro-bind", str(path), str(path)]
    secrets = [secret for source in _outermost(sources) for secret in _secrets(source)]
    for path in _outermost([*secrets, *hidden]):
        if path.is_dir():
            words += ["--tmpfs", str(path), "--remount-ro", str(path)]
        else:
            words += ["--ro-bind", os.devnull, str(path)]
    for name, value in environment.items():
        words += ["--setenv", name, value]
    return [*words, "--remount-ro", "/dev", "--remount-ro", "/", "--chdir", str(folder), "--"]


def holds_home(folder: Path) -> bool:
    """Showing such a folder would show the user's keys."""
    return Path(os.path.realpath(os.path.expanduser("~"))).is_relative_to(folder)


def _outermost(paths: Iterable[Path]) -> list[Path]:
    kept: list[Path] = []
    for path in sorted(set(paths)):
        if not any(path.is_relative_to(outer) for outer in kept):
            kept.append(path)
    return kept


def _secrets(source: Path) -> Iterator[Path]:
    """`.git`, `.env*`, our own config file, and sockets and pipes, which a read-only bind leaves open."""
    config = Path(os.path.realpath(config_file()))
    if config.is_relative_to(source) and config.is_file():
        yield config
    folders = [str(source)]
    while folders:
        try:
            entries = list(os.scandir(folders.pop()))
        except OSError:
            continue
        for entry in entries:
            if _is_secret(entry):
                real = Path(os.path.realpath(entry.path))
                if real != source and real.is_relative_to(source) and real.exists():
                    yield real
            elif entry.is_dir(follow_symlinks=False) and entry.name not in _UNSEARCHED:
                folders.append(entry.path)


def _is_secret(entry: os.DirEntry[str]) -> bool:
    if entry.name == ".git" or entry.name.startswith(".env"):
        return not os.path.isfile(os.path.join(entry.path, "pyvenv.cfg"))
    if entry.is_symlink() or entry.is_file() or entry.is_dir():
        return False
    try:
        return stat.S_IFMT(entry.stat().st_mode) in (stat.S_IFSOCK, stat.S_IFIFO)
    except OSError:
        return False
