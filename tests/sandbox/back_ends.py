"""Machines that have only some of the back ends."""

import os
import shutil
import subprocess

import pytest

from reflect_lsp.sandbox.backend import Landlock
from reflect_lsp.sandbox.choice import landlock_version


def only_landlock(monkeypatch, version=None):
    """As on a machine that forbids namespaces."""
    pytest.importorskip("sandlock")
    sandbox = Landlock(landlock_version() if version is None else version)
    monkeypatch.setattr("reflect_lsp.sandbox.choice._candidates", lambda: [sandbox])


def require_namespaces():
    command = ["unshare", "--map-root-user", "--mount", "true"]
    # A test may have left only its own programs on the PATH.
    if subprocess.run(command, env={"PATH": os.defpath}, check=False).returncode:
        pytest.skip("the kernel forbids user namespaces")


def without_bubblewrap(monkeypatch):
    require_namespaces()
    which = shutil.which
    monkeypatch.setattr(
        "shutil.which", lambda name, **named: None if name == "bwrap" else which(name, **named)
    )
