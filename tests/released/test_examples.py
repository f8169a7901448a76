"""The examples in the manual of version 0.2.0 still do what it says."""

import shlex

import pytest

import reflect_lsp
from tests.released import samples

LATER_FLAGS = {
    "review": "--keep-proof --languages --run-env-file --run-ports --run-sockets --run-variables --test-command",
    "baseline": "--prune",
    "comment": "--commit --directory --name --pull-request --repository --shards",
    "critics tree": "--language",
    "eval": "--case --clones --requests",
    "mcp": "--project --run",
}


@pytest.fixture
def shop(project):
    project.write("shop/cart.py", "")
    project.commit()
    project.git("update-ref", "refs/remotes/origin/main", "HEAD")
    project.write("shop/cart.py", "\n" * 11 + samples.CART)
    return project


@pytest.mark.parametrize(
    ("command", "code", "said"),
    [
        ("review --diff main", 1, "1 new finding"),
        ("review shop/cart.py --lines 10-40", 1, "mutable-default"),
        ("review --fix", 0, "1 fixed"),
        ("review --diff main --dry-run", 0, "1 request"),
        ("review --diff origin/main --languages python,typescript,go", 1, "mutable-default"),
        ("review --diff origin/main --settings-from-base --suggest --output sarif=reflect.sarif", 1, "= fix"),
        ("refine shop/cart.py --lines 10-40", 0, "Nothing is written without --write"),
        ("baseline", 0, "Accepted 1 finding"),
        ("baseline --prune", 0, "Nothing to drop"),
        ("dismiss --list", 0, "Nothing is dismissed"),
        ("critics list typescript go", 0, "built in"),
        ("critics new team", 0, "team.toml"),
        ("critics tree 'print(total, end=\"\")'", 0, "keyword_argument"),
        ("cache clear", 0, "Removed"),
        ("stats", 0, "Nothing is recorded"),
    ],
)
def test_a_command(shop, command, code, said):
    run = shop.cli(*shlex.split(command))
    assert (run.code, run.err) == (code, "")
    assert said in run.out


@pytest.mark.parametrize(("command", "flags"), LATER_FLAGS.items(), ids=list(LATER_FLAGS))
def test_a_command_keeps_the_flags_that_came_after_the_recording(project, command, flags):
    assert set(flags.split()) <= set(project.cli(*command.split(), "--help").out.split())


def test_the_library(shop, model):
    report = reflect_lsp.review("shop/", suggest=True, settings={"model": "gpt-5"})
    assert [(f.path.name, f.line, f.rule, f.grounding, f.fix.source) for f in report.findings] == [
        ("cart.py", 11, "mutable-default", "tool", "ruff")
    ]
    (finding,) = reflect_lsp.report_json(report)["findings"]
    assert (finding["patch"], len(finding["fix"]["edits"])) == (None, len(report.findings[0].fix.edits))
    assert [set(evidence) for evidence in finding["evidence"]] == [{"kind", "text"}]
    result = reflect_lsp.refine("shop/cart.py", lines=(10, 40))
    assert (result.stop_reason, result.patch.results[0].text) == ("approved", result.text)
    assert "+    if items is None:" in result.diff


def test_every_public_name_is_there():
    assert all(getattr(reflect_lsp, name) for name in reflect_lsp.__all__)
    assert not hasattr(reflect_lsp, "Batch")
