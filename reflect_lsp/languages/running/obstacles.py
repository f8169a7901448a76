"""Failures that come from our surroundings, and not from the code."""

import re
from dataclasses import replace
from functools import cached_property

from reflect_lsp.execution.permissions import env_files_by_name, how_to_grant, is_withheld
from reflect_lsp.execution.results import TestReport
from reflect_lsp.languages.running.layout import Layout
from reflect_lsp.sandbox import Grants, Guarantee, Sandbox

_LIFT = "one with namespaces allows that, and so does `--no-sandbox`"
_TO_A_PORT = r"(?:E(?:CONNREFUSED|ACCES|PERM) |dial tcp )(?:127\.0\.0\.1|\[?::1\]?|localhost):(\d+)"
_GRANT_THE_PORT = (
    "it connects to port {0} of localhost; start its server, and grant it with `--run-ports {0}`"
)
_SIGNS: list[tuple[Guarantee | None, str, str]] = [
    # Each with the guarantee that a sandbox must lack for it to count.
    (
        Guarantee.OWN_PORTS,
        r"listen E(?:PERM|ACCES)|failed to listen|(?:bind|listen|socket): (?:operation not perm|permission denied)",
        f"it listens on a port or socket, which this sandbox forbids; {_LIFT}",
    ),
    (
        Guarantee.OWN_TMP,
        r"(?:EACCES|EPERM)[^\n]*'/(?:tmp|dev/shm)/|/(?:tmp|dev/shm)/\S*: permission denied",
        f"it uses /tmp, which this sandbox forbids; {_LIFT}",
    ),
    (Guarantee.OWN_PORTS, _TO_A_PORT, f"{_GRANT_THE_PORT}. To listen there itself, a test needs namespaces"),
    (None, _TO_A_PORT, _GRANT_THE_PORT),
    (
        None,
        r"(?:connect E[A-Z]+ |dial unix )(/[^\s:]+)",
        "it connects to the socket {0}; grant it with `--run-sockets {0}`",
    ),
    (
        None,
        r"ENOTFOUND|EAI_AGAIN|ENETUNREACH|connect E[A-Z]+|dial (?:tcp|udp)|no such host|fetch failed",
        "it needs the network, which the sandbox does not have",
    ),
    (
        None,
        r'spawn\w* (\S+) ENOENT|exec: "(.+?)": executable file not found|sh: (?:\d+: )?(\S+): (?:command )?not found',
        "it starts `{0}`, which the sandbox does not have; install it, or grant its folder with `--run-paths`",
    ),
    (None, r"not a git repository", "it needs .git, which the sandbox hides"),
    (
        None,
        r"(?:ENOENT[^\n]*|open )(?<!\w)(\.env[\w.]*)|/(\.env[\w.]*): no such file",
        "it reads {0}, which the sandbox hides; grant it with `--run-env-file {0}`",
    ),
    (
        None,
        r"EROFS|read-only file system|E(?:ACCES|PERM): |(?:open|mkdir) /\S+: (?:permission denied|operation not perm)",
        "it uses a file outside the project, which the sandbox forbids",
    ),
    (None, r"ENOSPC|no space left on device", "the disk is full"),
]
_MAYBE = [
    (r"No module named '([\w.]+)'", "{0} may not be installed"),
    (r"cannot load such file -- (\S+)", "{0} may not be installed"),
    (r"Connection refused|[Cc]ould not connect", "it may need a server; grant one with `--run-ports`"),
    (r"[Tt]imed out (?:in|after) \d|Exceeded timeout", "it may only be too slow in the sandbox"),
    (r"(?:ENOENT[^\n]*'|open )(/[^\s':]+)", "it may need {0}, which the sandbox does not show"),
    (
        r"out of memory|[Cc]annot allocate memory|allocation failed",
        "it may need more memory than `run-memory` allows",
    ),
]


class ToolObstacles:
    def __init__(
        self, layout: Layout, sandbox: Sandbox, grants: Grants, variables: re.Pattern[bytes]
    ) -> None:
        self._layout, self._sandbox, self._grants, self._variables = layout, sandbox, grants, variables

    def excused(self, outcome: TestReport) -> TestReport:
        """Blocked where the failure points to our surroundings; in doubt where it only may."""
        if outcome.status not in ("failed", "unloadable"):
            return outcome
        text = f"{outcome.error} {outcome.message}"
        for lacking, pattern, reason in _SIGNS:
            found = re.search(pattern, text) if lacking not in self._sandbox.guarantees else None
            if found and not self._is_made_up(outcome, found[0]):
                message = reason.format(*filter(None, found.groups()))
                return replace(outcome, status="blocked", message=message, account="")
        names = self._lacking(outcome.suite)
        if name := next((name for name in names if name in text), None):
            return replace(outcome, status="blocked", message=self._need("needs", name), account="")
        doubts = [
            reason.format(*found.groups())
            for pattern, reason in _MAYBE
            if (found := re.search(pattern, text))
        ]
        doubts += (self._need("may need", name) for name in names)
        return replace(outcome, doubt=doubts[0]) if doubts else outcome

    def _is_made_up(self, outcome: TestReport, sign: str) -> bool:
        """A test of how errors are handled holds their words itself."""
        layout = self._layout
        tests = filter(layout.is_test, layout.files_of(outcome.suite))
        return any(sign.encode() in layout.sources.read(name) for name in tests)

    def _lacking(self, suite: str) -> list[str]:
        """The variables that a suite's code asks for, that the user's own run has, and that ours has not."""
        texts = map(self._layout.sources.read, self._layout.files_of(suite))
        asked = dict.fromkeys(name.decode() for text in texts for name in self._variables.findall(text))
        return [name for name in asked if is_withheld(name, self._grants, self._env_files)]

    def _need(self, verb: str, name: str) -> str:
        return f"it {verb} the environment variable {name}; {how_to_grant(name, self._env_files)}"

    @cached_property
    def _env_files(self) -> dict[str, str]:
        return env_files_by_name(self._layout.sources.root)
