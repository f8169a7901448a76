"""The ways in which a project's tests are run. Each is imported when it is first needed."""

from pathlib import Path

from reflect_lsp.execution.frameworks import Framework, Frameworks
from reflect_lsp.execution.results import Author
from reflect_lsp.execution.runner import Runner
from reflect_lsp.execution.testbed import Adapter, RunSetup
from reflect_lsp.languages.notebook import NOT_RUN
from reflect_lsp.languages.python.runner.suites import is_shell_command
from reflect_lsp.settings import Settings
from reflect_lsp.settings.languages import KNOWN
from reflect_lsp.store.memo import Memo

_NEVER_RUN = {"notebook": NOT_RUN}


def open_runner(root: Path, settings: Settings, memo: Memo, author: Author = "project") -> Runner:
    setup = RunSetup(root, settings, memo, author)
    has_command = is_shell_command(settings.test_command or "")

    def python() -> Adapter:
        from reflect_lsp.languages.python.running import PythonAdapter

        return PythonAdapter(setup)

    def node() -> Adapter:
        from reflect_lsp.languages.typescript.runner.adapter import NodeTestbed

        return NodeTestbed.adapter(setup, runs_tests=not has_command)

    def go() -> Adapter:
        from reflect_lsp.languages.go.runner.adapter import GoTestbed

        return GoTestbed.adapter(setup, runs_tests=not has_command)

    def shell() -> Adapter:
        from reflect_lsp.languages.running.command import CommandTestbed

        return CommandTestbed.adapter(setup, runs_tests=True)

    loaders = {"python": python, "typescript": node, "go": go}
    frameworks = [Framework(loaders[k.name], k.name, tuple(k.suffixes)) for k in KNOWN if k.name in loaders]
    return Runner(Frameworks(root, frameworks, Framework(shell) if has_command else None), _NEVER_RUN)
