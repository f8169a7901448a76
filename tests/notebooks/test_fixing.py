"""A fix changes the lines that it is about, in the notebook's own layout, and nothing else."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from reflect_lsp.languages.notebook.reading import unpack
from tests.notebooks.samples import CELLS, CHECK, MENDED_CHECK, SETUP, SHOW, TOTAL, notebook, quoted
from tests.support.model import claim, revision

FAULTY = [
    "%%time\nprint(os.sep, 'ü')",
    "x = 1\ndef name():\n    return sys.platform",
    CHECK,
    "def add(item, to=[]):\n    to.append(item)\n    return to",
]
FIXED = [
    "%%time\nimport os\n\nprint(os.sep, 'ü')",
    "import sys\n\nx = 1\ndef name():\n    return sys.platform",
    MENDED_CHECK,
    "def add(item, to=None):\n    if to is None:\n        to = []\n    to.append(item)\n    return to",
]
LAYOUTS = {
    "jupyter": notebook,
    "strings": lambda sources: notebook(sources, as_list=False),
    "tabs-escaped": lambda sources: notebook(sources, indent="\t", ensure_ascii=True),
    "one-line": lambda sources: notebook(sources, indent=None, separators=(",", ":")),
    "windows": lambda sources: b"\xef\xbb\xbf" + notebook(sources, indent=2).replace(b"\n", b"\r\n"),
    "crlf-in-cells": lambda sources: notebook([source.replace("\n", "\r\n") for source in sources]),
}


def test_fixes_are_written_in_each_layout(project):
    paths = [project.write(f"{name}.ipynb", saved([SETUP, *FAULTY])) for name, saved in LAYOUTS.items()]
    run = project.review("--all", "--fix", *paths)
    assert (run.code, len(run.json["fixed"])) == (0, 4 * len(paths))
    for path, saved in zip(paths, LAYOUTS.values(), strict=True):
        assert path.read_bytes() == saved([SETUP, *FIXED])


TEXT = st.lists(st.sampled_from(["a", "\n", "\n", "\r\n", '"', "\\", "é", "😀", "\t", "u"])).map("".join)


@settings(max_examples=150, database=None, deadline=None)
@given(st.lists(TEXT, max_size=4), TEXT, st.booleans(), st.booleans())
def test_any_source_can_replace_any_other(items, new, as_list, escaped):
    """The items of a list need not be lines."""
    document = json.loads(notebook(["", "after"]))
    document["cells"][0]["source"] = items if as_list else "".join(items)
    saved = unpack(json.dumps(document, indent=1, ensure_ascii=escaped))[1].file
    result = json.loads(saved.filled([new, "after"]))
    source = result["cells"][0].pop("source")
    del document["cells"][0]["source"]
    assert ("".join(source), isinstance(source, list), result) == (new, as_list, document)


def test_a_list_of_one_item_with_many_lines_stays_so():
    saved = notebook(["a"]).decode().replace('"a"', r'"a\nb\u003c\nc"')
    assert unpack(saved)[1].file.filled(["z\nb<\nc"]) == saved.replace(r'"a\n', r'"z\n')


def test_a_models_finding_is_fixed_and_refined_in_its_cell(project, model):
    project.write("a.ipynb", notebook([SETUP, TOTAL, SHOW]))
    project.commit()
    claims = [claim("<module>", "/ 3"), claim("total", "len(prices) - 1")]

    def critique(request):
        present = "\n".join(line for line in request.user.splitlines() if not line.startswith("-"))
        return {"findings": [c for c in claims if c["symbol"] in request.symbols and c["quote"] in present]}

    model.on("critique", critique)
    model.on(
        "revision",
        lambda request: (
            revision(("total([1, 2]) / 3", "statistics.mean([1, 2])"), imports=["import statistics"])
            if "len(prices) - 1" not in request.user
            else revision(("len(prices) - 1", "len(prices)"))
        ),
    )
    findings = project.review("--suggest", "a.ipynb").json["findings"]
    assert [(f["cell"], quoted([SETUP, TOTAL, SHOW], f)) for f in findings] == [
        (2, "len(prices) - 1"),
        (3, "total([1, 2]) / 3"),
    ]
    assert [quoted([SETUP, TOTAL, SHOW], edit) for edit in findings[0]["fix"]["edits"]] == [" - 1"]

    result = project.refine("a.ipynb").json
    project.write("a.patch", result["diff"].encode())
    project.git("apply", "a.patch")
    show = "import statistics\n\nshare = statistics.mean([1, 2])\ndisplay(share)"
    refined = notebook([SETUP, TOTAL.replace(" - 1", ""), show])
    assert (result["stop_reason"], project.read("a.ipynb").encode()) == ("approved", refined)
    project.git("checkout", "a.ipynb")
    assert project.refine("--write", "a.ipynb").json["written"]
    assert project.read("a.ipynb").encode() == refined


def test_no_fix_joins_or_splits_cells_or_touches_a_magic(project, model):
    raw = notebook([*CELLS[:3], "!mkdir out\n" + SHOW])
    project.write("a.ipynb", raw)
    model.flags(claim("<module>", "/ 3"))
    model.on(
        "revision",
        revision(("/ 3", "/ 2\n# %% cell")),
        revision(("/ 3", "/ 2"), ("mkdir out", "rmdir out")),
    )
    result = project.refine("--write", "a.ipynb").json
    assert "joins or splits cells" in model.asked("revision")[1].user
    assert (result["changed"], project.read("a.ipynb").encode()) == (False, raw)
