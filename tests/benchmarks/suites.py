"""Compares our result for each of a project's tests with that of its own command.

    python -m tests.benchmarks.suites REPORT MODULE [--settings JSON]

Run it in a project whose environment is installed. REPORT is what its own command wrote: JUnit XML, or the output
of a verbose unittest or Django run, made without root's privileges, which the sandbox drops. MODULE is a source file
to review once all tests have run, to see whether anything is called "reproduced". A test's parameters count as one
test, which fails if any of them does.
"""

import argparse
import asyncio
import json
import re
import time
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

from reflect_lsp.app.project import Project
from reflect_lsp.critique.tools import RUNS
from reflect_lsp.jobs import Job, Target
from reflect_lsp.languages.python.grammar import GRAMMAR
from reflect_lsp.languages.python.runner.selection import Scheduler
from reflect_lsp.settings.places import find_root
from reflect_lsp.text import Snapshot

_RANK = ("skipped", "passed", "failed")
_VERBOSE = re.compile(r"(?:^|\s)(test[\w.-]*) \(([\w.-]+)\)(.*?)(?=\stest[\w.-]* \([\w.-]+\)|\Z)", re.DOTALL)


def own_results(report):
    """By dotted name."""
    text, found = report.read_text(), {}
    for name, status in (from_junit if report.suffix == ".xml" else from_log)(text):
        found[name] = max(found.get(name, status), status, key=_RANK.index)
    return found


def from_junit(text):
    for case in ElementTree.fromstring(text).iter("testcase"):
        tags = {child.tag for child in case}
        status = "failed" if tags & {"failure", "error"} else "skipped" if "skipped" in tags else "passed"
        yield f"{case.get('classname')}.{case.get('name').partition('[')[0]}", status


def from_log(text):
    def dotted(method, place):
        """Before Python 3.11, the place is only the class."""
        return place if place.endswith(f".{method}") else f"{place}.{method}"

    failed = {dotted(*each) for each in re.findall(r"^(?:FAIL|ERROR): (\S+) \((\S+)\)", text, re.MULTILINE)}
    for method, place, rest in _VERBOSE.findall(text):
        name, is_skipped = dotted(method, place), re.search(r"\.\.\. (skipped|expected failure)", rest)
        yield name, "failed" if name in failed else "skipped" if is_skipped else "passed"


async def our_results(module, settings):
    snapshot = Snapshot.from_bytes(module.read_bytes(), GRAMMAR, module)
    async with Project(find_root(module.parent), {**settings, "run": True}) as project:
        context = await project.context()
        head = await context.runner.open_for(await context.change(), snapshot)
        stores = head.stores(head.test_files)
        await Scheduler(head, {}).run(stores)
        results = [result for store in stores for result in store.results()]
        uncollected = {store.source: store.failure_to_load for store in stores if store.failure_to_load}
        report = await RUNS.report(context, Job((Target(snapshot),), project.budget(), show_all=True))
    named = {r.example.name: r.outcome for r in results if r.example.kind == "test"}
    return (
        {re.sub(r"\.py::|::|/", ".", name): outcome for name, outcome in named.items()},
        uncollected,
        report,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path)
    parser.add_argument("module", type=Path)
    parser.add_argument("--settings", type=json.loads, default={})
    options, started = parser.parse_args(), time.monotonic()
    own = own_results(options.report)
    ours, uncollected, report = asyncio.run(our_results(options.module.resolve(), options.settings))
    differences, unmatched = [], set(ours)
    for name, status in own.items():
        # A runner names a test from its own folder, and we from the project's root.
        match = name if name in ours else next((other for other in ours if other.endswith(f".{name}")), None)
        unmatched.discard(match)
        if match is None or ours[match].status != status:
            said = f"{ours[match].status} ({ours[match].error} {ours[match].message})" if match else "not run"
            differences.append(f"{name}: own {status}, ours {said}")
    differences += [f"{name}: own not run, ours {ours[name].status}" for name in sorted(unmatched)]
    print(f"{len(own)} tests {dict(Counter(own.values()))}, {len(differences)} differ", end="; ")
    print(f"{time.monotonic() - started:.0f} s")
    reproduced = [finding for finding in report.findings if finding.grounding == "reproduced"]
    for line in [
        *differences[:12],
        *(
            f"not loaded: {path}: {o.status} {o.error} {o.message}"
            for path, o in list(uncollected.items())[:5]
        ),
        *(f"reproduced: {f.rule} in {f.symbol}, lead={f.lead}: {f.evidence[0].text}" for f in reproduced),
        *(f"incomplete: {failure.message}" for failure in report.failures),
    ]:
        print(f"  {line}")


if __name__ == "__main__":
    main()
