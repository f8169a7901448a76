"""Sums up what a project's memory says about how the reviewer is doing."""

from collections import Counter, defaultdict
from dataclasses import asdict
from datetime import date
from statistics import fmean
from typing import Any

from reflect_lsp.store.memory import Memory


def _share(part: float, whole: float) -> float | None:
    return round(part / whole, 3) if whole else None


def _mean(values: list[float]) -> float | None:
    return round(fmean(values), 2) if values else None


def _week(day: str) -> str:
    return date.fromisoformat(day).strftime("%G-W%V")


def statistics(memory: Memory) -> dict[str, Any]:
    """Returns JSON. A rate or a mean of nothing is None."""
    by_rule: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for rule, model, kind, count in memory.counts():
        by_rule[rule, model][kind] = count
    days, refines = memory.days(), memory.refines()
    reviewed, cached = sum(day[3] for day in days), sum(day[4] for day in days)

    def summary_of(week: str) -> dict[str, Any]:
        own = [day for day in days if _week(day[0]) == week]
        tokens, cost = sum(day[1] for day in own), round(sum(day[2] for day in own), 6)
        scores = [score for day, score, *_ in refines if _week(day) == week]
        return {"week": week, "tokens": tokens, "cost": cost, "refines": len(scores), "score": _mean(scores)}

    return {
        "version": 1,
        "rules": [_rule(rule, model, counts) for (rule, model), counts in sorted(by_rule.items())],
        "weeks": [
            summary_of(week)
            for week in sorted({_week(row[0]) for row in days} | {_week(row[0]) for row in refines})
        ],
        "refines": {
            "runs": len(refines),
            "rounds": _mean([rounds for _, _, rounds, _ in refines]),
            "stop_reasons": dict(Counter(reason for *_, reason in refines).most_common()),
        },
        "cache": {
            "units_reviewed": reviewed,
            "units_cached": cached,
            "hit_rate": _share(cached, reviewed + cached),
        },
        "lessons": [asdict(lesson) for lesson in memory.lessons()],
    }


def _rule(rule: str, model: str, counts: Counter[str]) -> dict[str, Any]:
    useful = counts["fixed"] + counts["reproduced"]
    judged = useful + counts["dismissed"] + counts["refuted"]
    return {
        "rule": rule,
        "model": model or None,
        "outcomes": dict(counts),
        "judged": judged,
        "useful_rate": _share(useful, judged),
        "dismissed_rate": _share(counts["dismissed"], judged),
    }
