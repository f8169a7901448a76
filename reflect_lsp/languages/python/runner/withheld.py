"""Failures that may come from a variable which the user's own run has, and ours has not.

Only we know which those are: the worker says what was asked for in vain.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

from reflect_lsp.execution.permissions import env_files_by_name, how_to_grant, is_withheld
from reflect_lsp.languages.python.runner.launch import Launch
from reflect_lsp.languages.python.runner.outcomes import Outcome


class Withheld:
    def __init__(self, launch: Launch) -> None:
        self._launch = launch

    def excused(self, outcome: Outcome, on_import: Iterable[str]) -> Outcome:
        """Blocked where its error names a variable; in doubt where one was only asked for."""
        if outcome.needs:
            return replace(outcome, status="blocked", message=self._need(outcome.needs))
        names = [name for name in (*outcome.unset, *on_import) if self._is_withheld(name)]
        names += [name for name in outcome.unset if name.isupper() and "NoneType" in outcome.message]
        doubt = self._need(names[0], "may need") if names and outcome.status == "failed" else ""
        return replace(outcome, unset=tuple(names), doubt=doubt)

    def _is_withheld(self, name: str) -> bool:
        return is_withheld(name, self._launch.grants, self._in_files)

    def _need(self, name: str, verb: str = "needs") -> str:
        return f"it {verb} the environment variable {name}; {how_to_grant(name, self._in_files)}"

    @cached_property
    def _in_files(self) -> dict[str, str]:
        return env_files_by_name(self._launch.origin) if self._launch.settings.sandbox else {}
