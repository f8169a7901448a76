"""Progress of the current task, which its cancel button really stops."""

import asyncio
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from reflect_lsp.model.budget import Budget


class Progress:
    """Appears with its first message, so work that turns out to be free shows nothing."""

    def __init__(self, server: LanguageServer, title: str, is_shown: bool) -> None:
        self.on_step: Callable[[str], None] = lambda step: None
        self._bar = server.work_done_progress
        self._server = server
        self._title = title
        self._token = str(uuid.uuid4())
        self._task = asyncio.current_task()
        self._state = "new" if is_shown else "ended"
        self._step = ""
        self._percentage: int | None = None
        self._tokens = 0

    def follow(self, budget: Budget | None, first_step: str = "") -> None:
        """Work without a budget is quick, and shows nothing."""
        if budget:
            budget.on_tokens = self.count_tokens
            if first_step:
                self.show(first_step)

    def count_units(self, done: int, total: int) -> None:
        if total:
            self.show(f"{done} of {total} units", 100 * done // total)

    def count_step(self, step: str, done: int, total: int) -> None:
        self.show(step, 100 * done // total if total else None)

    def count_tokens(self, tokens: int) -> None:
        self._tokens = tokens
        self.show(self._step, self._percentage)

    def show(self, step: str, percentage: int | None = None) -> None:
        self._step, self._percentage = step, percentage
        self.on_step(step)
        if self._state == "new":
            self._state = "asked"
            params = types.WorkDoneProgressCreateParams(self._token)
            self._server.window_work_done_progress_create(params).add_done_callback(self._begin)
        elif self._state == "shown":
            report = types.WorkDoneProgressReport(
                cancellable=True, message=self._message, percentage=percentage
            )
            self._bar.report(self._token, report)

    def end(self) -> None:
        if self._state == "shown":
            self._bar.end(self._token, types.WorkDoneProgressEnd())
        self._state = "ended"

    @property
    def _message(self) -> str:
        return f"{self._step}, {self._tokens:,} tokens" if self._tokens else self._step

    def _begin(self, created: Future[Any]) -> None:
        if created.cancelled() or created.exception():
            return
        ended, self._state = self._state == "ended", "shown"
        begin = types.WorkDoneProgressBegin(
            self._title, cancellable=True, message=self._message, percentage=self._percentage
        )
        self._bar.begin(self._token, begin)
        # pygls cancels the token, and nothing else.
        self._bar.tokens[self._token].add_done_callback(lambda _: self._task and self._task.cancel())
        if ended:
            self.end()
