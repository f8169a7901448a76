"""Failures that come from our surroundings, and not from the code."""

import re
from collections.abc import Iterator
from dataclasses import replace

from reflect_lsp.execution.permissions import env_files_by_name, how_to_grant, is_withheld
from reflect_lsp.execution.results import TestReport
from reflect_lsp.languages.running.layout import Layout
from reflect_lsp.languages.running.stage import Stage
from reflect_lsp.sandbox import Guarantee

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
    (r"No module named '([\w.]+)'", "{0} may not be installed; if it is your own, `pip install -e` it"),
    (r"cannot load such file -- (\S+)", "{0} may not be installed"),
    (r"Connection refused|[Cc]ould not connect", "it may need a server; grant one with `--run-ports`"),
    (r"[Tt]imed out (?:in|after) \d|Exceeded timeout", "it may only be too slow in the sandbox"),
    (r"(?:ENOENT[^\n]*'|open )(/[^\s':]+)", "it may need {0}, which the sandbox does not show"),
    (r"out of memory|[Cc]annot allocate memory|allocation failed", "it may need more than `run-memory`"),
]


def with_obstacles(layout: Layout, stage: Stage, failures: list[TestReport]) -> Iterator[TestReport]:
    """Blocks each of a suite's failures that points to our surroundings, and puts one in doubt that only may."""
    texts = {name: layout.sources.read(name) for name in layout.files_of(failures[0].suite)}
    env_files = env_files_by_name(layout.root)
    asked = dict.fromkeys(name.decode() for text in texts.values() for name in layout.variables.findall(text))
    lacking = [name for name in asked if is_withheld(name, stage.grants, env_files)]
    cures = {name: f"the environment variable {name}; {how_to_grant(name, env_files)}" for name in lacking}
    signs = [(sign, reason) for needed, sign, reason in _SIGNS if needed not in stage.sandbox.guarantees]

    def is_made_up(sign: str) -> bool:
        """A test of how errors are handled holds their words itself."""
        return any(sign.encode() in text for name, text in texts.items() if layout.is_test(name))

    for failure in failures:
        said = f"{failure.error} {failure.message}"
        matches = ((re.search(sign, said), reason) for sign, reason in signs)
        reasons = [why.format(*filter(None, m.groups())) for m, why in matches if m and not is_made_up(m[0])]
        reasons += (f"it needs {cure}" for name, cure in cures.items() if name in said)
        doubts = [why.format(*found.groups()) for sign, why in _MAYBE if (found := re.search(sign, said))]
        doubts += (f"it may need {cure}" for cure in cures.values())
        if reasons:
            yield replace(failure, status="blocked", message=reasons[0], account="")
        else:
            yield replace(failure, doubt=doubts[0]) if doubts else failure
