"""What each file imports, by its words alone. A file is read again only when it has been saved."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from reflect_lsp.languages.python.runner.sources import TracedSources
from reflect_lsp.store.cache import cache_key
from reflect_lsp.store.memo import Codec, Memo

_FORMAT = 1
_IMPORT = re.compile(
    rb"^[ \t]*(?:from[ \t]+[\w.]+[ \t]+)?import[ \t]+(?:\([^)]*|(?:.*\\\r?\n)*.*)", re.MULTILINE
)
_LOADS = re.compile(rb"\b(?:import_module|__import__)\((?!\s*[\"'][\w.]+[\"']\s*\))")
_DYNAMIC = re.compile(rb"import_?\w*\(|importlib|runpy|plugins|subprocess")
_WORD = re.compile(rb"[\w\x80-\xff]+")


class Mentions(NamedTuple):
    stamp: str
    words: str
    """Those of its imports, with spaces between. In a test that loads or starts code by name, any word counts."""
    loads: bool
    """It is no test, and imports modules by a computed name."""
    has_examples: bool


def _load(stored: dict[str, list[object]]) -> dict[str, Mentions]:
    return {path: Mentions(str(a), str(b), bool(c), bool(d)) for path, (a, b, c, d) in stored.items()}


_CODEC = Codec[dict[str, Mentions]](dict, _load)


def mentions_of(
    files: Iterable[str], sources: TracedSources, is_test: Callable[[str], bool], memo: Memo
) -> dict[str, Mentions]:
    key = cache_key("mentions", _FORMAT, str(sources.root), sources.checkout.is_work_tree)
    known, saved, found = memo.recall(key, _CODEC) or {}, {}, {}
    for path in files:
        stamp = f"{sources.revision.tree.stamp(sources.root / path)} {is_test(path)}"
        if overlay := sources.overlays.get(path):
            found[path] = _read(stamp, overlay.data, is_test(path))
            saved.update({path: known[path]} if path in known else {})
        elif path in known and known[path].stamp == stamp:
            found[path] = saved[path] = known[path]
        else:
            found[path] = _read(stamp, sources.raw(path) or b"", is_test(path))
            saved.update({} if sources.were_saved_meanwhile([path]) else {path: found[path]})
    if saved != known:
        memo.keep(key, _CODEC, saved)
    return found


def _read(stamp: str, data: bytes, is_test: bool) -> Mentions:
    data = data.removeprefix(b"\xef\xbb\xbf")
    words = _WORD.findall(data if is_test and _DYNAMIC.search(data) else b" ".join(_IMPORT.findall(data)))
    loads = not is_test and (b"import_module" in data or b"__import__" in data) and bool(_LOADS.search(data))
    return Mentions(stamp, b" ".join(sorted(set(words))).decode(errors="replace"), loads, b">>>" in data)
