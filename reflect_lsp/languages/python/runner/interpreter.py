"""The project's interpreter and the folders that it needs, found without running it."""

import ast
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from reflect_lsp.execution.permissions import may_run_in
from reflect_lsp.execution.results import RunError
from reflect_lsp.languages.python.environment import environment_or_ours, package_folders, text_of_file
from reflect_lsp.settings import Settings
from reflect_lsp.settings.places import holds_home, up_to_repository

_PROGRAMS = ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe")
PROJECT_MARKS = ("pyproject.toml", "setup.py", "setup.cfg")
_OURS = __name__.partition(".")[0]
_MAPPING = re.compile(r"^MAPPING\b[^=\n]*= *(\{.*\})$", re.MULTILINE)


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
    named = Path(configured).expanduser() if configured else None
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
    editables = [path for site in sites for path in _editables(site) if _is_source_folder(path)]
    # Our own package is a tool, and is not copied for each worker.
    ours = [path for name, path in packages if name.partition(".")[0] == _OURS and path in editables]
    apart = (path for path in ours if not (path.is_relative_to(root) or root.is_relative_to(path)))
    ours = list(apart) if prefix == Path(sys.prefix) else []
    is_isolated = re.search(r"include-system-site-packages *= *false", text_of_file(prefix / "pyvenv.cfg"))
    return Interpreter(
        program,
        tuple(dict.fromkeys([*_installations(prefix, program), *ours])),
        tuple(path for path in editables if path not in ours),
        " ".join([os.path.realpath(program), *(f"{site}@{site.stat().st_mtime_ns}" for site in sites)]),
        tuple(packages),
        any((site / "pytest").is_dir() for site in sites) or not is_isolated,
    )


def workspace_of(root: Path, settings: Settings) -> Path:
    """Returns the top of the projects that share an environment with one, whose tests a change to it can break."""
    above = [folder for folder in up_to_repository(root)[1:] if may_run_in(folder, root, settings)]
    try:
        python = find_interpreter(root, settings.python) if above and not settings.test_command else None
    except RunError:
        python = None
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


def _editables(site: Path) -> Iterator[Path]:
    for listing in site.glob("*.pth"):
        lines = (line.strip() for line in text_of_file(listing).splitlines())
        yield from (Path(os.path.normpath(site / line)) for line in lines if line and line[0] != "#")
    yield from (place if place.is_dir() else place.with_suffix(".py") for _, place in _mapped(site))


def _mapped(site: Path) -> Iterator[tuple[str, Path]]:
    for finder in site.glob("__editable__*_finder.py"):
        if mapping := _MAPPING.search(text_of_file(finder)):
            try:
                places = [(str(name), Path(place)) for name, place in ast.literal_eval(mapping[1]).items()]
            except (ValueError, SyntaxError, AttributeError, TypeError):
                continue
            yield from places


def _is_source_folder(path: Path) -> bool:
    """A `.pth` file could name any folder, so it has to lie in or near the top of a Python project."""
    if not path.is_absolute() or not os.path.exists(path):
        return False
    real = Path(os.path.realpath(path))
    near = [folder for folder in (real, *real.parents[:2]) if not holds_home(folder)]
    return any(os.path.isfile(folder / mark) for folder in near for mark in PROJECT_MARKS)
