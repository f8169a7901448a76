"""Where code may run, and which of the user's variables it lacks there."""

import contextlib
import os
from pathlib import Path

from reflect_lsp.sandbox import SandboxError, holds_home
from reflect_lsp.sandbox.grants import read_env_file
from reflect_lsp.settings import Settings
from reflect_lsp.settings.places import up_to_repository


def may_run_in(folder: Path, root: Path, settings: Settings) -> bool:
    """Permission for one member of a workspace is none for the others."""
    allowed = [Path(os.path.realpath(os.path.expanduser(name))) for name in settings.run_folders]
    own = [each for each in allowed if root.is_relative_to(each)]
    return not holds_home(folder) and (not own or any(map(folder.is_relative_to, own)))


def env_files_by_name(root: Path) -> dict[str, str]:
    """For each name in one of a project's env files, that file. No value is kept."""
    found: dict[str, str] = {}
    above = [path for folder in up_to_repository(root) for path in sorted(folder.glob(".env*"))]
    below = [path for depth in ("*", "*/*") for path in sorted(root.glob(f"{depth}/.env"))]
    for path in [*above, *below]:
        if not path.name.endswith(("example", "sample", "template", "dist")):
            with contextlib.suppress(SandboxError, ValueError):
                found = dict.fromkeys(read_env_file(path, {}), os.path.relpath(path)) | found
    return found


def how_to_grant(name: str, in_files: dict[str, str]) -> str:
    if name in in_files and name not in os.environ:
        return f"grant the file that sets it with `--run-env-file {in_files[name]}`"
    return f"grant it with `--run-variables {name}`"
