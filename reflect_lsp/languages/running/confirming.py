"""What two runs of a suite come to."""

from dataclasses import replace

from reflect_lsp.languages.running.results import Result


def confirmed_alone(first: Result, second: Result) -> Result | None:
    """For a second run of the failing tests only. None unless each of them fails alike."""
    pairs = [(outcome, second.of(outcome.name)) for outcome in first.outcomes if outcome.failing]
    if any(again is None or again.symptom != outcome.symptom for outcome, again in pairs):
        return None
    return replace(first, outcomes=tuple(replace(o, is_alone=o.failing) for o in first.outcomes))


def confirmed(first: Result, second: Result) -> Result:
    """The second run's outcomes, with what failed only once as flaky."""
    before, after = ({outcome.name: outcome for outcome in result.outcomes} for result in (first, second))
    outcomes = []
    for name, outcome in (before | after).items():
        failures = [run[name] for run in (before, after) if name in run and run[name].failing]
        if len(failures) == 1 and outcome.status not in ("blocked", "hung"):
            outcome = replace(outcome, status="flaky")
        elif len(failures) == 2:
            outcome = replace(outcome, varies=failures[0].symptom != failures[1].symptom)
        outcomes.append(outcome)
    return replace(second, outcomes=tuple(outcomes))
