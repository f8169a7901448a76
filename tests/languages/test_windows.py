"""Windows, by simulation."""

import sys
from pathlib import PureWindowsPath
from types import SimpleNamespace

import pytest

from reflect_lsp.languages.servers import client
from reflect_lsp.languages.typescript import packages
from reflect_lsp.repo.stored_tree import ScratchFolder

WINDOWS = SimpleNamespace(platform="win32")


@pytest.mark.parametrize(
    ("uri", "path"),
    [
        ("file:///c%3A/my%20shop/a.ts", r"C:\my shop\a.ts"),
        ("file:///C:/shop/a.ts", r"C:\shop\a.ts"),
        ("file://server/share/a.ts", r"\\server\share\a.ts"),
    ],
)
def test_a_servers_address_of_a_file_is_read(monkeypatch, uri, path):
    monkeypatch.setattr(client, "sys", WINDOWS)
    monkeypatch.setattr(client, "Path", PureWindowsPath)
    assert client.path_of(uri) == PureWindowsPath(path)


def test_packages_are_lent_without_a_symbolic_link(project, monkeypatch):
    junctions = {}
    monkeypatch.setattr(packages, "sys", WINDOWS)
    monkeypatch.setitem(sys.modules, "_winapi", SimpleNamespace(CreateJunction=junctions.__setitem__))
    package = project.write("node_modules/left/index.js", "").parent
    project.write("node_modules/.package-lock.json", "{}")
    scratch = ScratchFolder(project.root)
    scratch.put(project.root / "package.json", b"{}")
    packages.lend_packages(scratch.checkout)
    assert junctions == {str(package): str(scratch.checkout.place(package))}
    scratch.close()
