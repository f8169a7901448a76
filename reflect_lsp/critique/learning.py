"""The reviewer gets quieter with use. It keeps a useful-rate for each rule and model, and lessons that help."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from datetime import date
from typing import Any, Literal, NamedTuple

from reflect_lsp.findings import UNMET_GOAL, Finding
from reflect_lsp.settings import Settings
from reflect_lsp.store.database import Feedback, Kind, Lesson, Memory

LessonRole = Literal["critic", "reviser"]

QUIET_BELOW = 0.4
_PRIOR_WEIGHT = 6
_PRIORS = {"tool": 0.85, "lead": 0.7, "model": 0.6}
_LEAST_CONFIDENCE = 0.3
# Positive for a success. What a run or a second opinion settles is never shown, so it says nothing of what is.
_SIGNALS: Mapping[LessonRole, Mapping[Kind, int]] = {
    "critic": {"fixed": 1, "dismissed": -1, "reproduced": 0, "refuted": 0},
    "reviser": {"accepted": 1, "verified": 1, "discarded": -1, "rejected": -1},
}
_RECURRING = 3
_OUTCOMES_TO_JUDGE = 10
_GAIN = 0.1
_LESSONS_SHOWN = 3
_LESSON_CHARACTERS = 200
_ONLY_MINOR = (
    "Leave out only minor findings for these reasons. Report a major or critical fault all the same."
)


class TrackRecord(NamedTuple):
    good: int
    bad: int

    @classmethod
    def of(cls, role: LessonRole, outcomes: Sequence[Feedback]) -> "TrackRecord":
        signals = [_SIGNALS[role].get(outcome.kind) for outcome in outcomes]
        return cls(signals.count(1), signals.count(-1))

    def rate(self, prior: float) -> float:
        return (self.good + prior * _PRIOR_WEIGHT) / (self.good + self.bad + _PRIOR_WEIGHT)


class Learning:
    def __init__(self, memory: Memory, settings: Settings) -> None:
        self.memory = memory
        self._settings = settings

    def author(self, finding: Finding) -> str:
        """Returns the model that made a finding, or "" for a tool."""
        return self._model("critic") if finding.method == "opinion" else ""

    def record(self, finding: Finding, kind: Kind, detail: str = "") -> None:
        """Records what became of a finding or its fix. `detail` says what was wrong with a revision."""
        about_finding = kind in _SIGNALS["critic"]
        model = self.author(finding) if about_finding else self._model("reviser")
        detail = finding.message if kind == "dismissed" else detail
        self.add(Feedback(finding.id, finding.rule, model, kind, detail))

    def add(self, outcome: Feedback) -> None:
        if self._settings.learn and self.memory.record(outcome) and outcome.model:
            role: LessonRole = "critic" if outcome.kind in _SIGNALS["critic"] else "reviser"
            self._update_lesson(role, outcome.rule, outcome.model)

    def record_of(self, rule: str, model: str) -> TrackRecord:
        return TrackRecord.of("critic", self.memory.outcomes(rule, model) if self._settings.learn else [])

    def why_hidden(self, finding: Finding, record_of: Callable[[str, str], TrackRecord]) -> str | None:
        """Says why a minor finding should be hidden, if it should. A review passes a `record_of` that remembers."""
        if finding.at_least("major") or finding.grounding == "reproduced" or finding.rule == UNMET_GOAL:
            return None
        tally = record_of(finding.rule, model := self.author(finding))
        if not any(tally) and finding.confidence < _LEAST_CONFIDENCE:
            return f"Minor `{finding.rule}` findings are hidden where the model itself doubts them; --all shows them"
        rate = tally.rate(_PRIORS["model" if model else "lead" if finding.lead else "tool"])
        if rate >= QUIET_BELOW:
            return None
        record = f"you dismissed {tally.bad} and fixed {tally.good}"
        return f"Minor `{finding.rule}` findings are hidden, since {record}; --all shows them"

    def lessons(self, role: LessonRole, rules: Sequence[str]) -> list[str]:
        """Returns the latest few that concern this model and these rules."""
        drawn = self.memory.lessons() if self._settings.learn else ()
        own = (lesson for lesson in drawn if (lesson.role, lesson.model) == (role, self._model(role)))
        found = [lesson.text for lesson in own if lesson.rule in rules and lesson.status != "retired"]
        return [*found[-_LESSONS_SHOWN:], *([_ONLY_MINOR] if found and role == "critic" else [])]

    def _model(self, role: LessonRole) -> str:
        return (self._settings.reviser_model if role == "reviser" else None) or self._settings.model or ""

    def _update_lesson(self, role: LessonRole, rule: str, model: str) -> None:
        """Judges the rule's lesson by the outcomes since, or draws one from failures that recur."""
        outcomes = [o for o in self.memory.outcomes(rule, model) if _SIGNALS[role].get(o.kind)]
        drawn = [x for x in self.memory.lessons() if (x.role, x.rule, x.model) == (role, rule, model)]
        last = drawn[-1] if drawn else None
        later = [outcome for outcome in outcomes if not last or outcome.number > last.since]
        if last and last.status != "retired":
            if len(later) >= _OUTCOMES_TO_JUDGE:
                measured = TrackRecord.of(role, later).good / len(later)
                helped = measured >= last.baseline + _GAIN
                self.memory.keep(replace(last, status="kept" if helped else "retired", measured=measured))
            return
        fresh = later[_OUTCOMES_TO_JUDGE if last else 0 :]
        failures = [o.detail for o in fresh if _SIGNALS[role][o.kind] < 0 and o.detail]
        # Smoothing keeps a run of bad luck from setting a baseline that anything would beat.
        baseline = TrackRecord.of(role, outcomes).rate(0.5)
        if len(failures) >= _RECURRING and baseline < 0.5:
            text = _condensed(role, rule, failures)
            if all(text != old.text for old in drawn):
                self.memory.keep(Lesson(role, rule, model, outcomes[-1].number, text, baseline))


def _condensed(role: LessonRole, rule: str, details: list[str]) -> str:
    commonest = dict(Counter(" ".join(detail.split()) for detail in reversed(details)).most_common(2))
    opening = f"This team dismissed `{rule}` findings" if role == "critic" else f"Fixes for `{rule}` failed"
    return f"{opening}: {'; '.join(commonest)}"[:_LESSON_CHARACTERS]


def _ratio(part: float, whole: float, digits: int = 3) -> float | None:
    return round(part / whole, digits) if whole else None


def _week(day: str) -> str:
    return date.fromisoformat(day).strftime("%G-W%V")


def statistics(memory: Memory) -> dict[str, Any]:
    """Sums up how the reviewer is doing, as JSON. A rate or a mean of nothing is None."""
    by_rule: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for rule, model, kind, count in memory.counts():
        by_rule[rule, model][kind] = count
    days, refines = memory.days(), memory.refines()
    reviewed, cached = sum(day[3] for day in days), sum(day[4] for day in days)
    hit_rate = _ratio(cached, reviewed + cached)
    weeks = sorted({_week(row[0]) for row in days} | {_week(row[0]) for row in refines})

    def summary_of(week: str) -> dict[str, Any]:
        own = [day for day in days if _week(day[0]) == week]
        tokens, cost = sum(day[1] for day in own), round(sum(day[2] for day in own), 6)
        scores = [score for day, score, *_ in refines if _week(day) == week]
        score = _ratio(math.fsum(scores), len(scores), 2)
        return {"week": week, "tokens": tokens, "cost": cost, "refines": len(scores), "score": score}

    return {
        "version": 1,
        "rules": [_rule_record(rule, model, counts) for (rule, model), counts in sorted(by_rule.items())],
        "weeks": list(map(summary_of, weeks)),
        "refines": {
            "runs": len(refines),
            "rounds": _ratio(sum(rounds for _, _, rounds, _ in refines), len(refines), 2),
            "stop_reasons": dict(Counter(reason for *_, reason in refines).most_common()),
        },
        "cache": {"units_reviewed": reviewed, "units_cached": cached, "hit_rate": hit_rate},
        "lessons": [asdict(lesson) for lesson in memory.lessons()],
    }


def _rule_record(rule: str, model: str, counts: Counter[str]) -> dict[str, Any]:
    useful = counts["fixed"] + counts["reproduced"]
    judged = useful + counts["dismissed"] + counts["refuted"]
    return {
        "rule": rule,
        "model": model or None,
        "outcomes": dict(counts),
        "judged": judged,
        "useful_rate": _ratio(useful, judged),
        "dismissed_rate": _ratio(counts["dismissed"], judged),
    }
