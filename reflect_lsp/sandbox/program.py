"""Describes what to run and what it may see, and copies that for a back end that has no throw-away layer."""

import os
import shutil
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from reflect_lsp.settings.places import config_file

SYSTEM_PATH = ("/opt/homebrew/bin:" if sys.platform == "darwin" else "") + "/usr/local/bin:/usr/bin:/bin"
_UNSEARCHED = frozenset({"__pycache__", "site-packages", "node_modules"})
LARGEST_FILE = 32 * 2**20
MOST_BYTES = 2**30
MOST_FILES = 100_000


class SandboxError(Exception):
    """Nothing was started. The message says why, and what to do about it."""


@dataclass(frozen=True)
class Program:
    command: tuple[str, ...]
    folder: Path
    """It starts here."""
    environment: Mapping[str, str]
    """These are all of its variables, but for HOME and TMPDIR, which name an empty folder of its own."""
    installations: tuple[Path, ...] = ()
    """It may read these tools and packages, besides the system's."""
    sources: tuple[Path, ...] = ()
    """These hold the code. What it writes here is thrown away."""
    hidden: tuple[Path, ...] = ()
    """It must not see these files and folders among the sources and the installations."""
    shown: tuple[Path, ...] = ()
    """It may read these secret files all the same."""
    ports: tuple[int, ...] = ()
    """It may connect to these TCP ports of the user's `localhost`."""
    sockets: tuple[Path, ...] = ()
    writable: tuple[Path, ...] = ()
    """What it writes in these folders of ours stays."""
    is_altered: bool = False
    """It edits its sources for us, so even with no sandbox it must have copies."""

    @cached_property
    def unseen(self) -> list[Path]:
        """Lists what is hidden, and the secrets among the sources. Working it out walks them."""
        return outermost([*secrets_among(self.sources, self.shown), *filter(os.path.lexists, self.hidden)])

    @cached_property
    def hidden_in_installations(self) -> list[Path]:
        config = Path(os.path.realpath(config_file()))
        # A folder may be shown under the name of a link to it.
        reals = {folder: Path(os.path.realpath(folder)) for folder in self.installations}
        ours = (folder / config.relative_to(real) for folder, real in reals.items() if real in config.parents)
        inside = (path for path in (*self.hidden, *ours) if _lies_in(path, self.installations))
        found = (path for path in inside if not _lies_in(path, self.sources))
        return outermost(path for path in found if os.path.exists(path) and not path.is_symlink())

    @property
    def readable(self) -> list[Path]:
        """Lists the installations for a back end that can only allow. One that hides something goes entry by entry."""
        hidden = self.hidden_in_installations
        above = (folder for path in hidden for folder in path.parents)
        split = {folder for folder in above if any(map(folder.is_relative_to, self.installations))}
        entries = (entry for folder in split for entry in folder.iterdir() if not entry.is_symlink())
        return [path for path in (*self.installations, *entries) if path not in split and path not in hidden]


def secrets_among(sources: Iterable[Path], shown: Iterable[Path]) -> list[Path]:
    """Returns `.git`, `.env*`, our own config file, and sockets, pipes and devices, which lead to other programs."""
    tops = outermost(sources)
    found, folders = [str(config_file())], list(map(str, tops))
    while folders:
        try:
            entries = list(os.scandir(folders.pop()))
        except OSError:
            continue
        for entry in entries:
            if _is_secret(entry):
                found.append(entry.path)
            elif entry.is_dir(follow_symlinks=False) and entry.name not in _UNSEARCHED:
                folders.append(entry.path)
    secrets = set(map(os.path.realpath, found)).difference(map(os.path.realpath, shown))
    return [path for path in map(Path, secrets) if _lies_in(path, tops) and os.path.exists(path)]


def _lies_in(path: Path, folders: Iterable[Path]) -> bool:
    return any(folder in path.parents for folder in folders)


def outermost(paths: Iterable[Path]) -> list[Path]:
    kept: list[Path] = []
    # In this order, what lies in a folder comes right after it.
    for path in sorted(set(paths)):
        if not kept or not path.is_relative_to(kept[-1]):
            kept.append(path)
    return kept


def _is_secret(entry: os.DirEntry[str]) -> bool:
    if entry.name == ".git" or entry.name.startswith(".env"):
        return not os.path.isfile(os.path.join(entry.path, "pyvenv.cfg"))
    return not (entry.is_symlink() or entry.is_file() or entry.is_dir())


def check_size(source: Path, files: int, size: int) -> None:
    if size > MOST_BYTES or files > MOST_FILES:
        raise SandboxError(f"{source} has over {MOST_FILES:,} files or 1 GB, too much to copy for each run")


def mirrored(program: Program, mirror: str) -> Program:
    """Returns the program, to be run from copies that lie below `mirror` as its sources do below `/`."""
    sources = outermost(program.sources)
    installed = [each for each in program.installations if not any(s.is_relative_to(each) for s in sources)]

    def moved(text: str) -> str:
        lies_in = Path(text).is_relative_to
        return f"{mirror}{text}" if any(map(lies_in, sources)) and not any(map(lies_in, installed)) else text

    in_place = []
    for source in sources:
        for path in copy_source(program, source, Path(f"{mirror}{source}")) if source.is_dir() else [source]:
            link = Path(f"{mirror}{path}")
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path)
            in_place.append(path)
    lists = {name: value.split(os.pathsep) for name, value in program.environment.items()}
    return replace(
        program,
        command=tuple(map(moved, program.command)),
        folder=Path(moved(str(program.folder))),
        environment={name: os.pathsep.join(map(moved, parts)) for name, parts in lists.items()},
        installations=(*program.installations, *in_place),
    )


def copy_source(program: Program, source: Path, copy: Path) -> list[Path]:
    """Copies what may be seen. Returns what is to be read in place: installed packages and very large files."""
    folders, files, in_place, size = [source], list[Path](), [], 0
    unseen = set(program.unseen)
    for folder in folders:
        entries = (path for path in folder.iterdir() if path not in unseen)
        for path in (path for path in entries if path.is_symlink() or os.access(path, os.R_OK)):
            if _stays(program, path):
                in_place.append(path)
                continue
            if path.is_dir() and not path.is_symlink():
                folders.append(path)  # reflect: ignore[mutated-while-iterating]
            else:
                files.append(path)
            size += path.lstat().st_size
            check_size(source, len(files) + len(folders) - 1, size)
    for folder in folders:
        (copy / folder.relative_to(source)).mkdir(parents=True)
    for path in files:
        shutil.copy2(path, copy / path.relative_to(source), follow_symlinks=False)
    return in_place


def is_environment(folder: Path) -> bool:
    """A cache that marks itself as one counts too."""
    return any(os.path.exists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"))


def _stays(program: Program, path: Path) -> bool:
    if path.is_symlink():
        return False
    if not path.is_dir():
        return path.stat().st_size > LARGEST_FILE
    is_installed = path in program.installations or path.name == "node_modules" or is_environment(path)
    return is_installed and not any(unseen.is_relative_to(path) for unseen in program.unseen)
