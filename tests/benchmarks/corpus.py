"""Well-kept packages, as their source distributions from PyPI."""

import ast
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.support.projects import Folder

VERSIONS = {"attrs": "26.1.0", "click": "8.5.1", "more-itertools": "11.2.1", "packaging": "26.4"}
LARGE = {"django": "5.2.7"}
KEPT = Path(__file__).parents[2] / ".tools" / "sdists"


def sdist(name):
    """The unpacked folder, downloaded once. Copy it before changing it."""
    version = (VERSIONS | LARGE)[name]
    folder = KEPT / f"{name.replace('-', '_')}-{version}"
    if not folder.exists():
        with tempfile.TemporaryDirectory() as scratch:
            download = ["download", "--quiet", "--no-deps", "--no-binary", name, "--dest", scratch]
            subprocess.run([sys.executable, "-m", "pip", *download, f"{name}=={version}"], check=True)
            with tarfile.open(next(Path(scratch).glob("*.tar.gz"))) as archive:
                archive.extractall(KEPT, filter="data")
    return folder


def committed(name, parent):
    """A copy in a git repository of its own, and the folder of its library code."""
    folder = Folder(shutil.copytree(sdist(name), Path(parent, name)))
    folder.commit()
    source = folder.root / "src"
    return folder, source if source.exists() else folder.root / name.replace("-", "_")


def add_a_line(folder, count):
    """Adds a statement to the first function of some files, spread evenly over Django's own."""
    paths = [path for path in sorted(folder.root.glob("django/**/*.py")) if "    def " in path.read_text()]
    for path in paths[:: len(paths) // count][:count]:
        lines, nodes = path.read_text().split("\n"), ast.walk(ast.parse(path.read_text()))
        last = next(node for node in nodes if isinstance(node, ast.FunctionDef)).body[-1]
        first_row = min(node.lineno for node in (last, *getattr(last, "decorator_list", ())))
        lines.insert(first_row - 1, " " * last.col_offset + "_added = 1")
        path.write_text("\n".join(lines))


def count_lines(folder):
    return sum(path.read_bytes().count(b"\n") for path in folder.rglob("*.py"))
