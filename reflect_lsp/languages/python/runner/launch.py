"""Says how workers start for one project: on which interpreter, found without running it, and what they may see."""

import ast
import contextlib
import os
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from reflect_lsp.execution.permissions import Permissions, allowed_above
from reflect_lsp.execution.results import RunError
from reflect_lsp.execution.testbed import Overlay
from reflect_lsp.languages import reachable
from reflect_lsp.languages.python.environment import environment_or_ours, linked_folders, package_folders
from reflect_lsp.languages.python.runner.discovery import IMPORT, WORD
from reflect_lsp.languages.python.runner.suites import PROJECT_MARKS, Suites
from reflect_lsp.repo import Checkout, Revision, WorkTree
from reflect_lsp.repo.work_tree import is_foreign
from reflect_lsp.sandbox import Guarantee, Process, Program, Sandbox
from reflect_lsp.sandbox.program import outermost
from reflect_lsp.settings import Settings
from reflect_lsp.settings.files import text_of_file
from reflect_lsp.settings.places import find_repository, holds_home
from reflect_lsp.store.database import digest

_PROGRAMS = ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe")
_OURS = __name__.partition(".")[0]
_MAPPING = re.compile(r"^MAPPING\b[^=\n]*= *(\{.*\})$", re.MULTILINE)
PATIENCE = 6
"""A test, or collecting them, may take this many times the limit while no single call outlasts it."""
MAY_FORK = sys.platform not in ("darwin", "win32")
"""On macOS, the system's libraries crash in a fork."""
_WORKER = Path(__file__).with_name("worker")
_METADATA = (".egg-info", ".dist-info")
_MODULES = (".py", ".so", ".pyd")


@dataclass(frozen=True)
class Interpreter:
    program: Path
    installations: tuple[Path, ...]
    """These are its environment, and the Python that this was made from."""
    editables: tuple[Path, ...]
    """These are the source folders of packages installed with `pip install -e`."""
    stamp: str
    """It changes when a package is installed or removed."""
    packages: tuple[tuple[str, Path], ...] = ()
    """It lists editable packages by the name that imports them, which need not be their folder's."""
    has_pytest: bool = True


def find_interpreter(root: Path, configured: str | None) -> Interpreter:
    prefix = Path(os.path.abspath(environment_or_ours(root, configured)))
    named = Path(os.path.expanduser(configured)) if configured else None
    programs = [prefix / name for name in _PROGRAMS]
    if named and not (root / named).is_dir():
        programs = [Path(os.path.abspath(root / named)), prefix / "bin" / named.name]
    elif prefix == Path(sys.prefix):
        programs.insert(0, Path(sys.executable))
    program = next((path for path in programs if path.is_file()), None)
    if program is None:
        where = f"the `python` setting ({configured})" if configured else f"the environment at {prefix}"
        raise RunError(f"{where} has no working interpreter")
    sites = package_folders(prefix)
    packages = [package for site in sites for package in _mapped(site)]
    mapped = (place if place.is_dir() else place.with_suffix(".py") for _, place in packages)
    editables = list(filter(_is_source_folder, [*linked_folders(prefix), *mapped]))
    # Our own package is a tool, and is not copied for each worker.
    ours = [path for name, path in packages if name.partition(".")[0] == _OURS and path in editables]
    apart = (path for path in ours if not (path.is_relative_to(root) or root.is_relative_to(path)))
    ours = list(apart) if prefix == Path(sys.prefix) else []
    is_isolated = re.search(r"include-system-site-packages *= *false", text_of_file(prefix / "pyvenv.cfg"))
    # A first import changes the time of a folder of packages, and installing one again changes no name in it.
    installed = [path for site in sites for path in (site, *sorted(site.glob("*.dist-info/RECORD")))]
    return Interpreter(
        program,
        tuple(dict.fromkeys([*_installations(prefix, program), *ours])),
        tuple(path for path in editables if path not in ours),
        digest(str(prefix), os.path.realpath(program), *map(WorkTree(prefix).stamp, installed)),
        tuple(packages),
        any((site / "pytest").is_dir() for site in sites) or not is_isolated,
    )


def workspace_of(root: Path, settings: Settings) -> Path:
    """Returns the top of the projects that share an environment with one, whose tests a change to it can break."""
    above = allowed_above(root, settings)
    python = None
    with contextlib.suppress(RunError):
        python = find_interpreter(root, settings.python) if above and not settings.test_command else None
    if python is None or python.program.parent.parent.is_relative_to(root):
        return root
    is_installed = any(path.is_relative_to(root) for path in python.editables)
    for top in above:
        is_uvs = re.search(r"(?m)^\s*\[tool\.uv\.workspace\]", text_of_file(top / "pyproject.toml"))
        if is_uvs or (is_installed and top == python.program.parent.parent.parent):
            return top
    return root


def _installations(prefix: Path, program: Path) -> Iterator[Path]:
    """A repository can ship its own `.venv`, so a folder that this names must look like a Python."""
    folders, link = [prefix], program
    for _ in range(20):
        folders.append(link.parent.parent)
        if not link.is_symlink():
            break
        if not link.is_relative_to("/usr") and not link.is_relative_to("/bin"):
            yield link
        link = Path(os.path.normpath(link.parent / os.readlink(link)))
    if home := re.search(r"^home *= *(.+)$", text_of_file(prefix / "pyvenv.cfg"), re.MULTILINE):
        folders.append(Path(home[1].strip()).parent)
    for folder in folders:
        real = Path(os.path.realpath(folder))
        is_python = (real / "pyvenv.cfg").is_file() or any(real.glob("lib*/py*/os.py"))
        if is_python and folder.is_absolute() and not holds_home(real):
            yield from (folder, real)


def _mapped(site: Path) -> Iterator[tuple[str, Path]]:
    for finder in site.glob("__editable__*_finder.py"):
        if mapping := _MAPPING.search(text_of_file(finder)):
            with contextlib.suppress(ValueError, SyntaxError, AttributeError, TypeError):
                yield from ((str(name), Path(place)) for name, place in ast.literal_eval(mapping[1]).items())


def _is_source_folder(path: Path) -> bool:
    """A `.pth` file could name any folder, so it has to lie in or near the top of a Python project."""
    if not path.is_absolute() or not os.path.exists(path):
        return False
    real = Path(os.path.realpath(path))
    near = [folder for folder in (real, *real.parents[:2]) if not holds_home(folder)]
    return any(os.path.isfile(folder / mark) for folder in near for mark in PROJECT_MARKS)


@dataclass(frozen=True)
class Launch(Permissions):
    checkout: Checkout
    """The project and the repository's editable installs are imported from here, and not from the work tree."""
    interpreter: Interpreter
    written: Overlay = field(default_factory=dict)
    """The worker writes these files into its own copy of the project before it loads any."""
    hidden: tuple[Path, ...] = ()
    """The code must not see these files and folders, besides those that no code sees."""

    @cached_property
    def suites(self) -> Suites:
        folder = self.checkout.place(self.root)
        return Suites(folder, self.settings.test_command or "", self.interpreter.has_pytest, self.written)

    @cached_property
    def env_files(self) -> dict[str, str]:
        """With no sandbox, the code can read them itself."""
        return super().env_files if self.settings.sandbox else {}

    @property
    def shares_servers(self) -> bool:
        """Each worker has its own copy of the files and its own ports, but not of a database that the user granted."""
        return bool(self.grants.ports or self.grants.sockets or not self.settings.sandbox)

    @cached_property
    def program(self) -> Program:
        python, checkout, folder = self.interpreter, self.checkout, self.checkout.place(self.root)
        installations = (*python.installations, _WORKER)
        # The environment is git-ignored too, and nothing runs without it.
        hidden = tuple(path for path in self.hidden if not any(i.is_relative_to(path) for i in installations))
        editables = filter(os.path.exists, map(checkout.place, python.editables))
        sources = tuple(path for path in (folder, *editables, *checkout.borrowed) if path not in hidden)
        environment = {
            **self.environment(python.program.parent),
            "PYTHONHASHSEED": "0",
            "PYTHONDONTWRITEBYTECODE": "1",
            # A pool of threads neither survives a fork nor fits the memory limit.
            "OMP_NUM_THREADS": "1",
            "OPENBLAS_NUM_THREADS": "1",
        }
        command = (str(python.program), "-B", "-s", str(_WORKER / "__main__.py"))
        plain = Program(command, folder, environment, installations, sources, hidden)
        granted = self.grants.given_to(replace(plain, is_altered=bool(self.written)))
        # An env file that is committed is in the checkout too.
        return replace(granted, shown=tuple(map(checkout.place, granted.shown)))

    def opening(self, sandbox: Sandbox, process: Process) -> dict[str, Any]:
        """Returns what a worker is told of its surroundings."""
        program, checkout, python = self.program, self.checkout, self.interpreter
        moves = [(path, process.place(path)) for path in outermost(program.sources)]
        if not checkout.is_work_tree:
            moves.insert(0, (checkout.top, process.place(checkout.folder)))
        mapped = {place for _, place in python.packages}
        return {
            "root": str(process.place(program.folder)),
            "written": {path: None if d is None else d.decode("latin-1") for path, d in self.written.items()},
            "moved": [(str(old), str(new)) for old, new in moves if old != new],
            "editables": [str(path) for path in python.editables if path.is_dir() and path not in mapped],
            "hidden": [str(process.place(path)) for path in program.hidden],
            "hidden_originals": list(map(str, program.hidden)),
            "shown": [str(process.place(path)) for path in program.shown],
            "ports": program.ports,
            "sockets": list(map(str, program.sockets)),
            "shares_servers": self.shares_servers,
            "limit": self.settings.run_timeout,
            "patience": PATIENCE,
            "megabytes": self.settings.run_memory,
            "sandboxed": self.settings.sandbox,
            "forks": MAY_FORK,
            "has_own_ports": Guarantee.OWN_PORTS in sandbox.guarantees,
            "intercepts_calls": sandbox.intercepts_calls,
        }


async def hidden_from_models(launch: Launch, revision: Revision) -> tuple[Path, ...]:
    """A model's code must see nothing that is withheld, apart from modules that the project imports."""
    hidden = await _withheld(revision, launch.root, launch.checkout.place(launch.root))
    for editable in launch.interpreter.editables:
        if editable.is_dir() and not editable.is_relative_to(launch.root):
            own = revision
            if not editable.is_relative_to(revision.top):
                own = Revision(WorkTree(find_repository(editable) or editable), revision.grammars)
            hidden += await _withheld(own, editable, launch.checkout.place(editable))
    return tuple(dict.fromkeys(hidden))


async def _withheld(revision: Revision, folder: Path, place: Path) -> list[Path]:
    """`place` is where the folder lies in the checkout."""
    listed = await revision.paths(folder)
    withheld = await revision.withheld(listed)
    # No model may see a notebook's outputs.
    shown = (path for path in listed if path not in withheld and path.suffix.lower() != ".ipynb")
    visible = {place / path.relative_to(folder) for path in shown}
    modules = {file for other in _all_but(visible, place) for file in _modules_in(other)}
    visible.update(_imported(visible, modules, lambda path: folder / path.relative_to(place)))
    hidden = _all_but(visible, place)
    # Compiled, a module says as much as its source.
    sources = [path for path in hidden if path.suffix == ".py"]
    hidden += (compiled for path in sources for compiled in path.parent.glob(f"__pycache__/{path.stem}.*"))
    # A link in a checkout leads to the work tree's ignored folder.
    kept = visible | _folders_of(visible) | _folders_of(set(listed))
    targets = (Path(os.path.realpath(path)) for path in hidden)
    withheld_targets = [path for path in targets if path.is_relative_to(revision.top) and path not in kept]
    return [path for path in hidden if not path.is_symlink()] + withheld_targets


def _folders_of(files: set[Path]) -> set[Path]:
    return {parent for folder in {path.parent for path in files} for parent in (folder, *folder.parents)}


def _all_but(files: set[Path], top: Path) -> list[Path]:
    """Returns the outermost files and folders that hold none of some files."""
    holding = {top, *(folder for folder in _folders_of(files) if folder.is_relative_to(top))}
    entries = {entry for folder in holding if folder.is_dir() for entry in folder.iterdir()} - holding - files
    return sorted(each for each in entries if each.name != "__pycache__" and each.suffix not in _METADATA)


def _modules_in(path: Path) -> Iterator[Path]:
    if path.suffix in _MODULES:
        yield path
    for parent, folders, names in os.walk(path) if path.name.isidentifier() and not is_foreign(path) else ():
        folders[:] = [name for name in folders if name.isidentifier() and not is_foreign(Path(parent, name))]
        yield from (Path(parent, name) for name in names if name.endswith(_MODULES))


def _imported(visible: set[Path], modules: set[Path], in_work_tree: Callable[[Path], Path]) -> list[Path]:
    """Follows the imports of the visible files into some modules, however indirectly.

    Only the user's own imports count, since a model may have written those of the checkout.
    """
    open_folders, by_name = _folders_of(visible), defaultdict(list)
    for module in modules:
        named = module.parent if module.name.startswith(("__init__.", "__main__.")) else module
        by_name[named.name.partition(".")[0]].append((named.parent, module))

    def imports_of(reader: Path) -> Iterator[Path]:
        text = text_of_file(in_work_tree(reader)) if reader.suffix == ".py" else ""
        for statement in IMPORT.findall(text.encode()):
            words = set(map(os.fsdecode, WORD.findall(statement)))
            for folder, module in (each for word in words for each in by_name.get(word, ())):
                # In a folder that is withheld whole, a module's name is not enough.
                if folder in open_folders or folder.name in words or reader.is_relative_to(folder):
                    yield module

    return reachable(visible, imports_of) if modules else []
