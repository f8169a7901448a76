"""Which files are Python, how they are decoded, which version they are for, and what their imports mean."""

import pytest

OLD_PROJECT = '[project]\nname = "a"\nrequires-python = ">=3.10"\n'
HEADER = '# /// script\n# requires-python = ">=3.12"\n# ///\n'


def found(run):
    return [(finding["path"], finding["rule"]) for finding in run.json["findings"]]


def test_a_script_imports_its_sibling_before_the_roots_module(project):
    project.write("config.py", "DEBUG = True\n")
    project.write("service/config.py", "PORT = 80\n")
    project.check(
        """
        import config
        from config import PORT
        print(config.PORT, config.DEBUG)
        #                  ^^^^^^^^^^^^ unknown-attribute
        """,
        "service/main.py",
    )
    project.commit()
    project.write("service/config.py", "HOST = 'a'\n")
    assert project.review("--diff", "HEAD").rules == ["unknown-import", "unknown-attribute"]


@pytest.mark.parametrize(
    ("name", "text"), [("__init__.py", ""), ("views.py", "from service import config\n")]
)
def test_a_module_of_a_package_imports_the_roots_module(project, name, text):
    project.write("config.py", "DEBUG = True\n")
    project.write("service/config.py", "PORT = 80\n")
    project.write(f"service/{name}", text)
    project.check(
        """
        import config
        print(config.DEBUG, config.PORT)
        #                   ^^^^^^^^^^^ unknown-attribute
        """,
        "service/main.py",
    )


def test_a_django_project_in_a_subfolder_imports_from_beside_its_manage_py(project):
    project.write("site/manage.py", "# Starts django.\n")
    project.write("site/__init__.py", "")
    project.write("site/shop/prices.py", "def total(cart): ...\n")
    project.write("site/pages/views.py", "import shop.gone\nfrom shop.prices import total\n\ntotal()\n")
    run = project.review("--all")
    assert (run.rules, run.json["notes"]) == (["unknown-import", "wrong-arguments"], [])


def test_a_scripts_header_says_which_python_it_is_for(project):
    project.write("pyproject.toml", OLD_PROJECT)
    project.write("shop/__init__.py", "def total(): ...\n")
    newer = "from itertools import batched\ntype Row = list[int]\n"
    project.write("script.py", f"{HEADER}import shop\n{newer}shop.total(1)\n")
    project.write("tool.py", f"#!/usr/bin/env python3.12\n{newer}")
    project.write("service/pyproject.toml", OLD_PROJECT.replace("3.10", "3.12"))
    project.write("service/app.py", newer)
    project.write("module.py", newer)
    assert found(project.review()) == [("module.py", "syntax-error"), ("script.py", "wrong-arguments")]


@pytest.mark.parametrize(
    "shebang", ["/usr/bin/python3", "/usr/bin/env python", "/usr/bin/env -S uv run --script"]
)
def test_a_file_with_pythons_shebang_is_python(project, shebang):
    project.commit()
    project.write("bin/tool", f"#!{shebang}\nprint(nope)\n")
    project.write("bin/other", "#!/bin/sh\npython nope\n")
    project.git("add", "--all")
    for arguments in ([], ["--staged"]):
        run = project.review(*arguments)
        assert (run.code, found(run)) == (1, [("bin/tool", "undefined-name")])


@pytest.mark.parametrize(
    "raw",
    [
        b"\xef\xbb\xbf# coding: utf-8\nprint('\xc3\xa9', nope)\n",
        b"#!/usr/bin/python\r\n# -*- coding: latin-1-dos -*-\r\nprint('\xe9', nope)\r\n",
        b"# vim: set fileencoding=cp1252 :\nprint('\x80', nope)\n",
        b"\xef\xbb\xbf# coding: latin-1\nprint(nope)\n",
        b"x = 1\n# coding: latin-1\nprint('\xe9', nope)\n",
        b"# coding: nonsense\nprint(nope)\n",
        b"# coding: hex\nprint(nope)\n",
    ],
)
def test_a_file_is_read_exactly_when_python_reads_it(project, raw):
    project.write("a.py", raw)
    run = project.review()
    try:
        compile(raw, "a.py", "exec")
    except SyntaxError:
        assert (run.code, run.rules) == (3, [])
        assert "save it as UTF-8" in run.json["failures"][0]["message"]
    else:
        assert (run.code, run.rules) == (1, ["undefined-name"])
