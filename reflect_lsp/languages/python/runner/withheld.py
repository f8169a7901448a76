"""Failures that may come from a variable which the user's own run has, and ours has not.

Only we know which those are: the worker says what was asked for in vain.
"""

import os
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

from reflect_lsp.execution.permissions import env_files_by_name, how_to_grant
from reflect_lsp.languages.python.runner.launch import Launch
from reflect_lsp.languages.python.runner.outcomes import Outcome


class Withheld:
    def __init__(self, launch: Launch) -> None:
        self._launch = launch

    def excused(self, outcome: Outcome, on_import: Iterable[str]) -> Outcome:
        """Blocked where the failure points to a variable; in doubt where one was only asked for."""
        if outcome.needs:
            return replace(outcome, status="blocked", message=self._need(outcome.needs))
        if outcome.status != "failed":
            return outcome
        earlier = list(filter(self._is_withheld, on_import))
        names = list(filter(self._is_withheld, outcome.unset))
        if "NoneType" in outcome.message or outcome.actual == "None":
            names += earlier
        if "NoneType" in outcome.message:
            names += [name for name in outcome.unset if name.isupper()]
        names += [name for name in earlier if name in outcome.message]
        if names:
            return replace(outcome, status="blocked", message=self._need(names[0]))
        return replace(outcome, doubt=self._need(earlier[0], "may need")) if earlier else outcome

    def _is_withheld(self, name: str) -> bool:
        return name not in self._launch.grants.variables and (name in os.environ or name in self._in_files)

    def _need(self, name: str, verb: str = "needs") -> str:
        return f"it {verb} the environment variable {name}; {how_to_grant(name, self._in_files)}"

    @cached_property
    def _in_files(self) -> dict[str, str]:
        return env_files_by_name(self._launch.origin) if self._launch.settings.sandbox else {}
