"""Reading the JUnit XML that a test command writes."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from xml.etree import ElementTree

from reflect_lsp.execution.results import Frame, TestReport

_LARGEST = 50 * 2**20
_MOST_FRAMES = 30
_FRAME = re.compile(r'File "([^"\n]+)", line (\d+)|([\w./@+-]+\.\w+):(\d+)')
_THROWN = re.compile(r"(?m)^(?:E\s+)?(?:\w+[.:\\]+)*(\w*(?:Error|Exception|Exit))\b:? *(.*)")
_ASSERTION = re.compile(r"(?i)assert|expectation|comparisonfailure|^fail(ed|ure)$")


def xml_files(folders: Iterable[Path]) -> dict[str, int]:
    """With the time at which each was written. The code under review wrote them, so no link is followed."""
    found = {}
    for parent, _, names in (entry for folder in folders for entry in os.walk(folder)):
        for path in (os.path.join(parent, name) for name in names if name.endswith(".xml")):
            if os.path.isfile(path) and not os.path.islink(path) and os.path.getsize(path) <= _LARGEST:
                found[path] = os.stat(path).st_mtime_ns
    return found


class JUnit:
    def __init__(self, suite: str, names: Iterable[str]) -> None:
        """`names` are the project's files."""
        self._suite = suite
        self._by_last: dict[str, list[str]] = defaultdict(list)
        for name in sorted(names, key=len):
            for last in {os.path.basename(name), Path(name).stem}:
                self._by_last[last].append(name)

    def reports(self, paths: Iterable[str]) -> list[TestReport]:
        """Of cases with one name, the worst stands for all."""
        found: dict[str, TestReport] = {}
        for case in _cases(paths):
            report = self._report(case)
            known = found.get(report.name)
            if not known or known.status == "skipped" or (report.failing and not known.failing):
                found[report.name] = report
        return list(found.values())

    def frames(self, text: str) -> tuple[Frame, ...]:
        places = [(a or c, int(b or d)) for a, b, c, d in _FRAME.findall(text)]
        frames = [(name, line) for path, line in places if (name := self._named(path)) and line]
        is_innermost_last = any(name.endswith(".py") for name, _ in frames)
        return tuple(dict.fromkeys(frames[::-1] if is_innermost_last else frames))[:_MOST_FRAMES]

    def _report(self, case: ElementTree.Element) -> TestReport:
        owner, own = case.get("classname", ""), case.get("name", "")
        file = self._named(case.get("file", "")) or self._holding(owner)
        inner = "" if file and owner.endswith(Path(file).stem) else re.split(r"[.\\]", owner)[-1]
        name = "::".join(filter(None, (file, inner, own))) or "a test"
        failure = next((each for each in case if each.tag in ("failure", "error")), None)
        if failure is None:
            return TestReport(self._suite, name, "passed" if case.find("skipped") is None else "skipped")
        text, said = failure.text or "", failure.get("message", "").strip()
        thrown = _THROWN.findall(said.partition("\n")[0]) or _THROWN.findall(text)
        error = re.split(r"[.:\\]", failure.get("type", ""))[-1] or (thrown[-1][0] if thrown else "")
        message = " ".join((said or (thrown[-1][1] if thrown else "") or text).split())
        error = "" if _ASSERTION.search(error) else error
        return TestReport(
            self._suite, name, "failed", message.removeprefix(f"{error}: "), error, self.frames(text)
        )

    def _named(self, path: str) -> str:
        """A traceback may give a file's whole path, or only its last part."""
        path = "/" + os.path.normpath(path).lstrip("/")
        names = self._by_last.get(os.path.basename(path), [])
        whole = [name for name in names if path.endswith(f"/{name}")]
        return whole[-1] if whole else next((name for name in names if f"/{name}".endswith(path)), "")

    def _holding(self, owner: str) -> str:
        """The file that a dotted name starts with."""
        words = re.split(r"[.\\$]", owner)
        for length in range(len(words), 0, -1):
            for name in self._by_last.get(words[length - 1], []):
                if f"/{os.path.splitext(name)[0]}".endswith("/" + "/".join(words[:length])):
                    return name
        return ""


def _cases(paths: Iterable[str]) -> Iterator[ElementTree.Element]:
    for path in paths:
        with contextlib.suppress(ElementTree.ParseError, OSError, ValueError, LookupError):
            yield from ElementTree.parse(path).iter("testcase")
