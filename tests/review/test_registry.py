"""A critic engine is one function and one line of the registry."""

from reflect_lsp.critique.context import Critic
from reflect_lsp.critique.driver import CRITICS
from reflect_lsp.findings import Finding, Report
from reflect_lsp.text import Span


async def flag_tabs(context, job):
    for snapshot in job.snapshots:
        if (at := snapshot.data.find(b"\t")) >= 0:
            yield Report(
                (
                    Finding(
                        snapshot, Span(at, at + 1), "tabs", "tabs", "tab", "style", "major", "tool", "A tab"
                    ),
                )
            )


def test_a_new_critic_is_gated_dismissed_and_compared_with_the_base_like_any_other(project, request):
    critic = Critic("tabs", "analysis", flag_tabs)
    CRITICS.append(critic)
    request.addfinalizer(lambda: CRITICS.remove(critic))
    project.write("old.py", b"if 1:\n\tx = 1\n")
    project.commit()
    project.write("new.py", b"if 2:\n\ty = 1\n")
    assert project.review().rules == ["tab", "tab"]
    (new,) = project.review("--diff", "main").json["findings"]
    assert new["path"] == "new.py"
    project.cli("dismiss", new["id"])
    assert project.review("--diff", "main").code == 0
