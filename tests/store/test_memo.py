from dataclasses import dataclass
from pathlib import Path

import pytest

from reflect_lsp.store.database import Cache, Memo


@dataclass(frozen=True)
class Answer:
    files: tuple[Path, ...]
    lines: dict[int, frozenset[str]]


@pytest.fixture
def cache(tmp_path):
    yield (cache := Cache(tmp_path))
    cache.close()


def test_an_answer_comes_back_as_its_type_even_with_bytes_that_are_no_text(cache):
    answer = Answer((Path("caf\udce9.py"),), {3: frozenset({"\udce9"})})
    Memo(cache).keep("key", answer)
    assert Memo(cache).recall("key", Answer) == answer


@pytest.mark.parametrize(
    "stored", [7, [7], [[{"a": 1}, {}]], [[{}, {"files": [7], "lines": {}}]], [[{}, {"files": []}]]]
)
def test_what_we_did_not_write_is_unknown(cache, stored):
    cache.set("key", stored)
    assert Memo(cache).recall("key", Answer) is None
