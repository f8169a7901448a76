"""Names the adapters that run a project's tests. Each is imported when it is first needed."""

from functools import cache, partial
from pathlib import Path
from pkgutil import resolve_name

from reflect_lsp.execution.results import Author
from reflect_lsp.execution.runner import COMMAND, Runner
from reflect_lsp.execution.testbed import Adapter, RunSetup
from reflect_lsp.languages.python.runner.suites import is_shell_command
from reflect_lsp.settings import Settings
from reflect_lsp.store.database import Memo

_ADAPTERS = {
    COMMAND: "running.command:CommandTestbed.adapter",
    "python": "python.running:PythonAdapter",
    "typescript": "typescript.runner.adapter:NodeTestbed.adapter",
    "go": "go.runner:GoTestbed.adapter",
}


def open_runner(root: Path, settings: Settings, memo: Memo, author: Author = "project") -> Runner:
    setup = RunSetup(root, settings, memo, author, is_shell_command(settings.test_command or ""))

    def load(name: str) -> Adapter:
        adapter: Adapter = resolve_name(f"reflect_lsp.languages.{_ADAPTERS[name]}")(setup)
        return adapter

    names = (name for name in _ADAPTERS if name != COMMAND or setup.has_command)
    return Runner(root, {name: cache(partial(load, name)) for name in names})
