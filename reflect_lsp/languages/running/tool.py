"""What `testbed.ToolTestbed` is told of one kind of test tool."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from reflect_lsp.execution.results import RunRequest, SuiteResult
from reflect_lsp.languages.running.layout import Layout
from reflect_lsp.languages.running.stage import PATIENCE, Installation, Stage
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span

L = TypeVar("L", bound=Layout)


@dataclass(frozen=True)
class ToolRun(RunRequest):
    without: tuple[str, ...] = ()
    """Tests that are left out."""
    laid: Mapping[str, bytes | None] = field(default_factory=dict)
    """Our own changes to the copy, such as probes."""
    module: str = ""
    """For a script, the file among whose names it runs."""


class TestTool(ABC, Generic[L]):
    title: str
    tools: str
    """The programs that it can run, in words."""
    layout: type[L]
    test_name: str
    manifests: tuple[str, ...] = ()
    """The files that mark the top of a package or of a workspace."""
    keeps_builds = False
    """Its compiler has a cache, which only `Stage.build` can write."""
    patience = PATIENCE
    """How many times `run-timeout` it may go without a sign of progress."""
    blocks = ""
    """A query that captures as `block` each body of a function, and each block of statements."""
    variables: re.Pattern[bytes]
    """Captures the name of an environment variable that code asks for."""
    throws: re.Pattern[str]
    """Matches a line that fails on purpose."""

    @abstractmethod
    async def installation(self, layout: L) -> Installation:
        """Raises RunError when its program is missing."""

    @abstractmethod
    async def run(self, layout: L, stage: Stage, trial: ToolRun) -> Mapping[str, SuiteResult]:
        """A result for each suite. Raises RunError."""

    @abstractmethod
    def command_for(self, layout: L, test_file: str) -> str: ...

    def request_for(self, layout: L, test_file: str) -> RunRequest:
        return RunRequest((test_file,))

    def probed(self, snapshot: Snapshot, blocks: Mapping[int, Span]) -> bytes:
        """The text, with every line where it was. Each block prints `RAN` and its number when it first runs."""
        return snapshot.data

    def script(self, layout: L, name: str, text: bytes, source: str) -> ToolRun:
        """A suite of one test, which runs a model's code among the names of a file that has this text."""
        return ToolRun(())

    def caveats(self, layout: L, names: Sequence[str]) -> Sequence[str]:
        """Notes on tests that reach some files, and that a run of ours does not hold against them."""
        return []
