"""What a project's memory says about how the reviewer is doing."""

from collections import Counter, defaultdict
from dataclasses import asdict
from datetime import date
from statistics import fmean
from typing import Any

from reflect_lsp.store.memory import Memory

FORMAT = 1


def _share(part: float, whole: float) -> float | None:
    return round(part / whole, 3) if whole else None


def _mean(values: list[float]) -> float | None:
    return round(fmean(values), 2) if values else None


def _week(day: str) -> str:
    return date.fromisoformat(day).strftime("%G-W%V")


def statistics(memory: Memory) -> dict[str, Any]:
    """As JSON. A rate or a mean of nothing is None."""
    by_rule: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for rule, model, kind, count in memory.counts():
        by_rule[rule, model][kind] = count
    days, refines = memory.days(), memory.refines()
    reviewed, cached = sum(day[3] for day in days), sum(day[4] for day in days)
    return {
        "version": FORMAT,
        "rules": [_rule(rule, model, counts) for (rule, model), counts in sorted(by_rule.items())],
        "weeks": [
            {
                "week": week,
                "tokens": sum(tokens for day, tokens, *_ in days if _week(day) == week),
                "cost": round(sum(cost for day, _, cost, *_ in days if _week(day) == week), 6),
                "refines": len(scores := [score for day, score, *_ in refines if _week(day) == week]),
                "score": _mean(scores),
            }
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
