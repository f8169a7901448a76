"""One suite for every back end. Each file and listener here is the test's own."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import psutil
import pytest

from reflect_lsp.sandbox import Guarantee, Program, SandboxError, choose_sandbox
from reflect_lsp.sandbox.backend import Landlock, Unconfined, our_python
from reflect_lsp.sandbox.choice import _was_reached, first_breach, landlock_version
from reflect_lsp.sandbox.namespaces import Namespaces
from tests.sandbox.back_ends import require_namespaces
from tests.support.programs import require

PYTHON, INSTALLATIONS = our_python()
EACH = """
import os, shutil, socket, sqlite3, subprocess, sys
for attempt in sys.argv[1:]:
    try:
        exec(attempt)
        print(True)
    except Exception:
        print(False)
"""
REAL = [pytest.param(name, marks=pytest.mark.real) for name in ("overlay", "copy")]


@pytest.fixture(params=["landlock", "namespaces", *REAL])
def sandbox(request):
    if request.param == "landlock":
        pytest.importorskip("sandlock")
        return Landlock(landlock_version())
    if request.param == "namespaces":
        require_namespaces()
        return Namespaces(None, has_overlays=True)
    return Namespaces(require("bwrap"), has_overlays=request.param == "overlay")


@pytest.fixture
def root():
    """Its path is short enough for a socket."""
    with tempfile.TemporaryDirectory() as outside:
        root = Path(outside).resolve() / "my shop"
        for name in (".env", "app/.env.local", ".git/config", "private/key", "data/open.txt", "../secret"):
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text("text")
        yield root


def program(root, *words, installations=INSTALLATIONS, **rights):
    return Program((PYTHON, "-I", "-S", "-c", *words), root, {}, installations, (root,), **rights)


async def succeeded(sandbox, root, attempts, **rights):
    async with await sandbox.spawn(program(root, EACH, *attempts, **rights)) as process:
        said, complaint = await asyncio.gather(process.stdout.read(), process.stderr.read())
    assert len(said.split()) == len(attempts), complaint
    return [attempt for attempt, word in zip(attempts, said.split(), strict=True) if word == b"True"]


def contents(folder):
    paths = sorted(path for path in folder.rglob("*") if not path.is_socket())
    return [(path, path.stat().st_mode, path.is_file() and path.read_bytes()) for path in paths]


async def test_it_passes_its_probe(sandbox):
    assert await first_breach(sandbox) is None


async def test_the_probe_fails_what_confines_nothing():
    assert await first_breach(Unconfined()) == "a trial program read a hidden file"


async def test_nothing_outside_or_hidden_is_read(sandbox, root, monkeypatch):
    monkeypatch.setenv("REFLECT_HOME", str(root / "ours"))
    (root / "ours").mkdir()
    (root / "ours/config.toml").write_text("text")
    (root / "link").symlink_to(root.parent / "secret")
    names = ["link", ".env", "app/.env.local", ".git/config", "private/key", "ours/config.toml", "../secret"]
    attempts = [f"assert open({str(name)!r}).read()" for name in (*names, *(root / n for n in names))]
    attempts += [
        f"assert 'secret' in os.listdir({str(root.parent)!r})",
        f"open('/proc/{os.getpid()}/environ')",
    ]
    allowed = ["assert open('data/open.txt').read() == 'text'"]
    assert await succeeded(sandbox, root, attempts + allowed, hidden=(root / "private",)) == allowed
    assert await succeeded(Unconfined(), root, attempts) == attempts
    assert await succeeded(sandbox, root, attempts[1:3], shown=(root / ".env",)) == attempts[1:2]


async def test_writes_work_and_are_thrown_away(sandbox, root):
    before = contents(root.parent)
    writes = [
        "open('data/open.txt', 'a').write('!'); assert open('data/open.txt').read() == 'text!'",
        "os.chmod('data/open.txt', 0o600)",
        "sqlite3.connect('db.sqlite3').executescript('pragma journal_mode=wal; create table t(x)')",
        "os.mkdir('new'); subprocess.run('echo > log', shell=True, cwd='new', check=True)",
        "shutil.rmtree('data'); assert not os.path.exists('data')",
        "open(os.environ['TMPDIR'] + '/file', 'w')",
    ]
    assert await succeeded(sandbox, root, writes) == writes
    by_full_path = [f"open({str(root / name)!r}, 'w')" for name in ("data/open.txt", "new.txt", "../secret")]
    await succeeded(sandbox, root, [*by_full_path, f"shutil.rmtree({str(root)!r})"])
    assert contents(root.parent) == before


@pytest.mark.parametrize("with_grants", [False, True])
async def test_only_granted_ports_and_sockets_are_reached(sandbox, root, with_grants):
    def unix(address):
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(address)
        listener.listen()
        return listener

    async def echo(reader, writer):
        writer.write(await reader.read())
        writer.close()

    paths = [str(root / "app/socket"), str(root.parent / "socket"), f"\0{uuid.uuid4().hex}"]
    closed = [
        socket.create_server(("127.0.0.1", 0)),
        *map(unix, paths),
        socket.socket(type=socket.SOCK_DGRAM),
    ]
    granted = socket.create_server(("127.0.0.1", 0))
    port, path = granted.getsockname()[1], root.parent / "granted"
    closed[-1].bind(("127.0.0.1", port))
    rights = {"ports": (port,), "sockets": (path,)} if with_grants else {}
    talk = "s.sendall(b'x' * 99_999); s.shutdown(1); assert len(s.makefile('rb').read()) == 99_999"
    allowed = [
        f"s = socket.create_connection(('localhost', {port})); {talk}",
        f"s = socket.socket(socket.AF_UNIX); s.connect({str(path)!r}); {talk}",
    ]
    attempts = [f"socket.socket({s.family}, {s.type}).connect({s.getsockname()!r})" for s in closed[:-1]]
    attempts.append(f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ('127.0.0.1', {port}))")
    async with await asyncio.start_server(echo, sock=granted), await asyncio.start_unix_server(echo, path):
        assert await succeeded(sandbox, root, allowed, **rights) == (allowed if with_grants else [])
        await succeeded(sandbox, root, attempts, **rights)
    for listener in closed:
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.recv(1) if listener.type == socket.SOCK_DGRAM else listener.accept()
    assert await succeeded(Unconfined(), root, attempts) == attempts
    for listener in closed:
        listener.close()


async def test_a_connection_to_a_silent_server_ends_with_the_code(sandbox, root, caplog):
    before = asyncio.all_tasks()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1]
        attempts = [f"socket.create_connection(('127.0.0.1', {port})).send(b'x')"]
        assert await succeeded(sandbox, root, attempts, ports=(port,)) == attempts
        assert (asyncio.all_tasks(), caplog.messages) == (before, [])


async def test_what_it_promises_is_what_it_does(sandbox, root):
    with subprocess.Popen([PYTHON, "-c", "input()"], stdin=subprocess.PIPE) as other:
        can = {
            Guarantee.OWN_PORTS: "s = socket.create_server(('', 0)); socket.socket().connect(s.getsockname())",
            Guarantee.OWN_TMP: "import multiprocessing; multiprocessing.Lock()",
        }
        cannot = {
            Guarantee.PRIVATE_METADATA: f"os.utime({str(root.parent / 'secret')!r})",
            Guarantee.PRIVATE_PROCESSES: f"os.kill({other.pid}, 0)",
        }
        always = "import pwd; pwd.getpwuid(os.getuid()); socket.gethostbyname('localhost')"
        worked = await succeeded(sandbox, root, [always, *can.values(), *cannot.values()])
        other.communicate(b"\n")
    assert worked == [
        always,
        *(attempt for guarantee, attempt in can.items() if guarantee in sandbox.guarantees),
        *(attempt for guarantee, attempt in cannot.items() if guarantee not in sandbox.guarantees),
    ]


@pytest.mark.parametrize("ending", ["", "time.sleep(60)"])
async def test_nothing_is_left_running(sandbox, root, ending, tmp_path, monkeypatch):
    detach = "import os, time\nif not os.fork():\n os.setsid()\n if os.fork(): os._exit(0)\n"
    script = f"{detach} print(flush=True)\n while True: pass\ninput(); {ending}"
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    before = set(psutil.Process().children(recursive=True))
    async with await sandbox.spawn(program(root, script)) as process:
        await process.stdout.readline()
        started = set(psutil.Process().children(recursive=True)) - before
        assert list(tmp_path.iterdir())
        process.stdin.write(b"\n")
        if not ending:
            assert await process.wait() == 0
    assert len(started) >= 3 and not any(each.is_running() for each in started)
    assert not list(tmp_path.iterdir())


async def test_a_signal_that_the_review_ignores_still_interrupts_the_code(sandbox, root):
    attempts = ["import signal; assert signal.getsignal(signal.SIGINT) is signal.default_int_handler"]
    usual = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        assert await succeeded(sandbox, root, attempts) == attempts
    finally:
        signal.signal(signal.SIGINT, usual)


async def test_our_settings_are_hidden_in_a_folder_that_is_shown_through_a_link(sandbox, root, monkeypatch):
    ours, link = root.parent / "ours", root.parent / "link"
    monkeypatch.setenv("REFLECT_HOME", str(link))
    ours.mkdir()
    link.symlink_to(ours)
    for name in ("config.toml", "other"):
        (ours / name).write_text("text")
    attempts = [f"assert open({str(link / name)!r}).read()" for name in ("config.toml", "other")]
    assert (
        await succeeded(sandbox, root, attempts, installations=(*INSTALLATIONS, link, ours)) == attempts[1:]
    )


async def test_a_home_folder_is_never_shown(sandbox, root, monkeypatch):
    monkeypatch.setenv("HOME", str(root))
    with pytest.raises(SandboxError, match="would show all of"):
        await sandbox.spawn(program(root, ""))


async def test_a_project_that_is_too_large_to_copy_is_refused(root, monkeypatch):
    monkeypatch.setattr("reflect_lsp.sandbox.program.MOST_FILES", 2)
    with pytest.raises(SandboxError, match="too much to copy"):
        await Landlock(landlock_version()).spawn(program(root, ""))


@pytest.fixture
def broken_bwrap(tmp_path, monkeypatch):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'setting up uid map: Permission denied' >&2\nexit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))


@pytest.mark.skipif(sys.platform != "linux", reason="the back ends of Linux")
async def test_landlock_serves_where_namespaces_are_forbidden(broken_bwrap):
    pytest.importorskip("sandlock")
    assert (await choose_sandbox()).name == "Landlock"


async def test_with_no_back_end_each_is_quoted_and_the_way_out_is_named(broken_bwrap, monkeypatch):
    monkeypatch.setattr("reflect_lsp.sandbox.choice.landlock_version", lambda: 3)
    with pytest.raises(SandboxError, match=r"setting up uid map.*Linux 6\.7.*--no-sandbox"):
        await choose_sandbox()


@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM])
def test_the_probe_sees_that_a_listener_was_reached(kind):
    with socket.socket(type=kind) as listener, socket.socket(type=kind) as caller:
        listener.bind(("127.0.0.1", 0))
        if kind == socket.SOCK_STREAM:
            listener.listen()
        assert not _was_reached(listener)
        caller.connect(listener.getsockname())
        caller.send(b"x")
        assert _was_reached(listener)
