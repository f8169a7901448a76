"""In which order the model is asked, and how soon."""

import asyncio

from reflect_lsp.review.model.briefs import Briefing
from tests.support.model import claim
from tests.support.projects import user_settings


def function(name, step=1):
    return f"def {name}(items):\n    return [item + {step} for item in items]\n"


def test_the_first_request_does_not_wait_for_the_last_file(project, model, monkeypatch):
    for name in ("first", "last"):
        project.write(f"{name}.py", function(name))
    model.flags(claim("first", "item + 1"), claim("last", "item + 1"))
    of_file = Briefing.of_file

    async def once_a_request_is_out(briefing, target):
        if target.snapshot.path.name == "last.py":
            await asyncio.to_thread(model.wait_for, "critique")
        return await of_file(briefing, target)

    monkeypatch.setattr(Briefing, "of_file", once_a_request_is_out)
    report = project.review().json
    assert [finding["symbol"] for finding in report["findings"]] == ["first", "last"]
    assert (report["status"], report["usage"]["units_reviewed"]) == ("complete", 2)


def test_what_changed_is_asked_about_first_and_together(project, model):
    user_settings("concurrency = 1")
    for name in "abcd":
        project.write(f"{name}.py", function(name))
    project.commit()
    for name in "bd":
        project.write(f"{name}.py", function(name, 2))
    project.review()
    assert [request.symbols for request in model.asked("critique")] == [["b", "d"], ["a"], ["c"]]


def test_a_review_sends_what_its_dry_run_counted_though_files_repeat(project, model):
    for number in range(40):
        project.write(f"copy{number}.py", function("same"))
    counted = project.review("--dry-run").json["estimate"]["requests"]
    project.review()
    assert len(model.asked("critique")) == counted
