"""A rerun of `--diff` says what a first run would, whatever an earlier run left in the cache."""

import pytest

from tests.ci.samples import CALLER, NEW_BUG, OLD_BUG, PRICES, PRICES_WITH_TAX, found
from tests.support.programs import require

IGNORE = '[lint]\nignore = ["B006"]\n'


def test_a_run_with_the_changes_settings_does_not_answer_for_one_with_the_bases(branch):
    project = branch({"a.py": "", "ruff.toml": ""})
    project.write("a.py", NEW_BUG)
    project.write("ruff.toml", IGNORE)
    project.git("add", ".")
    assert found(project.review("--staged")) == []
    assert len(found(project.review("--staged", "--settings-from-base"))) == 1


def test_an_old_fault_stays_old_when_an_edit_of_the_settings_is_undone(branch):
    project = branch({"a.py": OLD_BUG, "ruff.toml": ""})
    project.write("a.py", f"{OLD_BUG}\n\nprint(rate)\n")
    project.write("ruff.toml", IGNORE)
    assert project.review("--diff", "main").rules == ["undefined-name"]
    project.write("ruff.toml", "")
    assert project.review("--diff", "main").rules == ["undefined-name"]


def test_settings_outside_the_repository_count(branch, tmp_path):
    (shared := tmp_path / "shared.toml").write_text(IGNORE)
    project = branch({"a.py": "", "ruff.toml": f"extend = '{shared}'\n"})
    project.write("a.py", NEW_BUG)
    assert found(project.review("--diff", "main")) == []
    shared.write_text("")
    assert len(found(project.review("--diff", "main"))) == 1


def test_a_folder_that_tys_settings_name_counts(branch, tmp_path):
    (tmp_path / "outside").mkdir()
    (module := tmp_path / "outside" / "prices.py").write_text(PRICES)
    project = branch({"cart.py": "", "ty.toml": f"[environment]\nextra-paths = ['{module.parent}']\n"})
    project.write("cart.py", CALLER)
    assert found(project.review("--diff", "main")) == []
    module.write_text(PRICES_WITH_TAX)
    assert len(found(project.review("--diff", "main"))) == 1


def test_an_untracked_repository_inside_counts(branch):
    project = branch({"cart.py": ""})
    project.write("prices/__init__.py", PRICES)
    project.git("init", "--quiet", "prices")
    project.write("cart.py", CALLER)
    assert found(project.review("--diff", "main")) == []
    project.write("prices/__init__.py", PRICES_WITH_TAX)
    assert len(found(project.review("--diff", "main"))) == 1


def test_a_caller_that_joins_a_sparse_checkout_is_found(branch):
    project = branch({"prices.py": PRICES, "shop/cart.py": CALLER})
    project.git("sparse-checkout", "set", "other")
    project.write("prices.py", PRICES_WITH_TAX)
    assert found(project.review("--diff", "main")) == []
    project.git("sparse-checkout", "add", "shop")
    assert found(project.review("--diff", "main")) == [("shop/cart.py", "total", "wrong-arguments")]


@pytest.mark.real
def test_an_importer_is_found_once_its_language_is_switched_on(branch):
    require("tsc")
    user = 'import rates from "./rates.json";\nexport const rate = rates.reduced;\n'
    project = branch({"rates.json": '{"reduced": 1}', "tsconfig.json": "{}", "price.ts": user})
    project.write("rates.json", '{"reducd": 1}')
    assert found(project.review("--diff", "main", "--languages", "json")) == []
    assert len(found(project.review("--diff", "main"))) == 1


@pytest.mark.real
def test_a_go_module_outside_the_repository_counts(branch, tmp_path, monkeypatch):
    require("go"), require("gopls")
    monkeypatch.delenv("GOFLAGS", raising=False)
    (kit := tmp_path / "kit").mkdir()
    (kit / "go.mod").write_text("module example.com/kit\n\ngo 1.22\n")
    (kit / "kit.go").write_text("package kit\n\nfunc Price() int { return 1 }\n")
    needs = f"require example.com/kit v0.0.0\n\nreplace example.com/kit => {kit}\n"
    project = branch({"go.mod": f"module shop\n\ngo 1.22\n\n{needs}", "a.go": "package shop\n"})
    project.write("a.go", 'package shop\n\nimport "example.com/kit"\n\nvar Total = kit.Price()\n')
    assert found(project.review("--diff", "main")) == []
    (kit / "kit.go").write_text("package kit\n\nfunc Price(tax int) int { return tax }\n")
    assert len(found(project.review("--diff", "main"))) == 1


def test_a_file_that_git_assumes_unchanged_counts(branch):
    project = branch({"prices.py": PRICES, "cart.py": ""})
    project.git("update-index", "--assume-unchanged", "prices.py")
    project.write("cart.py", CALLER)
    assert found(project.review("--diff", "main")) == []
    project.write("prices.py", PRICES_WITH_TAX)
    assert len(found(project.review("--diff", "main"))) == 1


@pytest.mark.parametrize("link", ["prices", "built/prices"], ids=["tracked", "in an ignored folder"])
def test_a_folder_that_is_linked_from_outside_counts(branch, tmp_path, link):
    (outside := tmp_path / "outside").mkdir()
    (outside / "__init__.py").write_text(PRICES)
    settings = "[environment]\nroot = ['.', 'built']\n" if "/" in link else ""
    project = branch({"cart.py": "", ".gitignore": "built\n", "ty.toml": settings})
    project.write("built/__init__.py", "")
    (project.root / link).symlink_to(outside)
    project.commit()
    project.write("cart.py", CALLER)
    assert found(project.review("--diff", "HEAD")) == []
    (outside / "__init__.py").write_text(PRICES_WITH_TAX)
    assert len(found(project.review("--diff", "HEAD"))) == 1
