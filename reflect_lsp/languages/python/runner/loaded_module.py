"""One version of one file, loaded in a worker together with some test files."""

from collections.abc import Callable, Iterable, Sequence
from typing import Self

from reflect_lsp.languages.python.runner.context import RunContext
from reflect_lsp.languages.python.runner.outcomes import (
    BodySwap,
    Example,
    Loading,
    Outcome,
    RunOptions,
)
from reflect_lsp.languages.python.runner.session import WorkerSession
from reflect_lsp.languages.python.runner.sources import Needs


class LoadedModule:
    def __init__(self, context: RunContext, path: str, imports: bool = True) -> None:
        """With an empty path it holds tests alone. Importing a module before its tests run can change them."""
        self.context = context
        self.path = path
        self._imports = imports
        self.loading: Loading | None = None
        """From the latest session, if one was needed."""
        self._session: WorkerSession | None = None
        self._unmasked: Loading | None = None
        self._needs: dict[frozenset[str], Needs] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()

    async def imported(self) -> Loading:
        """Where the module does not import by itself, it may among its tests, which set up paths and variables."""
        loading = await self.load()
        tests = self.context.tests.related(self.path)[:1] if loading.module.status != "passed" else []
        return await self.load(tests) if tests else loading

    async def load(self, test_files: Iterable[str] = ()) -> Loading:
        """Has a session ready that holds these test files, and any that it held before."""
        wanted = {*test_files, *(self._session.tests if self._session else ())}
        if self._session is None or wanted != self._session.tests:
            await self.close()
            self._session = WorkerSession(
                self.context.launch, self.path, self.context.sources.unsaved(), list(wanted), self._imports
            )
        loading = await self._session.load()
        if loading is not self._unmasked:
            self._unmasked, self.loading = loading, self.context.secrets.masked_loading(loading)
            self._needs = {}
        assert self.loading is not None
        return self.loading

    async def run(
        self,
        examples: Sequence[Example],
        options: RunOptions,
        patch: BodySwap | None = None,
        on_outcome: Callable[[], None] = lambda: None,
    ) -> list[Outcome]:
        loading = await self.load(
            example.name.partition("::")[0] for example in examples if example.kind == "test"
        )
        assert self._session is not None
        outcomes = await self._session.run(examples, options, patch, on_outcome)
        return [
            self.context.secrets.masked(
                outcome, {self.path, source_of(example, self.path)} - {""}, loading.files
            )
            for example, outcome in zip(examples, outcomes, strict=False)
        ]

    def loaded_needs(self, source: str) -> Needs:
        """What ran before the examples of a file did: the imports, but not the test files beside it."""
        assert self.loading is not None and self._session is not None
        sources, tests = self.context.sources, self.context.tests
        others = frozenset(f for f in self._session.tests - {self.path} if source not in tests.related(f))
        if others not in self._needs:
            ran = sources.places(
                {path: lines for path, lines in self.loading.reach.items() if path not in others}
            )
            files = {*self.loading.files, self.path} - others - {""}
            heads = sources.heads_read_on_import(files, ran)
            self._needs[others] = sources.needs(ran | heads, files, self.loading.partial)
        return self._needs[others]


def source_of(example: Example, module: str) -> str:
    return example.name.partition("::")[0] if example.kind == "test" else module
