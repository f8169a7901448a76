"""A model's fix may add a file. It is shown everywhere, and written only once a person has seen it."""

import json

import pytest

import reflect_lsp
from tests.agents.test_protocol import connect
from tests.support.model import claim, revision
from tests.support.session import editing

ORDERS = """\
def place(db, code):
    if not db.has(code):
        db.insert(code)
"""
EDIT = ("db.insert(code)", "db.insert(code, on_conflict=None)")
NEW = "shop/migrations/0011_unique_code.py"
MIGRATION = 'AFTER = "0010_notes"\nSQL = "CREATE UNIQUE INDEX codes ON orders (code)"  # for db.insert\n'


def adding(path=NEW, content=MIGRATION, edits=(EDIT,)):
    return revision(*edits, new_files=[{"path": path, "content": content}])


def flag_until(model, text):
    said = claim("place", EDIT[0])
    model.on("critique", lambda request: {"findings": [] if text in request.user else [said]})


@pytest.fixture
def shop(project, model):
    project.write("shop/orders.py", ORDERS)
    for name in ("__init__", "0001_initial", "0002_codes", "0009_names", "0010_notes"):
        project.write(f"shop/migrations/{name}.py", "")
    project.write(".gitignore", "local/\nout.*\n")
    project.commit()
    flag_until(model, EDIT[1])
    model.on("revision", adding())
    return project


def test_every_format_shows_the_new_file_and_a_rerun_asks_nothing(shop, model):
    outputs = [f"--output={name}=out.{name}" for name in ("sarif", "markdown", "text", "rdjson")]
    [finding] = shop.review("shop/orders.py", "--suggest", *outputs).json["findings"]
    patch = finding["patch"]
    assert (finding["fix"], list(patch["files"]), patch["added"]) == (None, ["shop/orders.py", NEW], [NEW])
    assert [edit["text"] for edit in patch["files"][NEW]] == [MIGRATION]
    assert patch["title"].endswith("and add 0011_unique_code.py")
    for name in ("out.text", "out.markdown"):
        assert f"{NEW}, a new file" in shop.read(name) and "CREATE UNIQUE INDEX" in shop.read(name)
    assert "CREATE UNIQUE INDEX" in shop.read("out.sarif")
    assert "suggestions" not in json.loads(shop.read("out.rdjson"))["diagnostics"][0]
    [asked] = model.asked("revision")
    assert "0009_names.py\nshop/migrations/0010_notes.py" in asked.user and "0001" not in asked.user

    count = len(model.requests)
    [again] = reflect_lsp.review("shop/orders.py", suggest=True).findings
    assert (again.fix, again.patch.patch.added[0].after.text, len(model.requests)) == (None, MIGRATION, count)


REFUSED = {
    "../outside.py": "no `..`",
    "/tmp/outside.py": "from the project's root",
    "shop\\\\a.py": "from the project's root",
    ".git/hooks/pre-commit": "no hidden folder",
    ".reflect/critics/quiet.toml": "no hidden folder",
    ".github/workflows/ci.yml": "no hidden folder",
    "azure-pipelines.yml": "must not belong to CI",
    "shop/Conftest.py": "a test runner",
    "pytest.ini": "a test runner",
    "web/vitest.config.ts": "a test runner",
    "config/secrets.yml": "holds credentials",
    "shop/migrations/0010_notes.py": "exists already",
    "shop/orders.py/a.py": "exists already",
    "local/a.py": "ignored",
    "linked/a.py": "link",
    "tests/test_orders.py": "holds tests",
}


def test_a_path_that_is_off_limits_is_refused_with_its_reason(shop, model):
    (shop.root / "linked").symlink_to("shop")
    for path, reason in REFUSED.items():
        model.on("revision", adding(path), {"edits": [], "declined": "no"})
        assert not reflect_lsp.refine("shop/orders.py").changed, path
        assert reason in model.asked("revision")[-1].user.partition("Earlier attempts")[2], path


@pytest.mark.parametrize(
    ("path", "content", "reason"),
    [
        (NEW, "AFTER = missing\n", f"undefined-name at {NEW}:1"),
        (NEW, "AFTER = (\n", "`syntax`"),
        (NEW, 'KEY = "<masked-1>"\n', "masked credential"),
        ("shop/limits.json", '{"codes": [1, }', "in shop/limits.json, the result does not parse"),
    ],
)
def test_a_new_file_is_checked_as_an_edit_is(shop, model, path, content, reason):
    model.on("revision", adding(path, content), {"edits": [], "declined": "no"})
    [finding] = shop.review("shop/orders.py", "--suggest").json["findings"]
    assert finding["patch"] is None and reason in model.asked("revision")[1].user


def test_it_is_never_written_unseen(shop, model):
    shop.write("shop/orders.py", faulty := ORDERS.replace("(code)\n", "(kode)\n"))
    model.flags()
    model.on("revision", adding(edits=[("kode", "code")]))
    run = shop.review("shop/orders.py", "--fix")
    assert (run.code, run.json["findings"][0]["patch"]["added"]) == (1, [NEW])
    assert f"shop/orders.py:3: the fix is only suggested, because it adds {NEW}" in run.json["notes"]
    result = shop.refine("shop/orders.py", "--write").json
    assert not result["written"] and f"because it adds {NEW}" in result["rounds"][0]["declined"][0]
    assert (shop.read("shop/orders.py"), (shop.root / NEW).exists()) == (faulty, False)


def only_a_migration(model):
    flag_until(model, NEW)
    model.on("revision", adding(edits=()))


@pytest.mark.parametrize("alone", [False, True])
def test_a_refines_diff_creates_the_file(shop, model, alone):
    shop.write("shop/orders.py", changed := ORDERS.replace("if not", "if code and not"))
    if alone:
        only_a_migration(model)
    result = shop.refine("shop/orders.py").json
    assert (result["stop_reason"], result["changed"]) == ("approved", True)
    shop.write("out.diff", result["diff"])
    shop.git("apply", "out.diff")
    assert (shop.read(NEW), shop.read("shop/orders.py")) == (
        MIGRATION,
        changed if alone else changed.replace(*EDIT),
    )


@pytest.mark.parametrize("alone", [False, True])
async def test_an_editor_creates_the_file(shop, model, alone):
    shop.write("shop/orders.py", changed := ORDERS.replace("if not", "if code and not"))
    if alone:
        only_a_migration(model)
    async with editing(shop, "visual-studio-code") as editor:
        buffer = await editor.open("shop/orders.py")
        await buffer.save()
        [diagnostic] = buffer.diagnostics
        assert (await buffer.command("fix", id=diagnostic.data["id"]))["applied"]
        assert buffer.text == (changed if alone else changed.replace(*EDIT))
        assert [b.text for b in editor.buffers.values() if b.path == shop.root / NEW] == [MIGRATION]


def test_the_tests_run_with_the_new_file(shop, model):
    shop.write("pyproject.toml", '[tool.pytest.ini_options]\naddopts = "--disable-plugin-autoload"\n')
    shop.write("shop/__init__.py", "")
    shop.write("shop/orders.py", "def most():\n    return 1\n")
    shop.write(
        "test_orders.py", "from shop.orders import most\n\n\ndef test_most():\n    assert most() > 0\n"
    )
    said = claim("most", "return 1", witness="assert most() == 5")
    model.on("critique", lambda request: {"findings": [] if "MOST" in request.user else [said]})
    wrong, right = (
        adding("shop/limits.py", f"MOST = {value}\n", [("return 1", "return MOST")])
        | {"imports": ["from shop.limits import MOST"]}
        for value in (4, 5)
    )
    model.on("revision", wrong, right)
    [finding] = shop.review("shop/orders.py", "--suggest", "--run", "--no-sandbox").json["findings"]
    checks = finding["patch"]["checks"]
    assert (checks["types"], checks["witness"], checks["tests"]) == ("not-run", "passed", "passed")
    assert "It failed `witness`" in model.asked("revision")[1].user
    assert not (shop.root / "shop/limits.py").exists()


async def test_an_agent_is_given_the_new_file(shop):
    shop.write("shop/orders.py", ORDERS.replace("insert(code)", "insert(code)  # at most once"))
    async with connect() as client:
        result = await client.call_tool("review", {"diff": "HEAD"})
    [finding] = result.structured_content["findings"]
    assert finding["patch"]["added"] == [NEW] and '+AFTER = "0010_notes"' in finding["diff"]
