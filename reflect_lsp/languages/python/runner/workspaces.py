"""Projects that share one environment, so that a change to one can break another's tests."""

import re
from pathlib import Path

from reflect_lsp.execution.permissions import may_run_in
from reflect_lsp.execution.results import RunError
from reflect_lsp.languages.python.runner.interpreter import find_interpreter
from reflect_lsp.settings import Settings
from reflect_lsp.settings.places import up_to_repository


def workspace_of(root: Path, settings: Settings) -> Path:
    """The folder whose tests may reach a project: the top of its workspace, or else its own root."""
    above = [folder for folder in up_to_repository(root)[1:] if may_run_in(folder, root, settings)]
    if not above or settings.test_command:
        return root
    try:
        interpreter = find_interpreter(root, settings.python)
    except RunError:
        return root
    environment = interpreter.program.parent.parent
    if environment.is_relative_to(root):
        return root
    is_installed = any(path.is_relative_to(root) for path in interpreter.editables)
    tops = (top for top in above if _is_uv_workspace(top) or (is_installed and top == environment.parent))
    return next(tops, root)


def _is_uv_workspace(folder: Path) -> bool:
    try:
        return bool(re.search(rb"(?m)^\s*\[tool\.uv\.workspace\]", (folder / "pyproject.toml").read_bytes()))
    except OSError:
        return False
