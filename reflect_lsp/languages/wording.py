"""A language's part of what a model is told. Each keeps it in a `wording.toml`."""

import tomllib
from collections.abc import Mapping
from functools import cache
from importlib.resources import files


@cache
def wording_in(package: str) -> Mapping[str, str]:
    """The values for the `$names` in the prompts."""
    return tomllib.loads(files(package).joinpath("wording.toml").read_text("utf-8"))
