"""Hiding credentials in what a run reports, before any of it is shown, sent or stored."""

from collections.abc import Iterable, Sequence

from reflect_lsp.languages.python.runner.outcomes import Loading, Outcome, Sample
from reflect_lsp.languages.python.runner.sources import Sources
from reflect_lsp.text.masking import Masker

_TEXTS = ("case", "message", "call", "actual", "expected", "arguments_after")


def masked(outcome: Outcome, sources: Sources, own: Iterable[str], loaded: Sequence[str]) -> Outcome:
    """A value may come from the example's own files, from any that it read or imported, or from nowhere."""
    texts = {name: text for name in _TEXTS if (text := getattr(outcome, name))}
    if not texts and not outcome.samples:
        return outcome
    known = [sources.masker(loaded), sources.masker([*own, *outcome.files])]

    def hide(text: str) -> str:
        for masker in known:
            text = masker.hide(text)
        return Masker(text).hide(text)

    def is_harmless(sample: Sample) -> bool:
        written = ", ".join(f"{name}={value}" for name, value in sample.arguments.items())
        return hide(written) == written

    update = {name: hide(text) for name, text in texts.items()}
    return outcome.model_copy(update={**update, "samples": tuple(filter(is_harmless, outcome.samples))})


def masked_loading(loading: Loading, sources: Sources) -> Loading:
    def hide(outcome: Outcome) -> Outcome:
        return masked(outcome, sources, [path for path, _ in outcome.frames], loading.files)

    uncollected = {path: hide(outcome) for path, outcome in loading.uncollected.items()}
    return loading.model_copy(update={"module": hide(loading.module), "uncollected": uncollected})
