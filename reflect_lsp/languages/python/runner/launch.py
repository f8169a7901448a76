"""How workers start for one project: what they may see, and which variables they get."""

import os
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from reflect_lsp.execution.permissions import grants_of
from reflect_lsp.execution.results import Author, RunError
from reflect_lsp.execution.testbed import Overlay
from reflect_lsp.languages.python.runner.interpreter import Interpreter
from reflect_lsp.languages.python.runner.suites import Suites
from reflect_lsp.languages.python.runner.turns import cores
from reflect_lsp.repo.places import Checkout
from reflect_lsp.sandbox import Grants, Program, Sandbox, SandboxError, choose_sandbox
from reflect_lsp.sandbox.program import SYSTEM_PATH, USUAL
from reflect_lsp.settings import Settings
from reflect_lsp.store.cache import cache_key

_WORKER = Path(__file__).with_name("worker")
_PASSED_ON = ("SYSTEMROOT", "TZ", "DJANGO_SETTINGS_MODULE", "DJANGO_CONFIGURATION")
"""They say how tests run, and hold no secret."""


@dataclass(frozen=True)
class Launch:
    root: Path
    """In the checkout."""
    interpreter: Interpreter
    settings: Settings
    checkout: Checkout | None = None
    """Editable installs of the repository are imported from here, and not from the work tree."""
    hidden: tuple[Path, ...] = ()
    """Files and folders that the code must not see, besides those that no code sees."""
    author: Author = "project"
    laid: Overlay = field(default_factory=dict)
    """Files that the worker writes into its own copy of the project before it loads any."""

    async def sandbox(self) -> Sandbox:
        """Raises RunError when there is none that works."""
        try:
            return await choose_sandbox(self.settings.sandbox)
        except SandboxError as error:
            raise RunError(f"no code was run: {error}") from None

    def check(self) -> None:
        """Raises RunError for a grant or a `test-command` that is wrong."""
        _ = self.grants, self.suites.around("")

    @property
    def origin(self) -> Path:
        """The root in the work tree."""
        return self.checkout.origin(self.root) if self.checkout else self.root

    @cached_property
    def most_workers(self) -> int:
        """Each has its own copy of the files and its own ports, but not of a database that the user granted."""
        is_shared = self.grants.ports or self.grants.sockets or not self.settings.sandbox
        return 1 if is_shared else cores()

    @cached_property
    def suites(self) -> Suites:
        return Suites(self.root, self.settings.test_command, self.interpreter.has_pytest, self.laid)

    @cached_property
    def grants(self) -> Grants:
        return grants_of(self.settings, self.origin, self.author)

    @cached_property
    def stamp(self) -> str:
        """Changes with all that a run is given, besides the project's files."""
        settings, given = self.settings, (sorted(_passed_on().items()), self.grants.stamp)
        limits = (settings.sandbox, settings.run_timeout, settings.run_memory, settings.test_command)
        return cache_key("launch", self.interpreter.stamp, repr(given), limits)

    @cached_property
    def program(self) -> Program:
        installations = (*self.interpreter.installations, _WORKER)
        sources = [self.root, *self.interpreter.editables]
        if self.checkout:
            copies = filter(os.path.exists, map(self.checkout.place, self.interpreter.editables))
            sources = [self.root, *copies, *self.checkout.borrowed]
        # The environment is git-ignored too, and nothing runs without it.
        hidden = [
            path for path in self.hidden if not any(each.is_relative_to(path) for each in installations)
        ]
        sources = [path for path in sources if path not in hidden]
        command = (str(self.interpreter.program), "-B", "-s", str(_WORKER / "__main__.py"))
        plain = Program(command, self.root, self._environment(), installations, tuple(sources), tuple(hidden))
        granted = self.grants.given_to(replace(plain, is_altered=bool(self.laid)))
        # An env file that is committed is in the checkout too.
        return (
            replace(granted, shown=tuple(map(self.checkout.place, granted.shown)))
            if self.checkout
            else granted
        )

    def _environment(self) -> dict[str, str]:
        """Ours is not passed on, with or without a sandbox: it holds keys."""
        path = SYSTEM_PATH if self.settings.sandbox else os.environ.get("PATH", "")
        return {
            **_passed_on(),
            "PATH": f"{self.interpreter.program.parent}{os.pathsep}{path}",
            **USUAL,
            "PYTHONHASHSEED": "0",
            "PYTHONDONTWRITEBYTECODE": "1",
            # A pool of threads neither survives a fork nor fits the memory limit.
            "OMP_NUM_THREADS": "1",
            "OPENBLAS_NUM_THREADS": "1",
        }


def _passed_on() -> dict[str, str]:
    return {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
