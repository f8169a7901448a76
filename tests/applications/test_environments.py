"""The environment that the project's own tool would use is found, and nothing in it is run to find it."""

import pytest

from reflect_lsp.languages.python.environment import find_environment


def made(prefix, *packages):
    (prefix / "lib/python3.12/site-packages").mkdir(parents=True)
    (prefix / "pyvenv.cfg").touch()
    for name in packages:
        (prefix / f"lib/python3.12/site-packages/{name}-1.dist-info").mkdir()
    return prefix


@pytest.fixture(autouse=True)
def pyenv(tmp_path, monkeypatch):
    monkeypatch.delenv("PYENV_VERSION", raising=False)
    monkeypatch.setenv("PYENV_ROOT", str(tmp_path / "pyenv"))
    return tmp_path / "pyenv"


def test_uv_may_keep_it_elsewhere(project, tmp_path, monkeypatch):
    project.write("uv.lock", "")
    monkeypatch.setenv("UV_PROJECT_ENVIRONMENT", str(made(tmp_path / "elsewhere")))
    assert find_environment(project.root) == tmp_path / "elsewhere"


def test_poetry_keeps_it_in_its_cache(project, tmp_path, monkeypatch):
    project.write("pyproject.toml", '[tool.poetry]\nname = "My_Shop"\n')
    monkeypatch.setenv("POETRY_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("POETRY_CONFIG_DIR", str(tmp_path))
    # Poetry 2 names it so for a project in this folder.
    monkeypatch.setattr("os.path.realpath", lambda _, **__: "/tmp/shop")
    _, chosen = (made(tmp_path / f"virtualenvs/my-shop-T_7nVeKv-py3.{minor}") for minor in (12, 11))
    made(tmp_path / "virtualenvs/my-shop-another0-py3.12")
    (tmp_path / "virtualenvs/envs.toml").write_text('[my-shop-T_7nVeKv]\nminor = "3.11"\n')
    assert find_environment(project.root) == chosen


def test_pyenv_gives_the_latest_release_that_the_project_names(project, pyenv):
    project.write(".python-version", "3.12\r\n")
    made(pyenv / "versions/3.12.9", "django")
    assert find_environment(project.root) == pyenv / "versions/3.12.9"
    latest = made(pyenv / "versions/3.12.10", "pip")
    (pyenv / "shims").mkdir()
    (pyenv / "shims/python").touch()
    assert find_environment(project.root, str(pyenv / "shims/python")) == latest


def test_a_python_version_file_cannot_name_a_folder(project, pyenv):
    made(pyenv / "ours", "django")
    (pyenv / "versions").mkdir()
    project.write(".python-version", "../ours\n")
    assert find_environment(project.root) is None


def test_a_django_project_one_folder_down_has_its_own(project):
    made(project.root / "docs/.venv")
    assert find_environment(project.root) is None
    project.write("site/manage.py", "")
    own = made(project.root / "site/.venv")
    assert find_environment(project.root) == own
