"""The code that every editor is shown, and what the scripted model says of it."""

import sys
import time
from pathlib import Path

from tests.support.model import claim, revision

REPOSITORY = Path(__file__).resolve().parents[2]
SERVER = Path(sys.executable).with_name("reflect-lsp")
PATIENCE = 90

SOUND = """\
def check(age):
    if age < 0:
        print("é😀"); raise ValueError("negative")
"""
FORGOTTEN_RAISE = SOUND.replace("raise ", "")

CART = '''\
"""A cart."""


def total(prices):
    result = 0
    for index in range(len(prices) - 1):
        result += prices[index]
    return result


LIMIT = 10
'''
TOTAL_LINES = (4, 8)
FAULT, MENDED = "len(prices) - 1", "len(prices)"
REVISED_CART = CART.replace(FAULT, MENDED)


def script_cart(model):
    model.flags(claim("total", FAULT, line=6, message="The last price is never added"))
    model.on("revision", revision((FAULT, MENDED)))


def until(look, holds=bool, pause=0.05):
    """What `look` returns, once that `holds`. The time limit only ends a test that has failed."""
    deadline = time.monotonic() + PATIENCE
    while not holds(seen := look()):
        assert time.monotonic() < deadline, f"still {seen!r}"
        time.sleep(pause)
    return seen


def until_equal(look, expected):
    until(look, lambda seen: seen == expected)


def documented(page, opening):
    """The code block of a page under docs/ that starts with these words, so that the page cannot go stale."""
    blocks = (REPOSITORY / "docs" / page).read_text().split("```")[1::2]
    (block,) = [text for text in (block.split("\n", 1)[1] for block in blocks) if text.startswith(opening)]
    return block
