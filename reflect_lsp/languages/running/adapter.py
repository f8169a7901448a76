"""What a language tells the shared runner about its test tools."""

import re
from collections.abc import Mapping, Sequence
from typing import Protocol, TypeVar

from reflect_lsp.languages.running.layout import Layout
from reflect_lsp.languages.running.results import Result, Trial
from reflect_lsp.languages.running.stage import Installation, Stage
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span

L = TypeVar("L", bound=Layout)


class Adapter(Protocol[L]):
    title: str
    tools: str
    """The test tools that it can run, in words."""
    layout: type[L]
    manifests: tuple[str, ...]
    """The files that mark the top of a package or of a workspace."""
    keeps_builds: bool
    """Its compiler has a cache, which only `Stage.build` can write."""
    blocks: str
    """A query that captures as `block` each body of a function, and each block of statements."""
    variables: re.Pattern[bytes]
    """Captures the name of an environment variable that code asks for."""
    throws: re.Pattern[str]
    """Matches a line that fails on purpose."""

    async def installation(self, layout: L) -> Installation:
        """Raises RunError when its program is missing."""

    def probed(self, snapshot: Snapshot, blocks: Mapping[int, Span]) -> bytes:
        """The text, with every line where it was. Each block prints `RAN` and its number when it first runs."""

    def script(self, layout: L, name: str, text: bytes, source: str) -> Trial:
        """A suite of one test, which runs a model's code among the names of a file that has this text."""

    def caveats(self, layout: L, names: Sequence[str]) -> Sequence[str]:
        """Notes on tests that reach some files, and that a run of ours does not hold against them."""

    async def run(self, layout: L, stage: Stage, trial: Trial) -> Mapping[str, Result]:
        """A result for each suite. Raises RunError."""
