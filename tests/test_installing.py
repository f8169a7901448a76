"""The package, installed outside the checkout as a user would."""

import json
import shutil
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

import pytest

from tests.support.projects import Folder

ROOT = Path(__file__).parents[1]


def test_every_package_is_listed_for_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {".".join(path.parent.relative_to(ROOT).parts) for path in (ROOT / "reflect_lsp").rglob("*.py")}
    assert set(listed) == found | {"reflect_lsp.critics"}


@pytest.mark.real
def test_a_wheel_and_a_git_url_each_install_a_working_reviewer(project, model, tmp_path):
    source = Folder(tmp_path / "source")
    for name in ("reflect_lsp", "critics"):
        shutil.copytree(ROOT / name, source.root / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source.root)
    source.commit()
    subprocess.run(
        [sys.executable, "-m", "build", "--outdir", tmp_path / "dist", source.root],
        check=True,
        capture_output=True,
    )
    venv.create(tmp_path / "env", with_pip=True)
    programs = tmp_path / "env" / "bin"
    project.write("a.py", "def f(a=[]):\n    return nope\n")
    for number, origin in enumerate((next((tmp_path / "dist").glob("*.whl")), f"git+{source.root.as_uri()}")):
        subprocess.run(
            [programs / "pip", "uninstall", "--quiet", "--yes", "reflect-lsp"],
            check=True,
            capture_output=True,
        )
        subprocess.run(
            [programs / "pip", "install", "--quiet", "--no-compile", origin], check=True, capture_output=True
        )
        command = [
            programs / "reflect-lsp",
            "review",
            "--format",
            "json",
            "--suggest",
            "--model",
            f"m{number}",
        ]
        report = json.loads(subprocess.run(command, capture_output=True).stdout)
        assert [(f["rule"], bool(f["fix"])) for f in report["findings"]] == [
            ("mutable-default", True),
            ("undefined-name", False),
        ]
        assert (report["status"], len(model.asked("revision"))) == ("complete", number + 1)
        assert subprocess.run([programs / "python", "-c", "import critics"], capture_output=True).returncode
