"""The results of one file's examples, as the cache holds them.

Every review reads all of them, so what examples have in common is written once, and a pass is only its time.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from reflect_lsp.execution.results import Place
from reflect_lsp.languages.python.runner.outcomes import OUTCOME, Outcome
from reflect_lsp.languages.python.runner.sources import Needs
from reflect_lsp.store.memo import Codec

Samples = tuple[tuple[Place, dict[str, str]], ...]


@dataclass(frozen=True)
class Record:
    outcome: Outcome
    reach: frozenset[Place]
    samples: Samples
    needs: Needs
    context: str
    """Names what was loaded before it ran, which many records share."""
    fingerprint: str


@dataclass
class StoredResults:
    listed_for: str = ""
    tests: list[str] = field(default_factory=list)
    contexts: dict[str, Needs] = field(default_factory=dict)
    records: dict[str, list[Record]] = field(default_factory=dict)


def _dump(entry: StoredResults) -> list[Any]:
    parts: dict[Hashable, int] = {}
    places: dict[Hashable, int] = {}

    def numbered(needs: Needs) -> list[int]:
        return [parts.setdefault((path, *some.items()), len(parts)) for path, some in needs.items()]

    def row(record: Record) -> list[Any]:
        by_file = groupby(sorted(record.reach), key=lambda place: place[0])
        reach = [
            places.setdefault((path, *(name for _, name in some)), len(places)) for path, some in by_file
        ]
        outcome = (
            record.outcome.seconds if record.outcome.status == "passed" else OUTCOME.dump(record.outcome)
        )
        return [outcome, reach, record.samples, numbered(record.needs), record.context, record.fingerprint]

    contexts = {name: numbered(needs) for name, needs in entry.contexts.items()}
    records = {name: list(map(row, versions)) for name, versions in entry.records.items()}
    return [entry.listed_for, entry.tests, list(parts), list(places), contexts, records]


def _load(stored: list[Any]) -> StoredResults:
    listed_for, tests, stored_parts, stored_places, contexts, records = stored
    parts = {n: (str(path), _texts(dict(some))) for n, (path, *some) in enumerate(stored_parts)}
    places = {n: {(str(path), str(name)) for name in names} for n, (path, *names) in enumerate(stored_places)}

    def record(outcome: Any, reach: list[int], samples: list[Any], needs: list[int], *names: str) -> Record:
        context, fingerprint = map(str, names)
        return Record(
            OUTCOME.load(outcome) if isinstance(outcome, dict) else Outcome("passed", float(outcome)),
            frozenset().union(*(places[n] for n in reach)),
            tuple(((str(path), str(name)), _texts(arguments)) for (path, name), arguments in samples),
            dict(parts[n] for n in needs),
            context,
            fingerprint,
        )

    return StoredResults(
        str(listed_for),
        list(map(str, tests)),
        {name: dict(parts[n] for n in needs) for name, needs in contexts.items()},
        {name: [record(*row) for row in versions] for name, versions in records.items()},
    )


def _texts(stored: Mapping[object, object]) -> dict[str, str]:
    return {str(name): str(text) for name, text in stored.items()}


ENTRY = Codec[StoredResults](_dump, _load)
