"""Telling the user what a review could not do, once."""

from collections.abc import Sequence

from reflect_lsp.app.languages import LANGUAGES
from reflect_lsp.app.project import Project
from reflect_lsp.critique.standing import MODEL, critic_of
from reflect_lsp.findings import Failure, Report
from reflect_lsp.server.editor import Editor

_OWN_WORDS = ("settings", "reader")


def sentence_of(failure: Failure, project: Project) -> str:
    """The reason comes first, since an editor cuts a long message."""
    name = project.relative(failure.path) if failure.path else ""
    if failure.critic in _OWN_WORDS:
        return ": ".join(filter(None, [name, failure.message]))
    return (
        f"{failure.message.rstrip('.')}. The review of {name or 'this code'} is incomplete ({failure.critic})"
    )


def tell(editor: Editor, project: Project, failures: Sequence[Failure], report: Report, asked: bool) -> None:
    """Each problem is said once, until it goes away, unless the user `asked` for this review."""
    said = set()
    for failure in failures:
        editor.log(sentence := sentence_of(failure, project))
        # An endpoint words the same trouble anew each time, so only its kind counts.
        topic = project.root, critic_of(failure)
        trouble = failure.message if failure.kind == "usage" else failure.kind
        if editor.is_news(topic, trouble) or (asked and (topic, trouble) not in said):
            editor.warn(f"{sentence}; the tools go on" if failure.kind == "daily-cap" else sentence)
        said.add((topic, trouble))
    worked = {*_OWN_WORDS, *(tool for name in project.toolchains for tool in LANGUAGES[name].analysers)}
    if report.usage.units_reviewed:
        worked.add(MODEL)
    for critic in worked - set(map(critic_of, failures)):
        editor.settle((project.root, critic))
    for note in report.notes:
        if editor.is_news((project.root, "notes"), note):
            editor.say(note)
