"""The package, installed outside the checkout as a user would."""

import json
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support.programs import unavailable
from tests.support.projects import Folder

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PYTHONS = [line.split()[-1] for line in PROJECT["project"]["classifiers"] if "Python :: 3." in line]
DOUBLE = 'def double(n: int) -> int:\n    """\n    >>> double(3), double(5)\n    (6, 10)\n    """\n    return 2 * n\n'


def test_every_package_is_listed_for_the_wheel():
    listed = PROJECT["tool"]["setuptools"]["packages"]
    found = {".".join(path.parent.relative_to(ROOT).parts) for path in (ROOT / "reflect_lsp").rglob("*.py")}
    assert set(listed) == found | {"reflect_lsp.critics"}


def test_every_kind_of_data_file_is_listed_for_the_wheel():
    files = (path for path in (ROOT / "reflect_lsp").rglob("*") if path.is_file())
    # Other tests may be writing compiled files meanwhile, under temporary names.
    files = (path for path in files if path.parent.name != "__pycache__")
    patterns = ["*.py", *PROJECT["tool"]["setuptools"]["package-data"]["*"]]
    assert [path for path in files if not any(map(path.match, patterns))] == []


@pytest.mark.real
@pytest.mark.parametrize(("origin", "version"), [("wheel", min(PYTHONS)), ("git URL", max(PYTHONS))])
def test_an_install_reviews_runs_and_fixes_a_change(project, model, tmp_path, origin, version):
    python = ROOT / ".tools" / f"python-{version}" / "bin" / "python"
    if not python.exists():
        unavailable(f"Python {version} is not installed; `make test-real` installs it")
    source = Folder(tmp_path / "source")
    for name in ("reflect_lsp", "critics"):
        shutil.copytree(ROOT / name, source.root / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source.root)
    source.commit()
    package = f"git+{source.root.as_uri()}"
    if origin == "wheel":
        succeed(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", source.root)
        package = next((tmp_path / "dist").glob("*.whl"))
    programs = tmp_path / "env" / "bin"
    succeed(python, "-m", "venv", programs.parent)
    succeed(programs / "pip", "install", "--quiet", package)

    project.write("a.py", DOUBLE)
    project.commit()
    project.write("a.py", DOUBLE.replace("2 * n", "2 + n") + "\n\ndef f(a=[]):\n    return a\n")
    review = [programs / "reflect-lsp", "review", "--diff", "main", "--run", "--suggest", "--format", "json"]
    report = json.loads(subprocess.run(review, capture_output=True).stdout)
    assert (report["status"], len(model.asked("critique")) > 0) == ("complete", True), report["failures"]
    assert [(f["rule"], f["since"], bool(f["fix"])) for f in report["findings"]] == [
        ("failing-doctest", "change", True),
        ("mutable-default", None, True),
    ]
    assert subprocess.run([programs / "python", "-c", "import critics"], capture_output=True).returncode


def succeed(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
