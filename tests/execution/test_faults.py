"""A failure is the change's only when the project's own command has it now, and the base does not."""

import hashlib

import pytest

from tests.applications import apps
from tests.changes.samples import DIFF, HALF, PYPROJECT, RUN, STAGED, TEST_HALF, found, notes, replace, write
from tests.sandbox.back_ends import without_bubblewrap

COMMAND = ("--test-command", "python -m pytest --junitxml={junit} {files}")
ADAPTERS = pytest.mark.parametrize("adapter", [(), COMMAND], ids=["pytest", "test-command"])


def on_a_branch(project, files):
    write(project, {"pyproject.toml": PYPROJECT, **files})
    project.commit()
    project.git("switch", "--quiet", "--create", "work")


@ADAPTERS
def test_a_template_that_breaks_tests_is_the_one_finding(project, adapter):
    pages = "def page(name):\n    return open('views/' + 'page.html').read().replace('NAME', name)\n"
    tests = "from pages import page\n\ndef test_a(): assert 'a!' in page('a')\ndef test_b(): assert 'b!' in page('b')\n"
    on_a_branch(
        project, {"pages.py": pages, "test_pages.py": tests, "views/page.html": "<h1>Hi</h1>\n<p>NAME!</p>\n"}
    )
    replace(project, "views/page.html", "NAME", "name")
    run = project.review(*DIFF, *RUN, *adapter)
    assert found(run) == [("views/page.html", "failing-test")]
    assert run.json["findings"][0]["range"]["start"]["line"] == 2
    assert run.json["reviewed"] == [{"path": "views/page.html", "by": ["tests"]}]


def test_tests_of_python_do_not_count_as_a_review_of_java(project):
    on_a_branch(project, {"half.py": HALF, "test_half.py": TEST_HALF})
    write(project, {"Cart.java": "class Cart { int first; }\n"})
    run = project.review(*DIFF, *RUN)
    assert (run.json["reviewed"], [file["path"] for file in run.json["skipped"]]) == ([], ["Cart.java"])


@ADAPTERS
def test_a_deleted_module_that_only_pkgutil_found(project, adapter):
    finder = (
        "import pkgutil\n\ndef names():\n    return [m.name for m in pkgutil.iter_modules(['ext' + 'ras'])]\n"
    )
    test = "from finder import names\n\ndef test_it(): assert len(names()) == 2\n"
    on_a_branch(
        project, {"finder.py": finder, "test_it.py": test, "extras/one.py": "", "extras/two.py": "N = 2\n"}
    )
    write(project, {"extras/two.py": None})
    run = project.review(*DIFF, *RUN, *adapter)
    assert (run.code, [rule for _, rule in found(run)]) == (1, ["failing-test"])
    assert "the change deletes extras/two.py" in run.out


def test_prose_runs_no_test(project):
    on_a_branch(project, {"half.py": HALF, "test_half.py": TEST_HALF, "README.md": "Halves.\n"})
    project.write("README.md", "It halves.\n")
    assert project.review(*DIFF, *RUN).json["ran"] == {"tests": 0, "cached": 0}


def test_a_module_that_the_tests_never_import_is_not_imported_for_them(project):
    test = """
        from errors import Error

        def test_each_takes_a_message():
            assert [kind("no") for kind in Error.__subclasses__()] == []

        def later():
            import special
        """
    special = "from errors import Error\n\nclass Special(Error):\n    def __init__(self): ...\n"
    on_a_branch(project, {"errors.py": "class Error(Exception): ...\n", "test_it.py": test, "special.py": ""})
    project.write("special.py", special)
    run = project.review(*DIFF, *RUN)
    assert (run.code, found(run), run.json["ran"]["tests"], "Flaky" in notes(run)) == (0, [], 1, False)


def test_a_warning_from_the_collector_that_falls_on_some_test_at_both_versions_is_a_note(project):
    tidy = "import gc\n\ndef one():\n    gc.collect()\n\ndef two():\n    pass\n"
    test = """
        import gc, tidy

        def leak():
            gc.disable()
            cycle = [open(__file__)]
            cycle.append(cycle)

        def test_one(): leak(); tidy.one()
        def test_two(): leak(); tidy.two()
        """
    settings = PYPROJECT + 'filterwarnings = ["error"]\n'
    on_a_branch(project, {"pyproject.toml": settings, "tidy.py": tidy, "test_tidy.py": test})
    project.write("tidy.py", "import gc\n\ndef one():\n    pass\n\ndef two():\n    gc.collect()\n")
    run = project.review(*DIFF, *RUN)
    assert (run.code, found(run)) == (0, []) and "test_tidy.py::test_two" in notes(run)


def test_a_changed_script_is_not_started(project):
    tool = "import concurrent.futures.thread\n\nSIZE = 1\n\nif __name__ == '__main__':\n    print(SIZE)\n"
    on_a_branch(
        project, {"pack/__init__.py": "", "pack/logging.py": "import logging\n", "pack/tool.py": tool}
    )
    replace(project, "pack/tool.py", "= 1", "= 2")
    run = project.review(*DIFF, *RUN)
    assert (run.code, found(run)) == (0, [])


@pytest.mark.real
@pytest.mark.parametrize("mark", ["pyproject.toml", "backend/pyproject.toml"])
def test_django_tests_that_start_in_a_subfolder_and_import_from_the_root_too(project, mark):
    tests = apps.DJANGO_TESTS.replace("from shop.models", "import common.rates\n    from shop.models")
    files = {f"backend/{name}": text for name, text in {**apps.DJANGO, "shop/tests.py": tests}.items()}
    write(
        project,
        {**files, mark: "[project]\nname = 'shop'\n", "common/__init__.py": "", "common/rates.py": ""},
    )
    project.commit()
    replace(project, "backend/shop/views.py", "request", "_request")
    run = project.review("--diff", "HEAD", *RUN)
    assert run.json["findings"] == []
    assert (
        run.json["ran"]["tests"] == 2
        or "../common is not on the import path" in run.json["failures"][0]["message"]
    )


@ADAPTERS
def test_what_tests_take_for_granted_needs_no_bubblewrap(project, monkeypatch, adapter):
    without_bubblewrap(monkeypatch)
    test = """
        import multiprocessing, os, socket, tempfile
        from half import half

        def test_it():
            assert os.environ["TERM"]
            tempfile.TemporaryFile(dir="/var/tmp").close()
            with socket.create_server(("localhost", 0)) as server:
                socket.create_connection(server.getsockname()).close()
            with multiprocessing.Pool(1) as pool:
                assert pool.apply(half, [8]) == 4
        """
    on_a_branch(project, {"half.py": HALF, "test_half.py": test})
    replace(project, "half.py", "result", "halved")
    run = project.review(*DIFF, "--run", *adapter)
    assert (run.code, found(run), run.json["ran"]["tests"]) == (0, [], 1)


@pytest.mark.parametrize(
    ("adapter", "kept_in", "code"), [((), "the store", 1), (COMMAND, "the work tree", 1), ((), "neither", 3)]
)
def test_a_file_in_git_lfs_is_read_as_its_content(project, adapter, kept_in, code):
    content = b"8"
    name = hashlib.sha256(content).hexdigest()
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{name}\nsize {len(content)}\n"
    test = TEST_HALF.replace("half(8)", "half(int(open('eight.bin').read()))")
    on_a_branch(project, {"half.py": HALF, "test_half.py": test, "eight.bin": pointer})
    replace(project, "half.py", "//", "*")
    project.git("add", "half.py")
    places = {"the store": f".git/lfs/objects/{name[:2]}/{name[2:4]}/{name}", "the work tree": "eight.bin"}
    write(project, {places[kept_in]: content} if kept_in in places else {})
    assert project.review(*STAGED, *RUN, *adapter).code == code
