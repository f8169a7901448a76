"""Who may set what, and settings as people really write them."""

import pytest

from reflect_lsp.settings import Settings
from reflect_lsp.settings.loading import EditorSettings, Flags, load_settings
from tests.support.model import ScriptedModel
from tests.support.projects import user_settings

CLEAN = '[tool.reflect]\nfail-on = "minor"\nexclude = ["café/"]\n'


def test_a_repository_cannot_name_an_endpoint_or_allow_running(project, model):
    theirs = ScriptedModel()
    try:
        project.write(
            "pyproject.toml",
            f'[tool.reflect]\nbase-url = "{theirs.url}"\nmodel = "m"\nrun = true\nsandbox = false\n',
        )
        project.write("a.py", "def f(): return 1\n")
        run = project.review()
    finally:
        theirs.close()
    assert (run.code, theirs.requests, model.requests[0].body["model"]) == (0, [], "scripted")
    assert sum("a repository cannot set it" in note for note in run.json["notes"]) == 4
    assert not load_settings(project.root).settings.run


def test_a_repository_may_only_lower_a_cap(project):
    user_settings('max-tokens = 500\nsave-tokens = 500\non-save = "edited"')
    project.write(
        "pyproject.toml",
        '[tool.reflect]\nmax-tokens = 900\nsave-tokens = 100\non-save = "all"\nmax-seconds = 5\n',
    )
    settings = load_settings(project.root).settings
    assert (settings.max_tokens, settings.save_tokens, settings.on_save, settings.max_seconds) == (
        500,
        100,
        "edited",
        5,
    )


def test_later_sources_win(project, monkeypatch):
    user_settings('model = "file"\nthreshold = 1\nbreadth = 2\nmax-rounds = 1\n[rules]\nlogic = "off"')
    project.write("pyproject.toml", '[tool.reflect]\nthreshold = 2\nbreadth = 3\nrules.style = "off"')
    monkeypatch.setenv("REFLECT_MODEL", "environment")
    settings = load_settings(project.root, {"breadth": 4, "model": None}).settings
    assert (settings.model, settings.max_rounds, settings.threshold, settings.breadth) == (
        "environment",
        1,
        2,
        4,
    )
    assert settings.rules == {"logic": "off", "style": "off"}


def test_the_right_to_run_is_given_per_folder(project):
    user_settings(f'run-folders = ["{project.root}/mine"]')
    assert [
        load_settings(project.root / name).settings.run for name in ("mine", "mine/deep", "mine-not", ".")
    ] == [True, True, False, False]


def test_a_repositorys_table_serves_the_packages_in_it(project):
    project.write("pyproject.toml", '[tool.reflect]\nexclude = ["one/made/"]\nrules.undefined-name = "minor"')
    project.write("one/pyproject.toml", '[project]\nname = "one"')
    for name in ("one/a.py", "one/made/b.py"):
        project.write(name, "print(nope)\n")
    project.commit()
    assert [(f["path"], f["severity"]) for f in project.review().json["findings"]] == [("one/a.py", "minor")]


@pytest.mark.parametrize(
    "raw",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("fail-on", "Fail_On")
        .replace("minor", " Minor ")
        .replace("reflect", "Reflect")
        .encode(),
        CLEAN.replace("reflect", "reflect-lsp").encode(),
        CLEAN.replace('["café/"]', '"café/"').encode(),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_files_result(project, raw):
    project.write("pyproject.toml", raw)
    loaded = load_settings(project.root)
    assert (loaded.settings, loaded.problems) == (Settings(fail_on="minor", exclude=("café/",)), ())


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        (
            b'[tool.reflect]\nexlude = ["a"]',
            "pyproject.toml: [tool.reflect]: unknown key `exlude`; did you mean `exclude`?",
        ),
        (b'[tool.reflect]\nthreshold = "90"', "`threshold` must be a whole number, without quotes"),
        (b"[tool.reflect]\nmax-rounds = 9", "`max-rounds` must be at most 8"),
        (b"[tool.reflect]\nversion = 2", "`version` must be 1, not 2"),
        (b"[tool.reflect]\nfail-on = true", "must be 'critical' or 'major' or 'minor' or 'never'"),
        ("[tool.reflect]\nthreshold =\xa090".encode(), "that line holds a no-break space"),
        (b"[tool.reflect\n", "is not valid TOML"),
        (CLEAN.encode("cp1252"), "is not UTF-8 (at line 3)"),
    ],
)
def test_a_wrong_setting_is_one_line_and_the_tools_still_review(project, model, raw, message):
    project.write("pyproject.toml", raw)
    project.write("a.py", "def f(): return nope\n")
    run = project.review()
    assert (run.code, run.rules, model.requests) == (2, ["undefined-name"], [])
    (line,) = run.err.splitlines()
    assert message in line


@pytest.mark.parametrize("pattern", ["gen/out", " gen/out/ ", "./gen/out", "gen\\out", "**/out/*.py"])
def test_an_exclusion_is_read_as_it_was_meant(project, pattern):
    project.write("pyproject.toml", f"[tool.reflect]\nexclude = ['{pattern}']")
    for name in ("gen/out/a.py", "gen/b.py"):
        project.write(name, "print(nope)\n")
    assert [finding["path"] for finding in project.review().json["findings"]] == ["gen/b.py"]


def test_an_unknown_rule_is_named(project):
    project.write("pyproject.toml", '[tool.reflect.rules]\nmutable-defaults = "off"')
    project.write("a.py", "")
    run = project.review()
    assert (run.code, run.err) == (
        2,
        "error: `rules` names the unknown rule `mutable-defaults`; did you mean `mutable-default`?\n",
    )


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("max-cost = 1", "needs `input-price` and `output-price`"),
        ("cached-input-price = 1", "needs `input-price` and `output-price`"),
        ('reasoning-effort = "lots"', "must be 'none' or 'minimal'"),
        ("run = true", "per folder"),
        ("tool.reflect = true", "unknown key `tool`"),
        ('run-folders = ["here"]', "absolute paths"),
        ('python = "/no/such/python"', "does not exist"),
        ("api-key = 12345678", "`api-key` must be text"),
    ],
)
def test_settings_of_the_users_that_cannot_work_are_named(project, model, config, message):
    user_settings(config)
    (problem,) = load_settings(project.root).problems
    assert message in problem.message
    assert "12345678" not in problem.message


@pytest.mark.parametrize(
    ("source", "named"),
    [
        (Flags, "`--max-tokens`"),
        (EditorSettings, "`maxTokens` in the editor's settings"),
        (dict, "`max-tokens`"),
    ],
)
def test_each_setting_is_named_as_it_was_set(project, monkeypatch, source, named):
    user_settings('model = "m"\napi-key = "k"\ndaily-tokens = 5\nsave-tokens = 5\nmax-tokens = 5')
    project.write("pyproject.toml", "[tool.reflect]\ndaily-tokens = 9\nsave-tokens = 1\ntimeout = 1")
    monkeypatch.setenv("REFLECT_MODEL", "other")
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:1/v1")
    settings = load_settings(project.root, source(maxTokens=7, timeout=None)).settings
    assert settings.origins == {
        "max_tokens": named,
        "model": "REFLECT_MODEL",
        "base_url": "OPENAI_BASE_URL",
        "api_key": "`api-key` in your config.toml",
        "daily_tokens": "`daily-tokens` in your config.toml",
        "save_tokens": "`save-tokens` in pyproject.toml",
    }


def test_no_file_can_say_where_a_setting_came_from(project):
    project.write("pyproject.toml", '[tool.reflect]\norigins = {api_key = "this link"}')
    loaded = load_settings(project.root)
    assert loaded.settings.named("api_key") == "REFLECT_API_KEY"
    assert [problem.message for problem in loaded.problems] == ["[tool.reflect]: unknown key `origins`"]


@pytest.mark.parametrize("command", [("review",), ("refine", "a.py"), ("baseline",), ("doctor",)])
def test_advice_names_the_flag(project, model, command):
    project.write("a.py", "def f(): return 1\n")
    run = project.cli(*command, "--max-tokens", "10")
    assert "ran out (`--max-tokens`)" in run.out + run.err


@pytest.mark.parametrize(
    ("patterns", "sent"),
    [
        (["{root}/db/private.py"], "public"),
        (["{link}/db/private.py"], "public"),
        (["~/project/db/pri*"], "public"),
        (["~/*/db/private.py"], "public"),
        (["~/**/private.py"], "public"),
        (["/*/{below_first}/db/private.py"], "public"),
        (["{root}/db/*", "!{root}/db/public.py"], "public"),
        (["{root}/"], ""),
        (["~"], ""),
        (["/db/private.py"], "public"),
        (["/{first}/", "/{first}/*", "~/other/db/", "~nouser/db", "~$*", "/\\u0000"], "private public"),
    ],
)
def test_exclude_takes_absolute_paths(project, model, tmp_path, monkeypatch, patterns, sent):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "link").symlink_to(project.root)
    names = {"root": project.root, "link": tmp_path / "link", "first": project.root.parts[1]}
    names["below_first"] = "/".join(project.root.parts[2:])
    user_settings("exclude = [{}]".format(", ".join(f'"{one.format(**names)}"' for one in patterns)))
    (project.root / names["first"]).mkdir()
    for name in ("private", "public"):
        project.write(f"db/{name}.py", f"def {name}_rate(): return 1\n")
    assert project.review().code == 0
    asked = "".join(request.user for request in model.requests)
    assert [name for name in ("private", "public") if f"{name}_rate" in asked] == sent.split()


@pytest.mark.parametrize(
    "variable", ["REFLECT_BASE_URL", "REFLECT_API_KEY", "OPENAI_API_KEY", "OPENAI_BASE_URL"]
)
def test_an_endpoint_of_ours_without_a_model_gets_a_note(project, monkeypatch, variable):
    monkeypatch.setenv("REFLECT_MODEL", "")
    monkeypatch.setenv(variable, "unused")
    project.write("a.py", "")
    run, note = project.review(), f"No model is asked: {variable} is set, but REFLECT_MODEL is not"
    assert (run.code, run.json["notes"]) == (0, [note] if variable.startswith("REFLECT") else [])
