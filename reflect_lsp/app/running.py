"""Names the adapters that run a project's tests. Each is imported when it is first needed."""

from functools import cache
from pathlib import Path
from pkgutil import resolve_name

from reflect_lsp.execution.frameworks import Framework, Frameworks
from reflect_lsp.execution.results import Author
from reflect_lsp.execution.runner import Runner
from reflect_lsp.execution.testbed import RunSetup
from reflect_lsp.languages.notebook import NOT_RUN
from reflect_lsp.languages.python.runner.suites import is_shell_command
from reflect_lsp.settings import Settings
from reflect_lsp.settings.languages import KNOWN
from reflect_lsp.store.cache import Memo

_ADAPTERS = {
    "python": "python.running:PythonAdapter",
    "typescript": "typescript.runner.adapter:NodeTestbed.adapter",
    "go": "go.runner.adapter:GoTestbed.adapter",
}
_COMMAND = "running.command:CommandTestbed.adapter"


def open_runner(root: Path, settings: Settings, memo: Memo, author: Author = "project") -> Runner:
    setup = RunSetup(root, settings, memo, author, is_shell_command(settings.test_command or ""))

    def framework(adapter: str, language: str = "", suffixes: tuple[str, ...] = ()) -> Framework:
        load = cache(lambda: resolve_name(f"reflect_lsp.languages.{adapter}")(setup))
        return Framework(load, language, suffixes)

    natives = [framework(_ADAPTERS[k.name], k.name, tuple(k.suffixes)) for k in KNOWN if k.name in _ADAPTERS]
    command = framework(_COMMAND) if setup.has_command else None
    return Runner(Frameworks(root, natives, command), never_run={"notebook": NOT_RUN})
