"""Notebooks for tests."""

import json

OUTPUT = "only-in-an-output"
PROSE = "only-in-prose"

SETUP = "%matplotlib inline\nimport math\nfiles = !ls"
TOTAL = (
    "def total(prices):\n    result = 0\n    for index in range(len(prices) - 1):\n"
    "        result += prices[index]\n    return result"
)
CHECK = 'for age in [1, -1]:\n    if age < 0:\n        print("é😀"); ValueError("negative")\nmath.pi'
MENDED_CHECK = CHECK.replace("ValueError", "raise ValueError")
SHOW = "share = total([1, 2]) / 3\ndisplay(share)"
CELLS = [SETUP, PROSE, TOTAL, CHECK, SHOW]


def cell(source, run=1, as_list=True):
    written = source.splitlines(keepends=True) if as_list else source
    if source.startswith(PROSE):
        return {"cell_type": "markdown", "metadata": {}, "source": written}
    outputs = [{"name": "stdout", "output_type": "stream", "text": [f"total {OUTPUT} {run}\n"] * run}]
    return {
        "cell_type": "code",
        "execution_count": run,
        "metadata": {},
        "outputs": outputs,
        "source": written,
    }


def notebook(sources, run=1, as_list=True, language="python", **layout):
    """As Jupyter saves it, unless `layout` tells `json.dumps` otherwise."""
    document = {
        "cells": [cell(source, run, as_list) for source in sources],
        "metadata": {"kernelspec": {"display_name": language, "language": language, "name": language}},
        "nbformat": 4,
        "nbformat_minor": 4,
    }
    return (json.dumps(document, **{"indent": 1, "ensure_ascii": False} | layout) + "\n").encode()


def quoted(sources, place):
    """The text at a range of the JSON report that lies on one line of a cell."""
    start, end = place["range"].values()
    return sources[place["cell"] - 1].split("\n")[start["line"] - 1][start["column"] - 1 : end["column"] - 1]
