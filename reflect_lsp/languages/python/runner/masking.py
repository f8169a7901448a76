"""Hiding credentials in what a run reports, before any of it is shown, sent or stored."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from reflect_lsp.languages.python.runner.outcomes import Loading, Outcome, Sample
from reflect_lsp.languages.python.runner.sources import TracedSources
from reflect_lsp.store.cache import cache_key, digest
from reflect_lsp.store.memo import Codec, Memo
from reflect_lsp.text.masking import Masker
from reflect_lsp.version import VERSION

_TEXTS = ("case", "message", "call", "actual", "expected", "arguments_after")
_CODEC = Codec[dict[str, str]](dict, dict)


class Secrets:
    """Searching a file for credentials takes longer than its tests do, so the cache knows which have none."""

    def __init__(self, sources: TracedSources, memo: Memo) -> None:
        self._sources, self._memo = sources, memo
        self._key = cache_key("files without secrets", VERSION, str(sources.root))
        self._clean = memo.recall(self._key, _CODEC) or {}
        self._holds: dict[str, bool] = {}

    def masked(self, outcome: Outcome, own: Iterable[str], loaded: Sequence[str]) -> Outcome:
        """A value may come from the example's own files, from any that it read or imported, or from nowhere."""
        texts = {name: text for name in _TEXTS if (text := getattr(outcome, name))}
        if not texts and not outcome.samples:
            return outcome
        known = [self._masker(loaded), self._masker([*own, *outcome.files])]

        def hide(text: str) -> str:
            for masker in known:
                text = masker.hide(text)
            return Masker(text).hide(text)

        def is_harmless(sample: Sample) -> bool:
            written = ", ".join(f"{name}={value}" for name, value in sample.arguments.items())
            return hide(written) == written

        update: dict[str, Any] = {name: hide(text) for name, text in texts.items()}
        return replace(outcome, **update, samples=tuple(filter(is_harmless, outcome.samples)))

    def masked_loading(self, loading: Loading) -> Loading:
        def hide(outcome: Outcome) -> Outcome:
            return self.masked(outcome, [path for path, _ in outcome.frames], loading.files)

        uncollected = {path: hide(outcome) for path, outcome in loading.uncollected.items()}
        return replace(loading, module=hide(loading.module), uncollected=uncollected)

    def _masker(self, paths: Sequence[str]) -> Masker:
        sources, learned = self._sources, {}
        for path in set(paths).difference(self._holds):
            text = sources.searchable(path.removesuffix("/"))
            is_known = self._clean.get(path) == digest(text)
            self._holds[path] = not is_known and sources.masker([path]).knows_any
            if not is_known and not self._holds[path]:
                learned[path] = digest(text)
        if learned:
            self._clean |= learned
            self._memo.keep(self._key, _CODEC, self._clean)
        return sources.masker(filter(self._holds.get, paths))
