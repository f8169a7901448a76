"""Each commit of a manifest, reviewed as `review --diff` would. Finished scores are cached."""

import contextlib
import sys
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from reflect_lsp.app.batch import Batch
from reflect_lsp.app.request import Request, UsageError
from reflect_lsp.evaluation.campaign import build
from reflect_lsp.evaluation.cases import CaseError
from reflect_lsp.evaluation.checkouts import BASE, checked_out, clone_of, environment_for, missing_packages
from reflect_lsp.evaluation.clients import Asked, CountingClient, FileClient, reply_digest
from reflect_lsp.evaluation.commit_scores import CommitScore, score_commit
from reflect_lsp.evaluation.manifest import Commit
from reflect_lsp.execution.results import RunError
from reflect_lsp.findings import Failure, Report
from reflect_lsp.languages.python.runner.interpreter import find_interpreter
from reflect_lsp.processes import ToolError
from reflect_lsp.settings import Settings
from reflect_lsp.settings.places import cache_folder
from reflect_lsp.store.cache import Cache, cache_key

_STORED = TypeAdapter(CommitScore)


class CommitCampaign:
    """`scores` can be read at any time. `overrides` are the user's flags, and `settings` what they come to."""

    def __init__(
        self,
        commits: Sequence[Commit],
        clones: Path,
        requests: Path | None,
        overrides: Mapping[str, Any],
        settings: Settings,
    ) -> None:
        """Raises CaseError for a clone, an interpreter or a package that is missing."""
        self.commits = commits
        self.scores: list[CommitScore] = []
        self.resumed = 0
        self._clones = {commit: clone_of(commit, clones) for commit in commits}
        self._requests = requests
        self._overrides = overrides
        self._settings = settings
        self._python = settings.python or sys.executable
        try:
            self._packages = find_interpreter(Path.cwd(), self._python).stamp
        except RunError as error:
            raise CaseError(str(error)) from None
        for commit in commits:
            if settings.run and (missing := missing_packages(commit, self._python)):
                raise CaseError(
                    f"{commit.id} requires {', '.join(missing)}; give --python an environment with that"
                )

    async def run(self, on_progress: Callable[[int, int], None]) -> None:
        # The key is left out: it changes no answer, and is never stored.
        shared = (build(), asdict(replace(self._settings, api_key=None)), self._packages, str(self._requests))
        with contextlib.closing(Cache(cache_folder())) as store:
            for commit in self.commits:
                on_progress(len(self.scores), len(self.commits))
                key = cache_key("eval-commit", commit.model_dump(), *shared)
                if score := _standing(store.get(key)):
                    self.resumed += 1
                else:
                    score = await self._score(commit)
                    if score.status == "complete":
                        store.set(key, asdict(score))
                self.scores.append(score)

    async def _score(self, commit: Commit) -> CommitScore:
        asked: list[Asked] = []
        try:
            async with checked_out(commit, self._clones[commit]) as top:
                request = self._request(top, environment_for(commit, top, self._python), asked)
                return score_commit(commit, top, await Batch(request).run(), asked)
        except (CaseError, ToolError, UsageError, RunError, OSError) as error:
            return score_commit(commit, Path(), Report(failures=(Failure(None, "eval", str(error)),)), asked)

    def _request(self, top: Path, python: str, asked: list[Asked]) -> Request:
        # What the user has dismissed or taught elsewhere must not tilt a measurement.
        settings = {**self._overrides, "python": python, "learn": False}
        if self._requests is None:
            return Request([top], diff=BASE, settings=settings, client=partial(CountingClient, asked))
        # The files are this model's memory. Under a new name no cached answer hides one that was edited.
        settings["model"] = settings["second_opinion_model"] = f"files-{uuid.uuid4().hex}"
        return Request([top], diff=BASE, settings=settings, client=partial(FileClient, self._requests, asked))


def _standing(stored: object) -> CommitScore | None:
    """A cached score, while the replies that it read stay the same."""
    try:
        score = _STORED.validate_python(stored)
    except ValidationError:
        return None
    stands = all(reply_digest(Path(asked.file)) == asked.reply for asked in score.asked if asked.file)
    return score if stands else None
