"""Decides where code may run, and which of the user's variables it lacks there."""

import contextlib
import os
import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from reflect_lsp.execution.results import Author, RunError
from reflect_lsp.repo.file_kinds import holds_credentials
from reflect_lsp.sandbox import Grants, SandboxError
from reflect_lsp.sandbox.grants import read_env_file
from reflect_lsp.settings import Settings
from reflect_lsp.settings.places import holds_home, up_to_repository

_LOGIN = re.compile(rb"(?i)pass|secret|token|key|<server>|://[^/]*@|\0")
_OF_ANY_SHELL = re.compile(
    r"_|HOME|PATH|(OLD)?PWD|USER|LOGNAME|LANG|LC_\w+|TMPDIR|TEMP|TZ|SHLVL|SHELL|EDITOR|COLUMNS|LINES|(COLOR)?TERM\w*"
    r"|\w*_COLOR|(?i:\w*_proxy)|CI|GITHUB_ACTIONS|DEBUG|NODE_ENV"
)
_OF_A_TOOLCHAIN = re.compile(
    r"auth\.(json|toml)|settings(-security)?\.xml|gradle\.properties|(?i:nuget\.config)|\.(yarnrc.*|gemrc|ssh|aws|git)"
)
"""These settings often hold a registry's password."""


def may_run_in(folder: Path, root: Path, settings: Settings) -> bool:
    """Permission for one member of a workspace is none for the others."""
    allowed = [Path(os.path.realpath(os.path.expanduser(name))) for name in settings.run_folders]
    own = [each for each in allowed if root.is_relative_to(each)]
    return not holds_home(folder) and (not own or any(map(folder.is_relative_to, own)))


def grants_of(settings: Settings, root: Path, author: Author) -> Grants:
    """Raises RunError for a grant that is wrong."""
    try:
        grants = Grants.of(settings, root)
    except SandboxError as error:
        raise RunError(f"no code was run: {error}") from None
    if author == "project":
        return grants
    kept = replace(grants, env_file=None) if author == "prover" and settings.proof_grants else Grants()
    return replace(kept, paths=grants.paths, hides=_is_a_credential)


def _is_a_credential(path: Path) -> bool:
    """A build tool does not start without its `settings.xml`, so one with no login in it stays."""
    with contextlib.suppress(OSError):
        if path.name == "settings.xml" and path.is_file():
            return bool(_LOGIN.search(re.sub(rb"(?s)<!--.*?-->", b"", path.read_bytes())))
    return holds_credentials(path) or _OF_A_TOOLCHAIN.fullmatch(path.name) is not None


def env_files_by_name(root: Path) -> dict[str, str]:
    """Maps each name in a project's env files to its file. No value is kept."""
    found: dict[str, str] = {}
    above = [path for folder in up_to_repository(root) for path in sorted(folder.glob(".env*"))]
    below = [path for depth in ("*", "*/*") for path in sorted(root.glob(f"{depth}/.env"))]
    for path in [*above, *below]:
        if not path.name.endswith(("example", "sample", "template", "dist")):
            with contextlib.suppress(SandboxError, ValueError):
                found = dict.fromkeys(read_env_file(path, {}), os.path.relpath(path)) | found
    return found


def is_withheld(name: str, grants: Grants, in_files: Collection[str]) -> bool:
    """Returns True for a variable that the user's own run has and ours lacks, unless any shell has it."""
    is_theirs = name in in_files or (name in os.environ and not _OF_ANY_SHELL.fullmatch(name))
    return is_theirs and name not in grants.variables


def how_to_grant(name: str, in_files: dict[str, str]) -> str:
    if name in in_files and name not in os.environ:
        return f"grant the file that sets it with `--run-env-file {in_files[name]}`"
    return f"grant it with `--run-variables {name}`"
