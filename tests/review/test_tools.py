"""ruff and ty as critics."""

import asyncio
import venv
from subprocess import DEVNULL, PIPE

import pytest

import reflect_lsp
from reflect_lsp.languages.servers.client import Connection
from reflect_lsp.processes import spawn
from tests.benchmarks.findings import bugs_in, sharpness


def test_two_tools_that_report_one_fault_give_one_finding(project):
    report = project.check("""
        def total(items):
            return sum(itmes)
            #          ^^^^^ undefined-name
    """)
    assert [evidence.kind for evidence in report.findings[0].evidence] == ["ruff", "ty"]


def test_a_forgotten_await_is_found(project):
    project.check("""
        async def save(order): ...
        async def close(order):
            save(order)
            #^^^^^^^^^^ unused-coroutine
    """)


def test_style_is_left_alone(project):
    project.check("""
        import os, sys
        def f( l ):
            unused = lambda: 1
            if l == None: return   True
    """)


def test_the_everyday_bugs_are_found_and_their_working_forms_are_not(project):
    shortfalls = sharpness(project, bugs_in("everyday_bugs.toml"))
    assert not any(shortfalls.values()), shortfalls


def test_the_built_in_critics_pass_their_own_examples(project):
    run = project.cli("critics", "test", "bugs", "types", "security")
    assert (run.code, run.out.count("\n")) == (0, 1), run.out
    assert int(run.out.split()[0]) > 60


def test_a_syntax_error_is_one_critical_finding(project):
    project.write("a.py", "def f(:\n    return (1\n\nx = = 2\n")
    run = project.review()
    assert (run.code, run.rules, run.json["findings"][0]["severity"]) == (1, ["syntax-error"], "critical")


def test_syntax_is_judged_for_the_projects_python(project):
    project.write("a.py", "type Id = int\n")
    project.write("pyproject.toml", '[project]\nname = "a"\nrequires-python = ">=3.12"\n')
    assert project.review().rules == []
    project.write("pyproject.toml", '[project]\nname = "a"\nrequires-python = ">=3.10"\n')
    assert project.review().rules == ["syntax-error"]


def test_missing_packages_give_one_note_and_a_missing_module_of_our_own_a_finding(project):
    project.write("shop/__init__.py", "")
    report = project.check("""
        import not_installed, nor_this.part
        from absent import *
        import shop.gone
        #      ^^^^^^^^^ unknown-import
        try:
            from os import newer
        except ImportError:
            newer = None
        print(not_installed.anything, starred)
    """)
    (note,) = report.notes
    assert "absent, nor_this, not_installed" in note


def test_packages_are_resolved_in_the_projects_environment(project):
    venv.create(project.root / ".venv")
    packages = next(project.root.glob(".venv/lib/python*/site-packages"))
    (packages / "billing.py").write_text("def charge(cents: int): ...\nprint(undefined_in_a_package)\n")
    project.write("a.py", "import billing\nbilling.charge()\n")
    run = project.review()
    assert (run.rules, run.json["notes"]) == (["wrong-arguments"], [])


def test_unsaved_text_is_reviewed_in_place_of_the_file(project):
    path = project.write("a.py", "print(on_disk)\n")
    report = reflect_lsp.review(path, text="len(1, 2)\nprint(unsaved)\n")
    assert [finding.snapshot.slice(finding.span) for finding in report.findings] == ["1", "2", "unsaved"]


@pytest.mark.parametrize(
    "comment",
    [
        "noqa",
        "noqa: F821",
        "type: ignore",
        "type: ignore[name-defined]",
        "ty: ignore[unresolved-reference]",
        "reflect: ignore",
        "reflect: ignore[other, undefined-name]",
        "Reflect:Ignore[F821]",
    ],
)
def test_a_comment_silences_a_fault_for_both_tools(project, comment):
    project.check(f"print(nope)  # {comment}\n")


def test_a_silenced_claim_still_bears_on_the_others(project):
    report = project.check("""
        import absent_package  # type: ignore[import-untyped]
        def label(count: int, size: int):
            count = "many"  # type: ignore[assignment]
            print(count.upper(), size.upper(), "# type: ignore[attr-defined]")
            #                    ^^^^^^^^^^ unknown-attribute
    """)
    assert "Not installed, so their uses are not type-checked: absent_package" in report.notes[0]


def test_a_silenced_return_of_a_coroutine_is_not_blamed_on_its_call(project):
    project.check("""
        async def count() -> int:
            return 1
        async def later() -> int:
            pending = count()
            return pending  # type: ignore[return-value]
    """)


@pytest.mark.parametrize(("code", "lines"), [("unused-ignore-comment", [6]), ("*", [5, 6])])
def test_a_teams_rule_may_need_the_checks_of_ty_that_no_rule_names(project, code, lines):
    project.write(".reflect/critics/team.toml", f'[[rule]]\nid = "ours"\nty = ["{code}"]\n')
    project.write(
        "kinds.py",
        """
        from typing import final
        @final
        class Base: ...
        class Excused(Base): ...  # ty: ignore[subclass-of-final-class]
        class Wrong(Base): ...
        class Plain: ...  # ty: ignore[subclass-of-final-class]
        """,
    )
    assert [finding["range"]["start"]["line"] for finding in project.review().json["findings"]] == lines


def test_each_file_of_a_batch_gets_its_own_findings_from_ruff(project):
    names = ["a/__init__.py", "a/source.py", "b/__init__.py", "b/source1.py", "b/typed.pyi"]
    for number, name in enumerate(names):
        project.write(name, b"\n" * number + b"table = {1: 1, 1: 2}\n")
    findings = project.review(*names).json["findings"]
    assert [(f["path"], f["range"]["start"]["line"]) for f in findings] == list(
        zip(names, range(1, 6), strict=True)
    )


@pytest.mark.parametrize(
    "rest", ["  # noqa: E501", "  # reflect: ignore[mutable-default]", ', "# reflect: ignore"']
)
def test_a_comment_for_something_else_silences_nothing(project, rest):
    project.check(f"print(nope){rest}\n#     ^^^^ undefined-name\n")


@pytest.mark.parametrize(
    ("name", "config", "expected"),
    [
        ("pyproject.toml", '[tool.ruff.lint]\nignore = ["B006"]', ["undefined-name"]),
        ("pyproject.toml", '[tool.ruff]\nextend-ignore = ["F"]', ["mutable-default"]),
        (
            "ruff.toml",
            'lint.ignore = ["B"]\nlint.extend-select = ["B006"]',
            ["mutable-default", "undefined-name"],
        ),
        ("ruff.toml", 'lint.ignore = ["BLE", "FA"]', ["mutable-default", "undefined-name"]),
        (".ruff.toml", '[lint.per-file-ignores]\n"**/{tools,docs}/*" = ["ALL"]', []),
        (
            "ruff.toml",
            '[lint.per-file-ignores]\n"make_*.py" = ["F821"]\n"other.py" = ["B"]',
            ["mutable-default"],
        ),
        ("ruff.toml", '[lint.per-file-ignores]\n"!src/**" = ["B006"]', ["undefined-name"]),
        ("ruff.toml", 'extend = "base.toml"', ["undefined-name"]),
        ("ruff.toml", 'builtins = ["nope"]', ["mutable-default"]),
        (
            "ruff.toml",
            'required-version = "==0.1.0"\nfix-only = true\nexclude = ["tools"]\nforce-exclude = true',
            ["mutable-default", "undefined-name"],
        ),
    ],
)
def test_the_projects_ruff_settings_silence_rules_and_change_nothing_else(project, name, config, expected):
    source = "def f(a=[]):\n    return nope\n"
    project.write("base.toml", 'lint.ignore = ["B006"]')
    project.write(name, config)
    project.write("tools/make_a.py", source)
    assert project.review().rules == expected
    assert project.read("tools/make_a.py") == source


@pytest.mark.parametrize("config", ['exclude = ["dist"]', 'include = ["src"]'])
def test_a_file_that_ty_would_exclude_does_not_look_clean(project, config):
    project.write("pyproject.toml", f"[tool.ty.src]\n{config}\n")
    project.write("dist/a.py", "len()\n")
    assert project.review("dist/a.py").rules == ["wrong-arguments"]


def test_settings_switch_a_rule_off_or_change_its_severity(project):
    project.write("pyproject.toml", '[tool.reflect.rules]\nB006 = "off"\nundefined_name = "Minor"\n')
    project.write("a.py", "def f(a=[]):\n    return nope\n")
    run = project.review()
    assert (run.code, [(f["rule"], f["severity"]) for f in run.json["findings"]]) == (
        0,
        [("undefined-name", "minor")],
    )


def test_a_file_that_crashes_a_tool_fails_alone(project):
    project.write("a.py", "print(nope)\n")
    project.write("deep.py", "x = " + " + ".join(["1"] * 60000) + "\n")
    project.write("z.py", "len()\n")
    run = project.review()
    assert (run.code, run.rules) == (3, ["undefined-name", "wrong-arguments"])
    assert {failure["path"] for failure in run.json["failures"]} == {"deep.py"}


async def test_a_server_is_dead_as_soon_as_its_output_ends():
    process = await spawn(["sh", "-c", "exec sleep 600 >&-"], None, None, stdin=PIPE, stderr=DEVNULL)
    connection = Connection("ty", process, print)
    while not process.stdout.at_eof():
        await asyncio.sleep(0)
    was_alive = connection.alive
    await connection.close()
    assert not was_alive


def test_a_name_that_is_probed_for_is_not_undefined(project):
    project.check("""
    try:  # only in a notebook
        shell = __IPYTHON__
    except (ImportError, NameError):
        shell = nope
        #       ^^^^ undefined-name
    """)
