"""Listing and searching a revision's files."""

import os
import sys

import pytest

from reflect_lsp.app.languages import Grammars
from reflect_lsp.processes import ToolError
from reflect_lsp.repo import Revision, WorkTree
from reflect_lsp.repo.git import Repository


async def test_a_search_sees_buffers_and_only_own_files_and_lists_them_once(project, monkeypatch):
    for name in ("a.py", "a/b.sql", "edited.py", "deleted.py", ".env", "env/pyvenv.cfg", "env/c.py"):
        project.write(name, "needle")
    project.commit()
    root, listed, files = project.root, [], Repository.files
    (root / "deleted.py").unlink()
    monkeypatch.setattr(Repository, "files", lambda *arguments: listed.append(1) or files(*arguments))
    saved = Revision(WorkTree(root), Grammars(lambda name, path: True))
    head = saved.with_buffers([saved.given(root / "edited.py", ""), saved.given(root / "new.py", "needle")])

    assert await head.containing(root, "needle") == [root / "a/b.sql", root / "a.py", root / "new.py"]
    assert await saved.containing(root, "needle") == [root / "a/b.sql", root / "a.py", root / "edited.py"]
    assert await head.mentioning(root, ["need", "needle"]) == [root / "a.py", root / "new.py"]
    assert len(listed) == 1


def test_git_is_read_in_step_after_a_miss_a_folder_a_later_commit_and_a_close(project):
    project.write("a/b.txt", "one\n\n")
    project.commit()
    repository = Repository(project.root)
    names = ["HEAD:a/b.txt", "HEAD:none", "HEAD:a", "HEAD:x\nHEAD:a/b.txt", "HEAD:a/b.txt"]
    assert list(map(repository.blob, names)) == [b"one\n\n", None, None, None, b"one\n\n"]
    project.write("a/b.txt", "two")
    project.commit()
    assert repository.blob("HEAD:a/b.txt") == b"two"
    repository.close()
    assert repository.blob("HEAD^:a/b.txt") == b"one\n\n"
    repository.close()


@pytest.mark.skipif(sys.platform == "win32", reason="The stand-in for git is a shell script.")
@pytest.mark.parametrize(
    "script", ["exec sleep 600", "read name; printf 'ab blob 9\\nhalf'; kill $$"], ids=["hangs", "is killed"]
)
def test_a_git_that_gives_no_whole_answer_is_an_error_and_the_next_one_is_asked(project, monkeypatch, script):
    project.write("a.txt", "one")
    project.commit()
    stand_in = project.write("bin/git", f"#!/bin/sh\n{script}\n")
    stand_in.chmod(0o755)
    repository = Repository(project.root)
    with monkeypatch.context() as patch, pytest.raises(ToolError, match="before it answered"):
        patch.setenv("PATH", str(stand_in.parent), prepend=os.pathsep)
        patch.setattr("reflect_lsp.repo.git._LONGEST_READ", 0.1)
        repository.blob("HEAD:a.txt")
    assert repository.blob("HEAD:a.txt") == b"one"
    repository.close()
