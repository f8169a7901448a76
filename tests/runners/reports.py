"""Reading a review's JSON."""


def findings(run):
    return [(f["path"], f["symbol"], f["rule"], f["grounding"], f["since"]) for f in run.json["findings"]]


def evidence(finding):
    return {item["kind"]: item["text"] for item in finding["evidence"]}


def failures(run):
    return [failure["message"] for failure in run.json["failures"]]


def replace_in(project, name, old, new):
    text = project.read(name)
    assert old in text
    project.write(name, text.replace(old, new).encode())


def look_up(script, *claims):
    """A critic that has a script run, and then makes some claims."""
    asking = {"findings": [], "lookups": [{"kind": "run", "target": script}]}
    return lambda request: asking if len(request.messages) == 2 else {"findings": list(claims)}
