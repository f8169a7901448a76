"""A name means one thing in the whole program."""

import re
from collections import defaultdict
from pathlib import Path

import reflect_lsp


def test_a_public_class_name_is_defined_once():
    top, places = Path(reflect_lsp.__file__).parent, defaultdict(list)
    for path in top.rglob("*.py"):
        for name in re.findall(r"(?m)^class ([A-Z]\w*)", path.read_text("utf-8")):
            places[name].append(path.relative_to(top).as_posix())
    assert places["Report"] == ["findings.py"]
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}
