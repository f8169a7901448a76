"""Makes the folders in which a project is built and run, and the copy of a revision that each run gets.

Test tools read files from disk and write beside them, so unsaved text has to be there, and nothing of the user's may.
"""

import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from reflect_lsp.repo import Checkout
from reflect_lsp.sandbox.keeper import remove_folder
from reflect_lsp.sandbox.program import LARGEST_FILE, check_size, is_environment, secrets_among
from reflect_lsp.settings.places import cache_folder, find_repository
from reflect_lsp.store.cache import digest

_PACKAGES = "node_modules"
_VENDOR = "vendor"
"""Its loaders find the project from where they really lie, so it is never read in place."""
_MOST_IGNORED_FILES = 5000
_MOST_IGNORED_BYTES = 100 * 2**20
_CACHES = frozenset(
    {".cache", ".next", ".turbo", ".vite", ".vite-temp", ".vitest", ".terraform", "__pycache__"}
)
_PREFIX = "reflect-run-"
_BUILDS = "builds"
_KEPT_SECONDS = 14 * 24 * 3600


def remove_builds() -> None:
    remove_folder(str(cache_folder() / _BUILDS))


def builds_of(root: Path) -> Path | None:
    """Returns a project's own build folder. None lies in a checkout, which could bring a cache of its own making."""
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
    """Locks a folder until the stack or our process ends. Raises OSError if another process has it."""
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


@dataclass
class Copy:
    """Paths are the work tree's, but for `folder` and what is called a place."""

    checkout: Checkout
    root: Path
    folder: Path
    listed: Collection[Path]
    """git does not ignore these files."""
    shown: tuple[Path, ...] = ()
    """The user has granted these secret files."""
    visible: Collection[Path] | None = None
    """Where it is set, only these files are copied, and these folders whole."""
    readable: set[Path] = field(default_factory=set)
    """The copy only links to these."""
    hidden: list[Path] = field(default_factory=list)
    """These caches within them hold the project's code in another form."""
    _size: int = 0
    _files: int = 0

    def write(self, laid: Mapping[str, bytes | None]) -> None:
        """Raises OSError and SandboxError."""
        checkout, place = self.checkout, self.checkout.place(self.root)
        borrowed = [folder for folder in checkout.borrowed if folder.name != _PACKAGES]
        secrets = set(secrets_among([place, *borrowed], [*self.shown, *map(checkout.place, self.shown)]))
        holding = {parent for path in self.visible or () for parent in path.parents}
        own = {parent for path in self.listed for parent in path.parents}
        pending = [(place, self.root, self.visible is None)]
        while pending:
            place, folder, is_whole = pending.pop()
            self._copy_of(folder).mkdir(parents=True, exist_ok=True)
            self._link_packages(folder / _PACKAGES)
            for entry in sorted(place.iterdir()) if os.access(place, os.R_OK) else ():
                path = folder / entry.name
                is_all = is_whole or path in (self.visible or ())
                if entry in secrets or entry.name == _PACKAGES or not (is_all or path in holding):
                    continue
                entry = path if path in checkout.borrowed else entry
                if entry.is_symlink() or not entry.is_dir():
                    self._copy_file(entry, path)
                elif path not in own and (entry.name in _CACHES or is_environment(entry)):
                    if (entry / "pyvenv.cfg").is_file():
                        self._link(entry, path)
                elif path in own or folder not in own or entry.name == _VENDOR or not _is_large(entry):
                    pending.append((entry, path, is_all))
                elif is_all and not any(secret.is_relative_to(entry) for secret in secrets):
                    self._link(entry, path)
        for name, data in laid.items():
            if not any(map(checkout.place(self.root / name).is_relative_to, secrets)):
                self._lay(self.folder / name, data)

    def _copy_of(self, path: Path) -> Path:
        return self.folder / path.relative_to(self.root)

    def _copy_file(self, place: Path, path: Path) -> None:
        copy = self._copy_of(path)
        if place.is_symlink():
            target = Path(os.readlink(place))
            copy.symlink_to(self._copy_of(target) if target.is_relative_to(self.root) else target)
        elif not os.access(place, os.R_OK):
            return
        elif (size := place.stat().st_size) > LARGEST_FILE:
            self._link(place, path)
        else:
            self._size, self._files = self._size + size, self._files + 1
            check_size(self.root, self._files, self._size)
            shutil.copy(place, copy)

    def _link(self, place: Path, path: Path) -> None:
        self._copy_of(path).symlink_to(place)
        self.readable.add(place)

    def _link_packages(self, packages: Path) -> None:
        """Links one by one, since a member of a workspace has to lead to the copy, and tools write caches here."""
        real = Path(os.path.realpath(packages)) if os.path.isdir(packages) else None
        if real is None or not self._may_read(real):
            return
        self.hidden += (real / name for name in _CACHES if (real / name).is_dir())
        for entry in real.iterdir():
            is_scope = entry.name.startswith("@") and entry.is_dir()
            for package in entry.iterdir() if is_scope else () if entry.name in _CACHES else [entry]:
                target = Path(os.path.realpath(package))
                link = self._copy_of(packages) / package.relative_to(real)
                link.parent.mkdir(parents=True, exist_ok=True)
                is_member = (
                    target.is_relative_to(self.root) and _PACKAGES not in target.relative_to(self.root).parts
                )
                link.symlink_to(self._copy_of(target) if is_member else target)
                if not is_member and not target.is_relative_to(real):
                    self._may_read(target)

    def _may_read(self, target: Path) -> bool:
        """A repository can commit a link to anywhere, so only installed packages are let in."""
        if _PACKAGES in target.parts:
            self.readable.add(Path(*target.parts[: target.parts.index(_PACKAGES) + 1]))
        return _PACKAGES in target.parts

    def _lay(self, copy: Path, data: bytes | None) -> None:
        copy = Path(os.path.realpath(copy.parent), copy.name)
        target = Path(os.path.realpath(copy))
        if not copy.is_relative_to(self.folder):
            return
        if data is None or not target.is_relative_to(self.folder):
            copy.unlink(missing_ok=True)
            target = copy
        if data is not None and not (target.is_file() and target.read_bytes() == data):
            target.parent.mkdir(parents=True, exist_ok=True)
            if target.exists():
                target.chmod(target.stat().st_mode | 0o200)
            target.write_bytes(data)


def _is_large(folder: Path) -> bool:
    """A large folder that git ignores, such as a data set or another language's builds, is read in place."""
    files = size = 0
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name != _PACKAGES]
        files += len(names)
        size += sum(os.lstat(os.path.join(parent, name)).st_size for name in names)
        if files > _MOST_IGNORED_FILES or size > _MOST_IGNORED_BYTES:
            return True
    return False
