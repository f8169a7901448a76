"""Finds the project's Python environment, without running anything in it."""

import base64
import hashlib
import os
import re
import shutil
import sys
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import platformdirs

from reflect_lsp.processes import ToolError
from reflect_lsp.settings.files import TableError, lookup, parse_toml, text_of_file
from reflect_lsp.settings.places import up_to_repository

_FOLDERS = (".venv", "venv", "env", ".env")
_VERSION_NAME = re.compile(r"\w[\w.+-]*")


def find_environment(root: Path, configured: str | None = None) -> Path | None:
    """Returns the prefix of the configured interpreter, or else of the one that the project's own tool would use."""
    if configured:
        path = root / os.path.expanduser(configured)
        if not path.exists() and (on_path := shutil.which(configured)):
            path = Path(on_path)
        if path.is_dir():
            return path
        if path.parent == _pyenv_root() / "shims":
            return next(_of_pyenv(root, chosen_anywhere=True), None)
        # A venv's interpreter is a link to the base one, so it is not resolved.
        return path.parent.parent if path.parent.name in ("bin", "Scripts") else path.parent
    for folder in up_to_repository(root):
        of_uv = os.environ.get("UV_PROJECT_ENVIRONMENT") if (folder / "uv.lock").is_file() else None
        for name in filter(None, (of_uv, *_FOLDERS)):
            if (folder / name / "pyvenv.cfg").is_file():
                return folder / name
    # A Django project often lies one folder down, and has no file that marks it as a project.
    inner = [mark.parent for name in _FOLDERS for mark in root.glob(f"*/{name}/pyvenv.cfg")]
    if len(inner := [venv for venv in inner if (venv.parent / "manage.py").is_file()]) == 1:
        return inner[0]
    if (active := os.environ.get("VIRTUAL_ENV")) and os.path.isdir(active):
        return Path(active)
    made = [venv for folder in up_to_repository(root) for venv in _of_poetry(folder)]
    conda = [Path(prefix)] if (prefix := os.environ.get("CONDA_PREFIX")) else []
    # uv reads `.python-version` too, so pyenv's bare Python counts only with the project's packages in it.
    pinned = [prefix for prefix in _of_pyenv(root, chosen_anywhere=False) if _has_packages(prefix)]
    return next(filter(os.path.isdir, [*made, *conda, *pinned]), None)


def package_folders(environment: Path) -> list[Path]:
    return [*environment.glob("lib/*/site-packages"), *environment.glob("Lib/site-packages")]


def environment_or_ours(root: Path, configured: str | None = None) -> Path:
    return find_environment(root, configured) or Path(sys.prefix)


def linked_folders(environment: Path) -> list[Path]:
    """Lists the folders that an environment's `.pth` files add, as editable installs do."""
    return [
        Path(os.path.realpath(site / line.strip()))
        for site in package_folders(environment)
        for file in sorted(site.glob("*.pth"))
        for line in text_of_file(file).splitlines()
        if line.strip() and not line.startswith(("#", "import ", "import\t"))
    ]


def python_path() -> list[Path]:
    names = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    return [Path(os.path.realpath(name)) for name in names if os.path.isabs(name)]


@cache
def bundled_program(name: str) -> str:
    """Returns the path of `ruff` or `ty`, which are installed with us. Raises ToolError."""
    try:
        return str(getattr(import_module(name), f"find_{name}_bin")())
    except FileNotFoundError:
        raise ToolError(f"{name} is missing; install reflect-lsp again") from None


def _of_poetry(folder: Path) -> list[Path]:
    """Lists Poetry's environments. It keeps them in its cache, named after the project and a hash of its folder."""
    project = table_of_file(folder / "pyproject.toml")
    name = lookup(project, "project", "name") or lookup(project, "tool", "poetry", "name")
    if not (folder / "poetry.lock").is_file() and not lookup(project, "tool", "poetry"):
        return []
    name = re.sub(r"[-_.]+", "-", str(name or "non-package-mode")).lower()
    hashed = hashlib.sha256(os.fsencode(os.path.normcase(os.path.realpath(folder)))).digest()
    stem = re.sub(r"[^\w-]", "_", name)[:42] + "-" + base64.urlsafe_b64encode(hashed).decode()[:8]
    home = _poetry_environments()
    if version := lookup(table_of_file(home / "envs.toml"), stem, "minor"):
        return [home / f"{stem}-py{version}"]
    return sorted(home.glob(f"{stem}-py*"), key=os.path.getmtime, reverse=True)


def _poetry_environments() -> Path:
    usual = platformdirs.user_config_path("pypoetry", False, roaming=True)
    config = table_of_file(Path(os.environ.get("POETRY_CONFIG_DIR") or usual, "config.toml"))
    cache = os.environ.get("POETRY_CACHE_DIR") or lookup(config, "cache-dir")
    path = os.environ.get("POETRY_VIRTUALENVS_PATH") or lookup(config, "virtualenvs", "path")
    cache = cache or platformdirs.user_cache_path("pypoetry", False)
    return Path(str(path or "{cache-dir}/virtualenvs").replace("{cache-dir}", str(cache))).expanduser()


def _pyenv_root() -> Path:
    return Path(os.environ.get("PYENV_ROOT") or os.path.expanduser("~/.pyenv"))


def _of_pyenv(root: Path, chosen_anywhere: bool) -> Iterator[Path]:
    """Yields the environments that a pyenv shim would start. The shim itself cannot run in the sandbox."""
    files = [folder / ".python-version" for folder in (root, *root.parents)]
    files += [_pyenv_root() / "version"] if chosen_anywhere else []
    choices = (os.environ.get("PYENV_VERSION", "").replace(":", " "), *map(text_of_file, files))
    names = next(filter(None, choices), "")
    versions = _pyenv_root() / "versions"
    for name in filter(_VERSION_NAME.fullmatch, re.sub(r"#.*", "", names).split()):
        # `3.12` stands for the latest 3.12.x.
        releases = [path for path in versions.glob(f"{name}.*") if path.suffix[1:].isdigit()]
        releases.sort(key=lambda path: list(map(int, re.findall(r"\d+", path.name))), reverse=True)
        yield from (path.resolve() for path in (versions / name, *releases) if path.is_dir())


def _has_packages(prefix: Path) -> bool:
    installed = (path.name for site in package_folders(prefix) for path in site.glob("*.dist-info"))
    return any(not name.startswith(("pip-", "setuptools-", "wheel-")) for name in installed)


def table_of_file(path: Path) -> dict[str, Any]:
    try:
        return parse_toml(text_of_file(path).encode())
    except TableError:
        return {}
