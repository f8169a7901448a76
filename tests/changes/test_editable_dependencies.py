"""A cached result stands only while the editable packages outside the project do."""

import sysconfig
import venv

import pytest

from tests.changes.samples import RUN, found, write
from tests.support.projects import Folder

LIBRARY = {
    "pyproject.toml": "",
    "rates/__init__.py": """
        from pathlib import Path

        from rates.base import BASE


        def rate():
            return BASE + int((Path(__file__).parent / "extra.txt").read_text())
        """,
    "rates/base.py": "BASE = 15\n",
    "rates/extra.txt": "5\n",
}
TAX = "import rates\n\n\ndef tax():\n    return rates.rate()\n"
# What setuptools installs for a package that a plain path cannot reach.
FINDER = """
import sys
from importlib.util import spec_from_file_location

MAPPING: dict[str, str] = {mapping!r}

class Finder:
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return spec_from_file_location(name, MAPPING[name] + "/__init__.py") if name in MAPPING else None

def install():
    sys.meta_path.append(Finder)
"""


@pytest.fixture
def library(tmp_path):
    folder = Folder(tmp_path / "library")
    write(folder, LIBRARY)
    return folder


@pytest.fixture
def runs(project, tmp_path):
    """A file that grows each time the project's one test runs."""
    path = tmp_path / "runs.txt"
    project.write("tax.py", TAX)
    project.write(
        "test_tax.py",
        f"""
        from tax import tax


        def test_tax():
            with open({str(path)!r}, "a") as file:
                file.write("ran ")
            assert tax() == 20
        """,
    )
    return path


def install(project, library, how="path"):
    venv.create(project.root / ".venv", symlinks=True)
    (site,) = project.root.glob(".venv/lib/python*/site-packages")
    (site / "pytest.pth").write_text(sysconfig.get_path("purelib") + "\n")
    if how == "path":
        (site / "rates.pth").write_text(f"{library.root}\n")
    else:
        name = "__editable___rates_finder"
        (site / f"{name}.py").write_text(FINDER.format(mapping={"rates": str(library.root / "rates")}))
        (site / "__editable__.rates.pth").write_text(f"import {name}; {name}.install()\n")


@pytest.mark.parametrize(
    ("how", "edit"),
    [
        pytest.param("path", {"rates/__init__.py": "def rate():\n    return 7\n"}, id="its function"),
        pytest.param("path", {"rates/extra.txt": "6\n"}, id="its data"),
        pytest.param("finder", {"rates/base.py": "BASE = 150\n"}, id="a module that it imports"),
    ],
)
def test_a_test_that_passed_runs_again(project, library, runs, how, edit):
    install(project, library, how)
    assert (found(project.review(*RUN)), runs.read_text()) == ([], "ran ")
    write(library, edit)
    run = project.review(*RUN)
    assert runs.read_text() != "ran "
    assert run.code != 0


def test_a_test_that_failed_runs_again(project, library, runs):
    install(project, library)
    library.write("rates/base.py", "BASE = 150\n")
    assert project.review(*RUN).code != 0
    library.write("rates/base.py", "BASE = 15\n")
    assert found(project.review(*RUN)) == []


def test_a_pass_stands_while_the_dependency_stays_the_same(project, library, runs):
    install(project, library)
    assert found(project.review(*RUN)) == []
    assert (found(project.review(*RUN)), runs.read_text()) == ([], "ran ")
