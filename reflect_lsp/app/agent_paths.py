"""Limits the paths that an agent may name. No refusal tells whether a file outside the project exists."""

import os
from collections.abc import Sequence
from pathlib import Path

from reflect_lsp.app.project import exclusion, withholding
from reflect_lsp.findings import UsageError
from reflect_lsp.repo.work_tree import ignored_files
from reflect_lsp.settings.loading import load_settings
from reflect_lsp.settings.places import absolute


async def inside(root: Path, names: Sequence[str]) -> list[Path]:
    """Raises UsageError unless names lie in the project, are no part of git's own folder, and are not ignored."""
    paths = [_path(root, name) for name in names]
    forms = [(path, Path(os.path.realpath(path))) for path in paths]
    ignored = await ignored_files(list({p for pair in forms for p in pair} - {root}), root)
    for name, pair in zip(names, forms, strict=True):
        if not ignored.isdisjoint(pair):
            raise UsageError(f"{name} is ignored by git, so it is withheld from models")
    return paths


async def readable(root: Path, names: Sequence[str]) -> list[Path]:
    """Checks the same as `inside`, and that the settings do not exclude them."""
    paths = await inside(root, names)
    withholds = withholding(root, exclusion(load_settings(root)))
    for name, path in zip(names, paths, strict=True):
        for form in {path, Path(os.path.realpath(path))} - {root}:
            if withholds(form / "_" if os.path.isdir(form) else form):
                raise UsageError(f"{name} is excluded by the settings, so it is withheld from models")
    return paths


def _path(root: Path, name: str) -> Path:
    if not name.strip() or "\0" in name:
        raise UsageError(f"{name!r} is no path")
    path = absolute(root / name)
    for form in (path, Path(os.path.realpath(path))):
        if not form.is_relative_to(root):
            raise UsageError(f"{name} is outside the project, {root}")
        if ".git" in (part.lower() for part in form.relative_to(root).parts):
            raise UsageError(f"{name} belongs to git, and not to the project")
    return path
