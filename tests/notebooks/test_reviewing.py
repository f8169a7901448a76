"""Changes, identity, what a model is sent, and where each format points."""

import json

from reflect_lsp.mcp.tools import TOOLS, Call
from reflect_lsp.text.spans import unified
from tests.notebooks.samples import CELLS, CHECK, OUTPUT, PROSE, SETUP, SHOW, TOTAL, notebook, quoted
from tests.support.model import claim
from tests.support.projects import user_settings

LISTED = '[tool.reflect]\nlanguages = ["python", "notebook"]\n'
QUERY = """
[[rule]]
id = "no-display"
severity = "major"
query = '((call function: (identifier) @name) @match (#eq? @name "display"))'
message = "Use print"
"""


def test_moving_a_cell_or_running_again_costs_nothing_and_keeps_ids(project, model):
    project.write(".reflect/critics/team.toml", QUERY)
    project.write("a.ipynb", notebook(CELLS))
    model.flags(claim("<module>", "age < 0"))
    first = project.review("a.ipynb").json
    assert [(f["cell"], f["rule"]) for f in first["findings"]] == [
        (4, "logic"),
        (4, "missing-raise"),
        (5, "no-display"),
    ]
    assert first["usage"]["units_reviewed"] == 4

    moved = [PROSE, SETUP, CHECK, TOTAL, PROSE, SHOW]
    project.write("a.ipynb", notebook(moved, run=3))
    second = project.review("a.ipynb").json
    assert [(f["cell"], f["id"]) for f in second["findings"]] == [
        (cell, f["id"]) for cell, f in zip((3, 3, 6), first["findings"], strict=True)
    ]
    assert second["usage"]["requests"] == 0

    assert project.cli("dismiss", first["findings"][0]["id"], first["findings"][1]["id"]).code == 0
    project.write("a.ipynb", notebook([*CELLS[:4], SHOW + "  # reflect: ignore[no-display]"]))
    third = project.review("a.ipynb").json
    assert (third["findings"], third["hidden"]) == ([], {"dismissed": 2, "ignored": 1})


def test_a_change_is_that_of_the_code_and_no_output_reaches_the_model(project, model):
    project.write("pyproject.toml", LISTED)
    project.write("rates.py", "def rate(kind):\n    return 2\n")
    other = ["from rates import rate\nrate('a')"]
    project.write("other.ipynb", notebook(other))
    project.write("a.ipynb", notebook(CELLS))
    project.commit()
    project.write("a.ipynb", notebook([PROSE, *CELLS], run=2, indent=4))
    unchanged = project.review("--diff", "HEAD").json
    assert (unchanged["findings"], unchanged["files"], model.requests) == ([], 0, [])

    lookups = [{"kind": kind, "target": "total"} for kind in ("search", "callers", "definition")]
    model.on("critique", {"findings": [], "lookups": lookups}, {"findings": []})
    sources = [SETUP, TOTAL.replace("= 0", "= 1"), CHECK, "%time print(gone)", SHOW.replace("3", "4")]
    project.write("a.ipynb", notebook(sources, run=3))
    project.write("rates.py", "def rate():\n    return 2\n")
    project.git("add", "--all")
    project.write("a.ipynb", b"broken since")
    findings = project.review("--staged").json["findings"]
    assert [(f["path"], quoted(sources if f["cell"] > 1 else other, f)) for f in findings] == [
        ("a.ipynb", "gone"),
        ("other.ipynb", "'a'"),
    ]
    sent = json.dumps([request.messages for request in model.requests])
    assert ("-|    result = 0" in sent, "Look-up: search total" in sent) == (True, True)
    assert "(added)" in sent
    assert "|%time print(gone)" in sent
    assert (OUTPUT in sent, PROSE in sent, "age < 0" in sent) == (False, False, False)


def test_with_running_allowed_a_notebook_is_only_read(project):
    user_settings("sandbox = false")
    project.write("a.ipynb", notebook([f"open({str(project.root / 'ran')!r}, 'w')", SETUP, CHECK]))
    report = project.review("--run", "--suggest", "a.ipynb").json
    assert [note for note in report["notes"] if note.startswith("Notebooks are never run")]
    assert report["findings"][0]["fix"]["checks"]["tests"] == "not-run"
    assert not (project.root / "ran").exists()


def test_every_format_points_at_the_fault(project):
    project.write("a.ipynb", notebook(CELLS, ensure_ascii=True))
    lines = project.read("a.ipynb").split("\n")
    row = next(row for row, line in enumerate(lines, 1) if "ValueError" in line)
    start = lines[row - 1].index("ValueError") + 1
    end = start + len('ValueError(\\"negative\\")')

    def written(name):
        return project.cli("review", "--suggest", "--format", name, "a.ipynb").out

    text = written("text")
    assert text.startswith("a.ipynb:cell 4:3:22: major missing-raise")
    assert '    3 |         print("é😀")' in text
    assert '    3 -         print("é😀")' in text
    assert "in `a.ipynb:cell 4:3`" in written("markdown")
    annotation = written("github")
    assert f"file=a.ipynb,line={row},endLine={row},col={start},endColumn={end}," in annotation
    assert "::a.ipynb:cell 4:3: " in annotation
    (entry,) = json.loads(written("gitlab"))
    assert (entry["location"]["lines"]["begin"], entry["description"][:16]) == (row, "Cell 4, line 3: ")
    (diagnostic,) = json.loads(written("rdjson"))["diagnostics"]
    assert diagnostic["location"]["range"]["start"] == {"line": row, "column": start}
    assert "suggestions" not in diagnostic
    (result,) = json.loads(written("sarif"))["runs"][0]["results"]
    assert list(result["locations"][0]["physicalLocation"]["region"].values()) == [row, start, row, end]
    (replacement,) = result["fixes"][0]["artifactChanges"][0]["replacements"]
    assert list(replacement["deletedRegion"].values()) == [row, start, row, start]
    assert replacement["insertedContent"] == {"text": "raise "}

    assert project.review("--lines", f"{row}-{row}", "a.ipynb").rules == ["missing-raise"]
    assert project.review("--lines", f"{row + 1}-{len(lines)}", "a.ipynb").rules == []
    assert "hold no code of a cell" in project.review("--lines", "1-2", "a.ipynb").err


async def test_an_agent_is_told_the_cell_and_no_output(project):
    async def ask(name, **arguments):
        return await TOOLS[name](**arguments).answer(Call(project.root, {}))

    project.write("pyproject.toml", LISTED)
    project.write("a.ipynb", before := notebook(CELLS))
    review = await ask("review", paths=["a.ipynb"])
    assert "a.ipynb:cell 4:3: major missing-raise" in review.text
    assert "--- a/a.ipynb, cell 4\n    +++ b/a.ipynb, cell 4\n    @@ -2,3 +2,3 @@" in review.text
    check = await ask("check_patch", patch=unified(before, before.replace(b"(share)", b"(shore)"), "a.ipynb"))
    assert "a.ipynb:cell 5:2: critical undefined-name" in check.text
    assert OUTPUT not in json.dumps([review.text, review.data, check.text, check.data])


def test_a_changed_cell_is_shown_with_its_users_and_a_deleted_one_is_reviewed(project, model):
    users = ["print(rate * 100)", "half = rate / 2", "print('unrelated')"]
    project.write("a.ipynb", notebook(["rate = 0.2\nrows = [2, 1]", "rows.sort()", *users]))
    project.commit()
    project.write("a.ipynb", notebook(sources := ["rate = 20\nrows = [2, 1]", *users]))
    quotes = ("rate * 100", "rate / 2", "rows.sort()")
    model.flags(*(claim("<module>", quote) for quote in quotes))
    first, cached = (project.review("--diff", "HEAD", "a.ipynb").json for _ in range(2))
    assert "-|rows.sort()" in model.requests[0].user
    assert "unrelated" not in model.requests[0].user
    # What is said of the deleted cell sits on the statement after the gap.
    assert [quoted(sources, finding) for finding in first["findings"]] == [users[0], *quotes[:2]]
    assert (cached["findings"], cached["usage"]["requests"]) == (first["findings"], 0)
