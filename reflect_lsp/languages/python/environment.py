"""Finding the project's Python environment, without running anything in it."""

import os
import shutil
import sys
from pathlib import Path

from reflect_lsp.settings.places import up_to_repository

_FOLDERS = (".venv", "venv", "env", ".env")


def find_environment(root: Path, configured: str | None = None) -> Path | None:
    """The prefix of the configured interpreter, the project's own venv, or the active environment."""
    if configured:
        path = root / Path(configured).expanduser()
        if not path.exists() and (on_path := shutil.which(configured)):
            path = Path(on_path)
        if path.is_dir():
            return path
        # A venv's interpreter is a link to the base one, so it is not resolved.
        return path.parent.parent if path.parent.name in ("bin", "Scripts") else path.parent
    for folder in up_to_repository(root):
        for name in _FOLDERS:
            if (folder / name / "pyvenv.cfg").is_file():
                return folder / name
    active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    return Path(active) if active and os.path.isdir(active) else None


def package_folders(environment: Path) -> list[Path]:
    return [*environment.glob("lib/*/site-packages"), *environment.glob("Lib/site-packages")]


def environment_or_ours(root: Path, configured: str | None = None) -> Path:
    return find_environment(root, configured) or Path(sys.prefix)
