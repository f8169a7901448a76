"""What is a finding in a notebook, and what is said of one that cannot be reviewed."""

import json

from reflect_lsp.text.snapshot import MAX_FILE_BYTES
from tests.notebooks.samples import CHECK, PROSE, SETUP, notebook, quoted

HABITS = [
    "%load_ext autoreload\n!pip install -q \\\n    nothing\nimport asyncio\nlen?\n??len\nasyncio.*sleep*?",
    "names, more = !ls\nhome = %env HOME\nfor name in names:\n    !wc {name}\n    %time size = len(name)\nmore.upper()",
    "%%bash\nif [ -f x ]; then echo 'it is; fi",
    "%%capture said\n%%time\nbig = sum(range(9))\nbig",
    "%timeit -n 3 -r 2 big + 1\n%time for i in range(3): pass\nsaid.show()",
    "pip install requests",
    "cd ../data",
    "await asyncio.sleep(1)\nasync with asyncio.timeout(1):\n    display(get_ipython(), In[1], Out, _, _2)",
    "from __future__ import annotations\nbig == 36  # Shown.",
    "  indented = 1\n  indented;",
    'rest = (7\n        % 4\n        != 2)\ntext = """\n%s\n!\n"""\n# %% cell\nrest, text',
    "def twice(): return 1\ndef step(): ...",
    "def twice(n): return n and twice(n - 1)\nfor step in names: pass\nprint(step + 1)",
    'print("value = %f" % 1.0)\n%timeit sum((1,\n            2))',
    "",
    "%run helpers.py\nfrom_the_script()",
]


def found(project, sources):
    project.write("a.ipynb", notebook(sources))
    report = project.review("--all", "a.ipynb").json
    assert report["failures"] == []
    return [(f["cell"], f["severity"], f["rule"], quoted(sources, f)) for f in report["findings"]]


def test_ipythons_habits_are_no_findings(project):
    assert found(project, HABITS) == []


def test_faults_among_those_habits_are_found_in_their_cells(project):
    sources = [
        SETUP,
        PROSE,
        "import asyncio\nawait asyncio.sleep(1)\nmath.sqrt(1, 2)",
        "print((1,\n",
        "%%time\n%time print('é', missing)\nfiles == 3\nfiles\nprint(late)",
        "def wait():\n    await asyncio.sleep(1)",
        "late = 1",
    ]
    assert found(project, sources) == [
        (3, "major", "wrong-arguments", "2"),
        (4, "critical", "syntax-error", ""),
        (5, "critical", "undefined-name", "missing"),
        (5, "minor", "no-effect", "files == 3"),
        (5, "minor", "no-effect", "files"),
        (5, "minor", "undefined-name", "late"),
        (6, "critical", "syntax-error", "await asyncio.sleep(1)"),
    ]


def test_a_notebook_that_cannot_be_reviewed_says_why(project):
    sound = notebook([SETUP])
    causes = {
        "it is empty": b"",
        "its JSON is broken at line": sound[:-40],
        "a merge conflict at line 2": sound.replace(b"\n", b"\n<<<<<<< HEAD\n", 1),
        "a pointer of Git LFS": b"version https://git-lfs.github.com/spec/v1\n",
        "as its `nbformat`": b"[]",
        "nested too deeply": b"[" * 100_000,
        "notebook format 3": b'{"nbformat": 3, "worksheets": []}',
        "at cell 1: its `source` is not text, or is missing": sound.replace(b'"source"', b'"input"'),
        "at cell 1: its `source` is not text": sound.replace(b'"import math\\n"', b"3"),
        "at cell 1: it has no known `cell_type`": sound.replace(b'"code"', b"null"),
        "at its list of cells": b'{"nbformat": 4, "cells": 1}',
        "a notebook of R,": notebook(["x <- 1"], language="R"),
        "UTF-16": sound.decode().encode("utf-16"),
        "not valid utf-8 at line": sound.replace(b"math", b"m\xe4th"),
        "more code than the limit of 2 MB": notebook(["#" * 2_000_000]),
        "limit of 100 MB": b"{",
    }
    for number, raw in enumerate(causes.values()):
        last = project.write(f"{number:02}.ipynb", raw)
    with last.open("r+b") as sparse:
        sparse.truncate(MAX_FILE_BYTES + 1)
    run = project.review(*sorted(project.root.iterdir()))
    assert (run.code, run.json["status"], run.json["files"]) == (3, "incomplete", 0)
    for cause, failure in zip(causes, run.json["failures"], strict=True):
        assert cause in failure["message"]


def test_large_outputs_and_loose_metadata_are_no_obstacle(project):
    document = json.loads(notebook([SETUP, CHECK]))
    document["cells"][0] |= {"id": "too new", "outputs": [{"data": {"image/png": "A" * 9_000_000}}]}
    del document["cells"][1]["execution_count"], document["metadata"]
    raw = json.dumps(document).encode()
    project.write("a.ipynb", raw)
    assert project.cli("review", "--format", "json", "--stdin-filename", "b.ipynb", stdin=raw).rules == [
        "missing-raise"
    ]
    assert project.review("--fix", "a.ipynb").code == 0
    assert project.read("a.ipynb").encode() == raw.replace(b"ValueError", b"raise ValueError")
