"""A simulation, not a measurement of any model: rules of known precision, and a user who always knows.

python -m tests.benchmarks.learning
"""

import random
import statistics
import tempfile
from dataclasses import replace
from pathlib import Path

from reflect_lsp.critique.learning import Learning
from reflect_lsp.findings import Finding
from reflect_lsp.languages.python.grammar import GRAMMAR
from reflect_lsp.settings import Settings
from reflect_lsp.store.database import Memory
from reflect_lsp.text import Snapshot, Span

# Engine, precision, and share of all findings. Together they are right 61% of the time.
RULES = [
    ("ruff", 0.95, 3),
    ("ty", 0.85, 2),
    ("ty", 0.15, 1),
    ("model", 0.9, 2),
    ("model", 0.8, 2),
    ("model", 0.7, 1),
    ("model", 0.2, 1),
    ("model", 0.1, 2),
    ("model", 0.05, 1),
]
OUTCOMES = 200


def finding(rule, engine):
    grounding = "unverified" if engine == "model" else "tool"
    return Finding(
        Snapshot(b"x", GRAMMAR),
        Span(0, 1),
        "critic",
        engine,
        rule,
        "logic",
        "minor",
        grounding,
        "message",
        method="opinion" if engine == "model" else "analysis",
    )


def simulate(seed):
    """The shares of false and of true findings that are still shown. Only what is shown has an outcome."""
    chance = random.Random(seed)
    findings = [finding(f"rule-{index}", engine) for index, (engine, _, _) in enumerate(RULES)]
    with tempfile.TemporaryDirectory() as folder:
        memory = Memory(Path(folder), Path(folder))
        memory.database.write("PRAGMA synchronous = OFF")
        learning = Learning(memory, Settings(model="simulated"))
        for number in range(OUTCOMES):
            shown = [
                0 if learning.why_hidden(f, learning.record_of) else share
                for f, (_, _, share) in zip(findings, RULES, strict=True)
            ]
            (index,) = chance.choices(range(len(RULES)), shown)
            kind = "fixed" if chance.random() < RULES[index][1] else "dismissed"
            learning.record(replace(findings[index], id=str(number)), kind)
        kept = [
            rule
            for f, rule in zip(findings, RULES, strict=True)
            if not learning.why_hidden(f, learning.record_of)
        ]
        memory.database.close()

    def true(rules):
        return sum(precision * share for _, precision, share in rules)

    def false(rules):
        return sum(share for *_, share in rules) - true(rules)

    return false(kept) / false(RULES), true(kept) / true(RULES)


def main():
    results = [simulate(seed) for seed in range(100)]
    for name, values in zip(("False", "True"), zip(*results, strict=True), strict=True):
        print(
            f"{name} findings shown: mean {statistics.fmean(values):.0%}, {min(values):.0%} to {max(values):.0%}"
        )
    print(
        f"Seeds that halve the false and keep 90% of the true: {sum(f <= 0.5 and t >= 0.9 for f, t in results)} of 100"
    )


if __name__ == "__main__":
    main()
