"""Programs from outside PyPI."""

import os
import shutil

import pytest


def require(name):
    """The program's path. Without it a test skips on a user's machine, and fails in CI."""
    path = shutil.which(name)
    if path is None:
        unavailable(f"{name} is not installed; `make test-real` installs it")
    return path


def unavailable(reason):
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(reason)
    pytest.skip(reason)
