"""What `--diff` reports, and what it leaves out."""

import shutil
import venv

import pytest

import reflect_lsp
from reflect_lsp.languages.python.language import PythonToolchain
from reflect_lsp.repo import WorkTree
from tests.ci.samples import CALLER, MUTABLE, NEW_BUG, OLD_BUG, PRICES, PRICES_WITH_TAX, TOTAL, found, notes
from tests.support.model import claim

BROKEN_CALL = ("cart.py", "total", "wrong-arguments")


@pytest.mark.parametrize("committed", [True, False])
def test_only_the_new_bug_is_reported(branch, committed):
    project = branch({"a.py": OLD_BUG, "b.py": OLD_BUG})
    project.write("a.py", f"{NEW_BUG}\n\n{OLD_BUG}")
    if committed:
        project.commit()
    run = project.review("--diff", "main")
    assert (run.code, found(run), run.json["files"]) == (1, [("a.py", "new", MUTABLE)], 1)


def test_what_main_gained_since_is_not_the_change(branch):
    project = branch({"a.py": OLD_BUG})
    project.git("switch", "--quiet", "main")
    project.write("a.py", "x = 1\n")
    project.commit()
    project.git("switch", "--quiet", "work")
    run = project.review("--diff", "main")
    assert (run.code, found(run)) == (0, [])
    assert notes(run) == f"Nothing is changed since {project.git('rev-parse', 'work')[:10]}"


def test_a_caller_in_an_untouched_file_is_found_and_its_old_leads_are_not(branch):
    project = branch({"prices.py": PRICES, "cart.py": CALLER + "\n\ndef wrong():\n    return price()\n"})
    project.write("prices.py", PRICES_WITH_TAX)
    assert found(project.review("--diff", "main")) == [BROKEN_CALL]


def test_a_caller_is_found_through_a_module_in_between(branch):
    project = branch(
        {
            "prices.py": PRICES,
            "shop.py": "from prices import price as cost\n\n__all__ = ['cost']\n",
            "cart.py": "from shop import cost\n\n\ndef total():\n    return cost('a')\n",
        }
    )
    project.write("prices.py", PRICES_WITH_TAX)
    assert found(project.review("--diff", "main")) == [BROKEN_CALL]


@pytest.mark.parametrize("module", ["prices", "shop.prices"])
@pytest.mark.parametrize("how", ["rm", "mv"])
def test_an_import_of_a_module_that_is_gone_is_found(branch, module, how):
    file = module.replace(".", "/") + ".py"
    project = branch({file: PRICES, "shop/__init__.py": "", "cart.py": CALLER.replace("prices", module)})
    project.git(how, file, *["costs.py"] * (how == "mv"))
    assert found(project.review("--diff", "main")) == [("cart.py", "<module>", "unknown-import")]


def test_an_added_module_is_absent_from_the_base(branch):
    project = branch({"cart.py": CALLER})
    project.write("prices.py", PRICES_WITH_TAX)
    assert found(project.review("--diff", "main")) == [BROKEN_CALL]


@pytest.mark.parametrize("stub", ["prices.pyi", "prices-stubs/__init__.pyi"])
def test_a_changed_stub_breaks_a_caller(branch, stub):
    project = branch({stub: "def price(item): ...\n", "cart.py": CALLER})
    project.write(stub, "def price(item, tax): ...\n")
    assert found(project.review("--diff", "main")) == [BROKEN_CALL]


@pytest.mark.parametrize("route", ["editable install", "PYTHONPATH"])
def test_the_base_does_not_see_the_work_tree_by_another_route(branch, monkeypatch, route):
    project = branch(
        {
            ".gitignore": ".venv\n",
            "lib/pyproject.toml": "",
            "lib/src/prices.py": PRICES,
            "app/pyproject.toml": "",
            "app/cart.py": CALLER + "\n\nimport installed\n\ninstalled.absent\n",
        }
    )
    venv.create(project.root / ".venv")
    (site,) = project.root.glob(".venv/lib/*/site-packages")
    (site / "installed.py").write_text("")
    if route == "PYTHONPATH":
        monkeypatch.setenv("PYTHONPATH", str(project.root / "lib/src"))
    else:
        (site / "lib.pth").write_text(f"{project.root}/lib/src\n")
    project.write("lib/src/prices.py", PRICES_WITH_TAX)
    assert found(project.review("--diff", "main")) == [("app/cart.py", "total", "wrong-arguments")]


@pytest.mark.parametrize("module", ["prices", "generated.prices"])
def test_a_generated_module_is_on_both_sides(branch, module):
    ignored = "prices.py\ngenerated/\n"
    project = branch({".gitignore": ignored, "cart.py": CALLER.replace("prices", module), "a.py": ""})
    project.write(module.replace(".", "/") + ".py", PRICES_WITH_TAX)
    project.write("a.py", "x = 1\n")
    assert found(project.review("--all")) == [BROKEN_CALL]
    assert found(project.review("--diff", "main")) == []


QUERY = 'def find(db, name):\n    return db.execute(f"select a from t where n = {name}")\n'
FILLER = "def other():\n    return 1\n"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        pytest.param(f"{OLD_BUG}\n\n{FILLER}", {"a.py": f"{FILLER}\n\n{OLD_BUG}"}, id="moved down"),
        pytest.param(OLD_BUG, {"a.py": OLD_BUG.replace("old", "renamed")}, id="function renamed"),
        pytest.param(OLD_BUG, {"a.py": OLD_BUG.replace("[])", "[], more=0)")}, id="statement edited"),
        pytest.param(OLD_BUG, {"a.py": OLD_BUG.replace("(items=[])", "(\n    items=[],\n)")}, id="wrapped"),
        pytest.param(OLD_BUG, {"a.py": OLD_BUG.replace("\n", "\r\n").encode()}, id="line ends"),
        pytest.param(QUERY, {"a.py": QUERY.replace("select a", "select b")}, id="string reworded"),
        pytest.param(OLD_BUG, {"b.py": OLD_BUG}, id="file renamed"),
        pytest.param("def broken(:\n", {"b.py": "def broken(:\n"}, id="broken file renamed"),
        pytest.param(f"{OLD_BUG}\n\n{FILLER}", {"a.py": FILLER, "sub/b.py": OLD_BUG}, id="to another file"),
    ],
)
def test_an_old_finding_stays_out(branch, before, after):
    project = branch({"a.py": before})
    (project.root / "a.py").unlink()
    for name, content in after.items():
        project.write(name, content)
    project.commit()
    assert len(found(project.review("--all"))) == 1
    assert found(project.review("--diff", "main")) == []


def test_a_copy_of_an_old_bug_is_new(branch):
    project = branch({"a.py": "def f():\n    x = 1\n    print(x, missing)\n"})
    project.write("a.py", "def f():\n    print(0, missing)\n    x = 1\n    print(x, missing)\n")
    project.write("b.py", "def f():\n    x = 1\n    print(x, missing)\n")
    findings = project.review("--diff", "main").json["findings"]
    assert [(f["path"], f["range"]["start"]["line"]) for f in findings] == [("a.py", 2), ("b.py", 3)]


def test_one_bug_in_place_of_another_is_new(branch):
    project = branch({"a.py": "def f():\n    return missing\n"})
    project.write("a.py", "def f():\n    return absent\n")
    assert found(project.review("--diff", "main")) == [("a.py", "f", "undefined-name")]


def test_a_change_to_a_file_that_does_not_parse_is_not_clean(branch):
    project = branch({"a.py": "def broken(:\n", "b.py": "def broken(:\n"})
    project.write("a.py", f"def broken(:\n\n\n{NEW_BUG}")
    assert ("a.py", "syntax-error") in [
        (path, rule) for path, _, rule in found(project.review("--diff", "main"))
    ]
    assert found(project.review("--diff", "main", "b.py")) == []


def test_the_model_sees_changed_units_and_is_heard_on_changed_lines(branch, model):
    project = branch({"a.py": f"{TOTAL}\n\n{FILLER}", "b.py": TOTAL})
    project.write("a.py", f"{FILLER}\n\n{TOTAL.replace('result = 0', 'result = 1')}")
    old, new = claim("total", "len(items) - 1", message="Old"), claim("total", "result = 1", message="New")
    model.flags(old | {"confidence": 0.7}, new | {"confidence": 0.7})
    run = project.review("--diff", "main", "--goal", "Start at one")
    assert [finding["message"] for finding in run.json["findings"]] == ["New"]
    (request,) = model.asked("critique")
    assert (request.symbols, "Start at one" in request.user) == (["total"], True)
    assert len(model.asked("verdict")) == 1


def test_a_model_finding_that_borders_a_deletion_is_new(branch, model):
    project = branch({"a.py": TOTAL.replace("    result = 0\n", "    count += 1\n    result = 0\n")})
    project.write("a.py", TOTAL)
    model.flags(claim("total", "len(items) - 1", message="Borders"), claim("total", "return result"))
    assert [finding["message"] for finding in project.review("--diff", "main").json["findings"]] == [
        "Borders"
    ]


def test_code_that_only_moved_costs_nothing(branch, model):
    project = branch({"a.py": f"{TOTAL}\n\n{FILLER}", "c.py": PRICES})
    project.write("a.py", FILLER)
    project.write("b.py", TOTAL)
    project.git("mv", "c.py", "d.py")
    assert (project.review("--diff", "main").code, model.requests) == (0, [])


def test_a_rerun_makes_no_request_even_under_another_path(branch, model, tmp_path, monkeypatch):
    project = branch({"a.py": FILLER})
    project.write("b.py", TOTAL)
    model.flags(claim("total", "len(items) - 1", confidence=0.7))
    first = project.review("--diff", "main")
    monkeypatch.chdir(shutil.copytree(project.root, tmp_path / "elsewhere"))
    again = project.review("--diff", "main")
    assert (first.json["usage"]["requests"], again.json["usage"]["requests"]) == (2, 0)
    assert again.json["findings"] == first.json["findings"] != []


def test_a_failing_example_is_reported_in_changed_code_alone(branch):
    double = 'def {}(x):\n    """\n    >>> {}(3)\n    6\n    """\n    return x {} 2\n'
    old = double.format("old", "old", "+")
    project = branch({"a.py": f"{old}\n\n{double.format('new', 'new', '*')}"})
    project.write("a.py", f"{old}\n\n{double.format('new', 'new', '-')}")
    assert found(project.review("--diff", "main", "--run", "--no-sandbox")) == [
        ("a.py", "new", "failing-doctest")
    ]


def test_fix_mends_the_new_bug_and_leaves_the_old_one(branch):
    project = branch({"a.py": OLD_BUG})
    project.write("a.py", f"{NEW_BUG}\n\n{OLD_BUG}")
    run = project.review("--diff", "main", "--fix")
    assert (run.code, found(run), len(run.json["fixed"])) == (0, [], 1)
    assert "seen=None" in project.read("a.py")
    assert project.read("a.py").endswith(OLD_BUG)


def test_a_change_of_prose_has_no_code_judged_again(branch):
    project = branch({"a.py": OLD_BUG, "unreadable.py": b"\0"})
    project.write("README.md", "Hello")
    run = project.review("--diff", "main")
    assert (run.code, run.json["findings"], run.json["failures"]) == (0, [], [])


def test_a_changed_file_that_cannot_be_read_is_a_failure(branch):
    project = branch({"a.py": OLD_BUG})
    project.write("a.py", b"\0")
    assert project.review("--diff", "main").code == 3


def test_a_changed_file_that_we_may_not_open_is_a_failure_and_no_crash(branch, monkeypatch):
    project, read = branch({"a.py": OLD_BUG, "b.py": FILLER}), WorkTree.read

    def refusing(self, path, *limit):
        if path.name == "a.py":
            raise PermissionError(13, "Permission denied")
        return read(self, path, *limit)

    project.write("a.py", FILLER)
    project.write("b.py", NEW_BUG)
    monkeypatch.setattr(WorkTree, "read", refusing)
    run = project.review("--diff", "main")
    assert (run.code, run.rules) == (3, [MUTABLE]) and "a.py: cannot be read: Permission denied" in run.err


def test_the_library_takes_the_same_arguments(branch):
    project = branch({"a.py": OLD_BUG})
    report = reflect_lsp.review("a.py", text=f"{OLD_BUG}\n\n{NEW_BUG}", diff="main")
    assert [finding.symbol for finding in report.findings] == ["new"]
    assert project.read("a.py") == OLD_BUG
    with pytest.raises(reflect_lsp.UsageError, match="no commit `mian`"):
        reflect_lsp.review(diff="mian")


@pytest.fixture
def asked(monkeypatch):
    """The text of each file that ty is asked about."""
    texts, analyse = [], PythonToolchain.analyse

    async def noting(self, tool, snapshots, review):
        texts.extend(snapshot.text for snapshot in snapshots if tool == "ty")
        return await analyse(self, tool, snapshots, review)

    monkeypatch.setattr(PythonToolchain, "analyse", noting)
    return texts


def test_a_rerun_starts_no_tool_and_the_bases_results_outlive_an_edit(branch, asked):
    before = f"import absent\n{OLD_BUG}"
    project = branch({"a.py": before, "b.py": PRICES})
    project.write("a.py", after := f"{before}\n\n{FILLER}")
    first = project.review("--diff", "main").json
    assert (asked, first["findings"]) == ([after, before], []) and "absent" in first["notes"][0]
    assert (project.review("--diff", "main").json, asked) == (first, [after, before])
    project.write("b.py", NEW_BUG)
    reports = [project.review("--diff", "main") for _ in range(2)]
    assert found(reports[0]) == [("b.py", "new", MUTABLE)] and reports[0].json == reports[1].json
    assert asked.count(before) == 1


def test_the_first_import_of_an_installed_package_keeps_the_cache_and_a_reinstall_does_not(branch, asked):
    project = branch({".gitignore": ".venv\n", "cart.py": ""})
    venv.create(project.root / ".venv")
    (site,) = project.root.glob(".venv/lib/*/site-packages")
    module = project.write(site / "prices/__init__.py", PRICES)
    project.write("cart.py", CALLER)
    assert found(project.review("--diff", "main")) == []
    for folder in (site, module.parent):
        (folder / "__pycache__").mkdir()
    assert (found(project.review("--diff", "main")), asked) == ([], [CALLER])
    module.write_text(PRICES_WITH_TAX)
    assert len(found(project.review("--diff", "main"))) == 1


def test_a_rerun_sees_a_package_that_was_copied_in_without_an_installer(branch):
    project = branch({".gitignore": ".venv\n", "cart.py": ""})
    venv.create(project.root / ".venv")
    (site,) = project.root.glob(".venv/lib/*/site-packages")
    project.write(site / "prices.py", PRICES)
    project.write("cart.py", CALLER)
    assert found(project.review("--diff", "main")) == []
    project.write(site / "prices-stubs/__init__.pyi", "def price(item, tax): ...\n")
    assert found(project.review("--diff", "main")) == [BROKEN_CALL]


@pytest.mark.parametrize("route", ["installed", "editable", "ignored", "rule"])
def test_a_rerun_sees_what_changed_outside_the_change(branch, tmp_path, route):
    project = branch({".gitignore": ".venv\nprices.py\n.reflect\n", "cart.py": ""})
    venv.create(project.root / ".venv")
    (site,) = project.root.glob(".venv/lib/*/site-packages")
    (tmp_path / "outside").mkdir()
    (site / "outside.pth").write_text(f"{tmp_path}/outside\n")
    module = {"editable": tmp_path / "outside", "ignored": project.root}.get(route, site) / "prices.py"
    module.write_text(PRICES)
    project.write("cart.py", f"{CALLER}print(1)\n")
    assert found(project.review("--diff", "main")) == []
    if route == "rule":
        project.write(".reflect/critics/team.toml", '[[rule]]\nid = "no-print"\nruff = ["T201"]\n')
    else:
        module.write_text(PRICES_WITH_TAX)
    assert len(found(project.review("--diff", "main"))) == 1


def test_an_attribute_that_the_change_no_longer_sets_is_missing(branch):
    start = "\n\ndef start(job: Job):\n    job.started = True\n"
    user = "from jobs import Job\n\n\ndef show(job: Job):\n    return job.started\n"
    project = branch({"jobs.py": f"class Job: ...\n{start}", "show.py": user})
    project.write("show.py", f"{user}\n\n{FILLER}")
    assert found(project.review("--diff", "main")) == []
    project.write("jobs.py", "class Job: ...\n")
    assert found(project.review("--diff", "main")) == [("show.py", "show", "unknown-attribute")]


COUNTER = "count = 0\n\n\ndef reset():\n    global count\n    print(1)\n    count = 0\n"


@pytest.mark.parametrize(
    ("old", "new", "files"),
    [
        ("print(1)", "print(2)", 1),
        ("\n\n\ndef", "\nprint(3)\n\n\ndef", 1),
        ("    count = 0", "    count = None", 2),
    ],
)
def test_an_edit_that_sets_nothing_reaches_no_other_file(branch, asked, old, new, files):
    project = branch({"counter.py": COUNTER, "user.py": "from counter import count\n", "apart.py": FILLER})
    project.write("counter.py", COUNTER.replace(old, new))
    project.review("--diff", "main")
    assert len(set(asked) - {COUNTER}) == files
