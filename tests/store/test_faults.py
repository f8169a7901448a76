"""Damage, kills, a full disk and several processes: nothing of the user's is lost, and the user is told."""

import asyncio
import json
import os
import pickle
import resource
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from reflect_lsp.settings.places import cache_folder, state_folder
from reflect_lsp.store.database import Cache, Feedback, Memory
from reflect_lsp.store.dismissals import read_dismissals
from tests.support.model import claim
from tests.support.session import editing

WRITER = """
import sys
from pathlib import Path
from reflect_lsp.settings.places import cache_folder, state_folder
from reflect_lsp.store.database import Cache, Feedback, Memory
from reflect_lsp.store.dismissals import Dismissal, update_dismissals
from reflect_lsp.store.writing import replace_file

name, count, root = sys.argv[1], int(sys.argv[2]), Path.cwd()
cache, memory = Cache(cache_folder()), Memory(state_folder(), root)
for number in range(count):
    id_ = f"{name}-{number}"
    cache.set(id_, [number])
    memory.record(Feedback(id_, "rule", "", "fixed"))
    update_dismissals(root, [Dismissal(id=id_)])
    replace_file(root / "a.py", b"%d\\n" % (number % 10) * 50_000)
    print(id_, flush=True)
assert not cache.problem and not memory.database.problem
"""


def writer(name, count):
    return subprocess.Popen(
        [sys.executable, "-c", WRITER, name, str(count)], stdout=subprocess.PIPE, text=True
    )


def assert_kept(project, ids):
    cache, memory = Cache(cache_folder()), Memory(state_folder(), project.root)
    assert [cache.get(id_) for id_ in ids] == [[int(id_.partition("-")[2])] for id_ in ids] != []
    assert set(ids) <= {outcome.finding for outcome in memory.outcomes("rule", "", 10_000)}
    dismissed = read_dismissals(project.root)
    assert set(ids) <= {entry.id for entry in dismissed.entries}
    assert (cache.problem, memory.database.problem, dismissed.problems) == (None, None, ())
    lines = project.read("a.py").splitlines()
    assert (len(lines), len(set(lines))) == (50_000, 1)


def test_several_processes_lose_nothing(project):
    writers = [writer(name, 25) for name in "abc"]
    ids = [id_ for process in writers for id_ in process.communicate()[0].split()]
    assert ([process.returncode for process in writers], len(ids)) == ([0, 0, 0], 75)
    assert_kept(project, ids)


def test_a_kill_in_the_middle_of_writing_loses_nothing_that_was_written(project):
    ids = []
    for round_ in range(6):
        process = writer(f"k{round_}", 10_000)
        ids += [process.stdout.readline().strip() for _ in range(round_ + 1)]
        sum(range(40_000 * round_))
        process.kill()
        ids += process.communicate()[0].split()
        assert_kept(project, ids)


def test_a_full_disk_leaves_the_file_whole_and_says_so(project, monkeypatch):
    # Python would leave its own compiled files cut short, and no later run could import them.
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    source = "def f(a=[]):\n    return a\n" + "# padding\n" * 500
    project.write("a.py", source)
    process = project.spawn(
        "review", "--fix", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
    )
    _, errors = process.communicate()
    assert (process.returncode, errors) == (3, "error: a.py: cannot be written: File too large\n")
    assert (project.read("a.py"), [path.name for path in project.root.iterdir()]) == (source, ["a.py"])


@pytest.fixture
def reviewed(project, model):
    project.write("a.py", "def f(a):\n    return a - 1\n")
    model.flags(claim("f", "a - 1", severity="minor"))
    assert project.review().rules == ["logic"]
    return project


@pytest.mark.parametrize("start", [0, 4096])
def test_a_damaged_cache_is_rebuilt(reviewed, model, start):
    database = next(cache_folder().rglob("cache.db"))
    database.write_bytes(database.read_bytes()[:start] + b"damage" * 5000)
    run = reviewed.review()
    assert (run.code, run.rules, len(model.requests)) == (0, ["logic"], 2)
    assert "was damaged and is rebuilt" in run.json["notes"][0]
    assert reviewed.review().json["notes"] == []
    assert len(model.requests) == 2


def test_stores_that_cannot_be_opened_are_named_and_the_review_goes_on(reviewed, monkeypatch, tmp_path):
    (tmp_path / "home").mkdir()
    for name in ("cache", "state"):
        (tmp_path / "home" / name).write_text("a file where a folder should be")
    monkeypatch.setenv("REFLECT_HOME", str(tmp_path / "home"))
    run = reviewed.review()
    assert (run.code, run.rules) == (0, ["logic"])
    assert sum("cannot be used" in note for note in run.json["notes"]) == 3


def test_a_cache_inside_the_project_is_not_opened(reviewed, monkeypatch):
    reviewed.commit()
    monkeypatch.setenv("REFLECT_HOME", str(reviewed.root / "home"))
    assert "inside the project" in reviewed.review().json["notes"][0]
    assert not (reviewed.root / "home" / "cache").exists()


class Bomb:
    def __reduce__(self):
        return os.mkdir, ("exploded",)


@pytest.mark.parametrize(
    "value", [pickle.dumps(Bomb()), "[" * 100_000, "{}", None], ids=["pickle", "deep", "table", "null"]
)
def test_a_crafted_row_is_not_unpickled_and_counts_as_missing(reviewed, model, value):
    with sqlite3.connect(next(cache_folder().rglob("cache.db"))) as database:
        assert database.execute("UPDATE entries SET value = ?", [value]).rowcount
    database.close()
    assert (reviewed.review().rules, len(model.requests)) == (["logic"], 2)
    assert not Path("exploded").exists()


@pytest.mark.parametrize(
    ("sound", "damaged"),
    [
        (b"stored", b"\xff" * 6),
        (b"TABLE entries", b"\xff" * 13),
        (b"\0\0\0\1\0\0\0\0", b"\7" * 4 + b"\0" * 4),
    ],
    ids=["value", "schema", "version"],
)
def test_a_few_damaged_bytes_do_not_put_the_cache_out_of_use(tmp_path, sound, damaged):
    with closing(Cache(tmp_path)) as cache:
        cache.set("key", "stored")
    raw = cache.path.read_bytes()
    # The header's first 60 bytes come before the version.
    cache.path.write_bytes(raw[:60] + raw[60:].replace(sound, damaged, 1))
    with closing(Cache(tmp_path)) as cache:
        assert (cache.get("key"), cache.is_kept) == (None, True)
        assert "was damaged and is rebuilt" in cache.problem


def test_the_cache_is_read_while_another_process_writes_to_it(tmp_path):
    with closing(Cache(tmp_path)) as cache:
        cache.set("key", "stored")
        with closing(sqlite3.connect(cache.path, isolation_level=None)) as other:
            other.execute("BEGIN EXCLUSIVE")
            assert (cache.get("key"), cache.problem) == ("stored", None)


def test_a_server_goes_on_when_its_cache_is_deleted(tmp_path):
    with closing(Cache(tmp_path / "cache")) as cache:
        cache.set("before", 1)
        shutil.rmtree(cache.folder)
        cache.set("after", 2)
        assert (cache.get("after"), cache.problem) == (2, None)


def test_a_cache_without_its_table_is_rebuilt(reviewed):
    with sqlite3.connect(next(cache_folder().rglob("cache.db"))) as database:
        database.execute("DROP TABLE entries")
    database.close()
    assert "was damaged and is rebuilt" in reviewed.review().json["notes"][0]


def test_a_cache_over_its_limit_drops_what_was_stored_longest_ago(tmp_path, monkeypatch):
    monkeypatch.setattr("reflect_lsp.store.database.SIZE_LIMIT", 200_000)
    cache = Cache(tmp_path)
    for number in range(1000):
        cache.set(str(number), "x" * 1000)
        cache.set("rewritten", number)
    assert (cache.get("0"), cache.get("999"), cache.get("rewritten")) == (None, "x" * 1000, 999)
    assert cache.size()[1] < 300_000
    cache.clear()
    assert (cache.size()[0], cache.problem) == (0, None)
    cache.close()


def test_damaged_memory_is_set_aside_and_a_newer_format_is_left_alone(reviewed):
    memory = Memory(state_folder(), reviewed.root)
    memory.record(Feedback("id", "rule", "", "fixed"))
    memory.database.write("PRAGMA user_version = 2")
    memory.database.close()
    newer = memory.database.path.read_bytes()
    assert "a newer reflect-lsp wrote it" in reviewed.review().json["notes"][0]
    assert memory.database.path.read_bytes() == newer
    memory.database.path.write_bytes(b"damage" * 1000)
    assert "was damaged; it is kept as" in reviewed.review().json["notes"][0]
    assert [path.read_bytes()[:6] for path in memory.database.path.parent.glob("*.damaged-*")] == [b"damage"]


async def test_two_editors_and_a_batch_share_the_stores_and_lose_nothing(project, model):
    names = [f"{user}{number}" for user in "ab" for number in range(4)]
    for name in names:
        project.write(f"{name}.py", f"def {name}(n):\n    print(nope)\n    return n - 1\n")
    model.flags(*(claim(name, "n - 1", severity="minor") for name in names))

    async def work(profile, own):
        async with editing(project, profile) as editor:
            for name in own:
                buffer = await editor.open(f"{name}.py")
                await buffer.save()
                await buffer.take(await buffer.action("nope", "Not a problem"))
            # Neovim is only told, and VS Code is offered an undo.
            await editor.until(lambda: len(editor.messages) + len(editor.offers) >= len(own))
            said = [*editor.messages, *(message for message, _ in editor.offers)]
            assert ["is dismissed" in message for message in said] == [True] * len(own)

    batch = project.spawn("review", "--format", "json")
    await asyncio.gather(work("neovim", names[:4]), work("visual-studio-code", names[4:]))
    assert json.loads(batch.communicate()[0])["status"] == "complete"
    after = json.loads(project.spawn("review", "--format", "json").communicate()[0])
    assert [finding["rule"] for finding in after["findings"]] == ["logic"] * 8
    assert (after["hidden"], after["usage"]["requests"], after["notes"]) == ({"dismissed": 8}, 0, [])
