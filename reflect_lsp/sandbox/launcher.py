"""Starts a command under a sandboxing library. A script, run as `launcher.py LIBRARY FOLDER PLAN`."""

import ctypes
import json
import os
import sys
from typing import Any

_PR_CAPBSET_DROP = 24


def under_sandlock(plan: dict[str, Any]) -> int:
    from sandlock import Protection, Sandbox

    # Root, as in a container, would keep its capabilities, and could make a device file of the disk.
    for capability in range(64):
        ctypes.CDLL(None).prctl(_PR_CAPBSET_DROP, capability, 0, 0, 0)
    newer = [Protection.FS_IOCTL_DEV, Protection.SIGNAL_SCOPE, Protection.ABSTRACT_UNIX_SOCKET_SCOPE]
    return int(Sandbox(**plan["policy"], allow_degraded=newer).run_interactive(plan["command"]))


def under_nono(plan: dict[str, Any]) -> int:
    from nono_py import AccessMode, CapabilitySet, apply

    allowed = CapabilitySet()
    for paths, mode in ((plan["readable"], AccessMode.READ), (plan["writable"], AccessMode.READ_WRITE)):
        for path in paths:
            allow = allowed.allow_path if os.path.isdir(path) else allowed.allow_file
            allow(path, mode)
    allowed.block_network()
    # `multiprocessing` locks with these.
    allowed.platform_rule("(allow ipc-posix-sem*)")
    for port in plan["ports"]:
        allowed.allow_localhost_port(port)
    os.chdir(plan["folder"])
    apply(allowed)
    os.execvpe(plan["command"][0], plan["command"], plan["environment"])


if __name__ == "__main__":
    library, folder, plan_file = sys.argv[1:]
    sys.path.append(folder)
    with open(plan_file) as file:
        read = json.load(file)
    os.unlink(plan_file)
    sys.exit({"sandlock": under_sandlock, "nono_py": under_nono}[library](read))
