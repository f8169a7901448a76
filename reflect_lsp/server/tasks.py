"""Work in the background: at most one of a kind for a document, and no error lost."""

import asyncio
import traceback
from collections.abc import Coroutine
from typing import Any, TypeVar

from reflect_lsp.server.documents import Document
from reflect_lsp.server.editor import CommandError, Editor

T = TypeVar("T")


class Tasks:
    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._latest: dict[tuple[str | None, str], asyncio.Task[Any]] = {}
        self._all: set[asyncio.Task[Any]] = set()
        self._commanded: set[str] = set()
        self._is_closing = False

    def start(self, document: Document | None, kind: str, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Cancels the work that it supersedes."""
        key = document.uri if document else None, kind
        if old := self._latest.get(key):
            old.cancel()
        task = self._latest[key] = asyncio.create_task(work)
        self._all.add(task)
        if self._is_closing:
            task.cancel()
        task.add_done_callback(lambda _: self._finished(key, task))
        return task

    def start_command(self, kind: str, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """For work on no one document that the user asked for, and so may cancel."""
        self._commanded.add(kind)
        return self.start(None, kind, work)

    def is_latest(self) -> bool:
        """False in a task that was superseded."""
        return asyncio.current_task() in self._latest.values()

    def cancel(self, document: Document | None, spare: object = None) -> int:
        """A document's work, or with None all but the server's own."""
        chosen = [
            task
            for (of, kind), task in self._latest.items()
            if (of or kind in self._commanded)
            and (document is None or document.uri == of)
            and task is not spare
        ]
        return sum(task.cancel() for task in chosen)

    async def close(self) -> None:
        self._is_closing = True
        others = self._all - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)

    def _finished(self, key: tuple[str | None, str], task: asyncio.Task[Any]) -> None:
        self._all.discard(task)
        if self._latest.get(key) is task:
            del self._latest[key]
        error = None if task.cancelled() else task.exception()
        if error and not isinstance(error, CommandError):
            self._editor.log("".join(traceback.format_exception(error)))
            if self._editor.is_news("faults", repr(error)):
                self._editor.warn(
                    f"a fault in reflect-lsp stopped the {key[1]}: {error!r}. The log has the details"
                )
