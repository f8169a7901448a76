"""Small projects, and short ways to edit them and to read a review."""

PYPROJECT = '[tool.pytest.ini_options]\naddopts = "--disable-plugin-autoload"\n'
RUN = ("--run", "--no-sandbox")
DIFF = ("--diff", "main")
STAGED = ("--staged",)

CART = "def add(item, items=[]):\n    items.append(item)\n    return items\n"
MUTABLE = "mutable-default"
HALF = "def half(n):\n    result = n // 2\n    return result\n"
TEST_HALF = "from half import half\n\n\ndef test_half():\n    assert half(8) == 4\n"


def write(project, files):
    """None deletes a file."""
    for name, text in files.items():
        if text is None:
            (project.root / name).unlink()
        else:
            project.write(name, text)


def replace(project, name, old, new):
    text = project.read(name)
    assert old in text
    project.write(name, text.replace(old, new).encode())


def move(project, old, new):
    (project.root / new).parent.mkdir(parents=True, exist_ok=True)
    project.git("mv", old, new)


def found(run):
    """The path and rule of each finding, from a review that is complete."""
    assert run.json["failures"] == []
    return [(finding["path"], finding["rule"]) for finding in run.json["findings"]]


def notes(run):
    return "\n".join(run.json["notes"])
