"""Listing and searching a revision's files."""

from reflect_lsp.app.languages import Grammars
from reflect_lsp.repo.git import Repository
from reflect_lsp.repo.revision import Revision
from reflect_lsp.repo.work_tree import WorkTree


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
    assert await saved.containing(root, "needle", [".py"]) == [root / "a.py", root / "edited.py"]
    assert await head.mentioning(root, ["need", "needle"]) == [root / "a.py"]
    assert len(listed) == 1
