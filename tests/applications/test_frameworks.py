"""Each application is clean as written, and a planted bug is reproduced in its function."""

import importlib.metadata
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from reflect_lsp.languages.python.runner.records import Example, RunOptions
from tests.applications import apps
from tests.applications.apps import plant, problems, reproduced, write_all
from tests.execution.workshop import Workshop
from tests.support.programs import require
from tests.support.projects import user_settings

pytestmark = pytest.mark.real
ONLY = "[pytest]\naddopts = --disable-plugin-autoload"
"""The other plugins of our own environment take seconds to load."""
DJANGO_INI = f"{ONLY} -p django\nDJANGO_SETTINGS_MODULE = site_config.settings\n"
PASSWORD = "correct-horse-battery"


@pytest.fixture(autouse=True)
def _on_a_busy_machine(_isolated):
    user_settings("run-timeout = 60\n")


def check(project, tests, *flags, path="shop/prices.py"):
    project.commit()
    clean = project.review(path, "--run", *flags)
    assert (clean.code, clean.json["findings"], problems(clean)) == (0, [], "")
    assert clean.json["ran"] == {"tests": tests, "cached": 0}
    plant(project, path)
    run = project.review("--diff", "main", "--run", *flags)
    assert (run.code, reproduced(run), problems(run)) == (1, [("failing-test", "total")], "")
    assert run.json["findings"][0]["since"] == "change"
    assert project.git("status", "--short").split() == ["M", path]
    return run


def test_pytest_django_on_sqlite(project, bubblewrap):
    write_all(project, {**apps.DJANGO, "pytest.ini": DJANGO_INI, "shop/test_shop.py": apps.DJANGO_PYTESTS})
    check(project, 2)


def test_djangos_own_runner_on_sqlite(project, landlock):
    write_all(project, {**apps.DJANGO, "shop/tests.py": apps.DJANGO_TESTS})
    check(project, 2)
    project.git("checkout", ".")
    whole = project.review("--run", "--all")
    assert (reproduced(whole), problems(whole)) == ([], "")


def test_a_stray_init_beside_manage_py_changes_no_import(project, landlock):
    files = {**apps.DJANGO, "shop/tests.py": apps.DJANGO_TESTS, "__init__.py": ""}
    write_all(project, {f"my-site/{name}": text for name, text in files.items()})
    project.commit()
    run = project.review("--run", "my-site/shop/models.py")
    assert (run.code, problems(run), run.json["ran"]["tests"]) == (0, "", 2)


async def test_manage_py_is_not_taken_for_a_call_that_hangs(project):
    test = "import time, unittest\nclass Tests(unittest.TestCase):\n    def test_long(self): time.sleep(7)\n"
    write_all(project, {**apps.DJANGO, "shop/tests.py": test})
    shop = Workshop(project.root, {"run": True, "sandbox": False, "run_timeout": 6})
    example = Example("test", "shop/tests.py", "shop/tests.py::Tests::test_long")
    async with shop.worker(example.source, [example.source], imports=False) as worker:
        (outcome,) = await worker.run([example], RunOptions())
    assert outcome.status == "passed"


def test_django_settings_that_only_the_environment_names(project, monkeypatch):
    write_all(
        project, {**apps.DJANGO, "shop/test_shop.py": apps.DJANGO_PYTESTS, "pytest.ini": f"{ONLY} -p django"}
    )
    (project.root / "manage.py").unlink()
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "site_config.settings")
    run = project.review("shop/prices.py", "--run")
    assert (run.code, run.json["findings"], run.json["ran"]["tests"]) == (0, [], 2)


def test_a_test_that_passes_on_its_allowed_rerun(project):
    project.write("pytest.ini", f"{ONLY} -p rerunfailures --reruns 1\n")
    project.write("counter.py", "calls = []\n\n\ndef count():\n    calls.append(1)\n    return len(calls)\n")
    project.write("test_it.py", "from counter import count\n\n\ndef test_it():\n    assert count() == 2\n")
    run = project.review("--run")
    assert (run.code, run.json["findings"], run.json["notes"]) == (0, [], [])
    project.write("test_it.py", "from counter import count\n\n\ndef test_it():\n    assert count() == 3\n")
    assert project.review("--run").rules == ["failing-test"]


def test_fastapi_with_sqlalchemy_and_async_tests(project, landlock):
    write_all(project, apps.FASTAPI)
    run = check(project, 4)
    # The first of them runs in a thread that an earlier test started.
    names = set(re.findall(r"::(test_\w+)", run.out))
    assert names == {"test_total", "test_total_with_anyio", "test_total_with_asyncio"}


def test_a_uv_workspace_runs_the_tests_of_the_members_that_use_a_library(project):
    write_all(project, apps.WORKSPACE)
    sync = [sys.executable, "-m", "uv", "sync", "--all-packages", "--offline", "--no-cache", "--quiet"]
    subprocess.run([*sync, "--python", sys.executable], check=True)
    (site,) = project.root.glob(".venv/lib/python*/site-packages")
    for name in ("pytest", "pluggy", "iniconfig", "packaging", "pygments"):
        for file in importlib.metadata.files(name):
            if ".." not in file.parts and file.locate().is_file():
                (site / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(file.locate(), site / file)
    run = check(project, 2, path="packages/shop/src/shop/prices.py")
    assert "packages/till/tests/test_it.py::test_receipt" in run.out


@pytest.fixture(scope="module")
def postgres():
    """The port of a server of our own, which asks for a password."""
    # PostgreSQL refuses to run as root.
    as_user = [
        require("bwrap"),
        "--dev-bind",
        "/",
        "/",
        "--unshare-user",
        "--uid",
        "65534",
        "--die-with-parent",
    ]
    first = as_user if os.geteuid() == 0 else []
    programs = Path(require("initdb")).resolve().parent
    with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as free:
        port, data = free.getsockname()[1], f"{folder}/data"
        Path(folder, "password").write_text(PASSWORD)
        access = ["--username=shop", f"--pwfile={folder}/password", "--auth=password", "--encoding=UTF8"]
        subprocess.run([*first, programs / "initdb", "--no-sync", *access, data], check=True)
        free.close()
        options = ["-p", str(port), "-h", "127.0.0.1", "-k", "", "-F"]
        with subprocess.Popen([*first, programs / "postgres", "-D", data, *options]) as server:
            try:
                while subprocess.run(
                    [programs / "pg_isready", "-qh", "127.0.0.1", "-p", str(port)]
                ).returncode:
                    assert server.poll() is None
                    time.sleep(0.05)
                yield port
            finally:
                server.terminate()


@pytest.mark.parametrize(
    ("sandbox", "files"),
    [
        ("bubblewrap", {"shop/tests.py": apps.DJANGO_TESTS}),
        ("landlock", {"shop/test_shop.py": apps.DJANGO_PYTESTS, "pytest.ini": DJANGO_INI}),
    ],
)
def test_django_on_postgresql_with_a_granted_port_and_env_file(project, postgres, request, sandbox, files):
    import psycopg

    request.getfixturevalue(sandbox)
    write_all(project, {**apps.DJANGO, **files, "site_config/settings.py": apps.POSTGRES_SETTINGS})
    write_all(project, {".env": f"DB_PASSWORD={PASSWORD}\nDB_PORT={postgres}\n", ".gitignore": ".env\n"})
    for flags, advice in [
        ((), "--run-env-file .env"),
        (("--run-env-file", ".env"), f"--run-ports {postgres}"),
    ]:
        run = project.review("shop/prices.py", "--run", *flags)
        assert (run.code, run.json["findings"]) == (3, []) and advice in problems(run)
    run = check(project, 2, "--run-env-file", ".env", "--run-ports", postgres)
    assert PASSWORD not in run.out
    with psycopg.connect(
        host="127.0.0.1", port=postgres, user="shop", password=PASSWORD, dbname="postgres"
    ) as db:
        assert db.execute("select datname from pg_database where datname like 'test%'").fetchall() == []
