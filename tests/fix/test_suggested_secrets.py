"""reviewdog posts the lines of a suggestion, so none is given for a line that holds a secret."""

import json

import pytest

from tests.support.model import claim, revision

SECRET = "Zq8vK3xW7mT2pL9c"
SOURCE = f"""\
def connect(db, port):
    first = port - 1
    db.open(first, password="{SECRET}", retries=0)
    return port - 2
"""
CASES = {
    "on the line": ([("retries=0", "retries=3")], False, False),
    "between two edits": ([("port - 1", "port"), ("port - 2", "port + 2")], False, True),
    "on another line": ([("port - 1", "port")], True, True),
    "taken out": ([('"<masked-1>", retries=0', "db.stored, retries=3")], True, True),
}


@pytest.mark.parametrize(("edits", "in_rdjson", "in_sarif"), CASES.values(), ids=CASES)
def test_a_suggestion_is_given_only_without_a_secret(project, model, edits, in_rdjson, in_sarif):
    project.write("a.py", SOURCE)
    model.flags(claim("connect", "port - 1" if "port" in edits[0][0] else "retries=0"))
    model.on("revision", revision(*edits))
    run = project.review("--suggest", "--output=rdjson=out.rdjson", "--output=sarif=out.sarif")
    [index] = [index for index, finding in enumerate(run.json["findings"]) if finding["rule"] == "logic"]
    assert run.json["findings"][index]["fix"]
    rdjson, sarif = project.read("out.rdjson"), project.read("out.sarif")
    assert SECRET not in rdjson + sarif
    assert ("suggestions" in json.loads(rdjson)["diagnostics"][index]) == in_rdjson
    [result] = [result for result in json.loads(sarif)["runs"][0]["results"] if result["ruleId"] == "logic"]
    assert ("fixes" in result) == in_sarif
