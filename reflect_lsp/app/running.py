"""The ways in which a project's tests are run. Each is imported when it is first needed."""

import os
from pathlib import Path

from reflect_lsp.execution.frameworks import Framework, Frameworks
from reflect_lsp.execution.runner import Runner
from reflect_lsp.execution.testbed import Adapter, RunSetup
from reflect_lsp.languages.notebook import NOT_RUN
from reflect_lsp.languages.python.runner.interpreter import find_interpreter
from reflect_lsp.languages.python.runner.suites import is_shell_command
from reflect_lsp.languages.running.stage import COPY, Installation
from reflect_lsp.settings import Settings
from reflect_lsp.settings.languages import KNOWN
from reflect_lsp.store.memo import Memo

_NEVER_RUN = {"notebook": NOT_RUN}


def open_runner(root: Path, settings: Settings, memo: Memo) -> Runner:
    setup, command = RunSetup(root, settings, memo), settings.test_command or ""
    has_command = is_shell_command(command)

    def python() -> Adapter:
        from reflect_lsp.languages.python.running import PythonAdapter

        return PythonAdapter(setup)

    def node() -> Adapter:
        from reflect_lsp.languages.running.testbed import ToolAdapter
        from reflect_lsp.languages.typescript.runner.adapter import NodeTests

        return ToolAdapter(setup, NodeTests(), runs_tests=not has_command)

    def go() -> Adapter:
        from reflect_lsp.languages.go.runner.adapter import GoTest
        from reflect_lsp.languages.running.testbed import ToolAdapter

        return ToolAdapter(setup, GoTest(), runs_tests=not has_command)

    def shell() -> Adapter:
        from reflect_lsp.languages.running.command import TestCommand
        from reflect_lsp.languages.running.testbed import ToolAdapter

        return ToolAdapter(setup, TestCommand(command, lambda: _with_python(setup)))

    loaders = {"python": python, "typescript": node, "go": go}
    frameworks = [Framework(loaders[k.name], k.name, tuple(k.suffixes)) for k in KNOWN if k.name in loaders]
    return Runner(Frameworks(root, frameworks, Framework(shell) if has_command else None), _NEVER_RUN)


def _with_python(setup: RunSetup) -> Installation:
    """A shell in which `python` is the project's, and imports the version under test. Raises RunError."""
    root, python = setup.root, find_interpreter(setup.root, setup.settings.python)
    mapped = {place for _, place in python.packages}
    own = [path.parent if path in mapped else path for path in python.editables if path.is_relative_to(root)]
    folders = (os.path.normpath(f"{COPY}/{path.relative_to(root)}") for path in (root / "src", root, *own))
    variables = {"PATH": str(python.program.parent), "PYTHONPATH": os.pathsep.join(dict.fromkeys(folders))}
    outside = (path for path in python.editables if not path.is_relative_to(root))
    return Installation(Path("/bin/sh"), python.stamp, (*python.installations, *outside), variables)
