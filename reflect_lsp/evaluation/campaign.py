"""Every arm on every case. Each finished score is cached, so a run that was stopped goes on from there."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from reflect_lsp.evaluation.arms import Arm
from reflect_lsp.evaluation.cases import Case
from reflect_lsp.evaluation.scoring import Score, score
from reflect_lsp.settings import Settings
from reflect_lsp.settings.places import cache_folder
from reflect_lsp.store.cache import Cache, cache_key, digest

_STORED = TypeAdapter(Score)
_GIVE_UP_AFTER = 3
"""Cases in a row that fail in the same way with nothing spent: a dead endpoint, or no sandbox."""


class Campaign:
    """`scores` can be read at any time. `overrides` are the user's flags, and `settings` what they come to."""

    def __init__(
        self, cases: Sequence[Case], arms: Sequence[Arm], overrides: Mapping[str, Any], settings: Settings
    ) -> None:
        self.cases = cases
        self.scores: dict[Arm, list[Score]] = {arm: [] for arm in arms}
        self.resumed = 0
        self._overrides = overrides
        self._settings = settings

    @property
    def is_finished(self) -> bool:
        return all(len(scores) == len(self.cases) for scores in self.scores.values())

    async def run(self, on_progress: Callable[[int, int], None]) -> None:
        total = len(self.cases) * len(self.scores)
        with contextlib.closing(Cache(cache_folder())) as store:
            for case in self.cases:
                for arm, scores in self.scores.items():
                    on_progress(sum(map(len, self.scores.values())), total)
                    key = cache_key("eval", build(), arm.name, asdict(case), self._settings_of(arm))
                    try:
                        scores.append(_STORED.validate_python(store.get(key)))
                        self.resumed += 1
                    except ValidationError:
                        scores.append(await score(arm, case, self._overrides))
                        if not scores[-1].failures:
                            store.set(key, asdict(scores[-1]))
                    if _is_hopeless(scores):
                        return

    def _settings_of(self, arm: Arm) -> dict[str, Any]:
        """The key is left out: it changes no answer, and is never stored."""
        settings = replace(self._settings, api_key=None)
        return asdict(settings if arm.asks_model else replace(settings, model=None, base_url=None))


def _is_hopeless(scores: Sequence[Score]) -> bool:
    latest = scores[-_GIVE_UP_AFTER:]
    alike = all(each.failures and each.failures == latest[0].failures and not each.tokens for each in latest)
    return len(latest) == _GIVE_UP_AFTER and alike


@cache
def build() -> str:
    """Changes with our code, prompts and critics, so that an edited checkout is measured afresh."""
    folders = [Path(str(files(package))) for package in ("reflect_lsp", "reflect_lsp.critics")]
    paths = [path for folder in folders for path in sorted(folder.rglob("*"))]
    return digest(*(path.read_bytes() for path in paths if path.suffix in (".py", ".txt", ".toml")))
