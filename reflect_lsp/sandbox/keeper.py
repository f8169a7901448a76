"""Runs one command, under a sandboxing library if one is named, and ends all that it started.

A script, run as `keeper.py LIFELINE PLAN`. It ends with the command or the lifeline, a pipe that closes however the
caller ends, even by SIGKILL. It then removes the folder that holds the plan.
"""

import contextlib
import ctypes
import json
import os
import select
import signal
import sys
from types import SimpleNamespace

_PR_CAPBSET_DROP, _PR_SET_CHILD_SUBREAPER = 24, 36
_HEEDED = ("SIGCHLD", "SIGTERM", "SIGHUP", "SIGINT")
"""They go by name, since Windows imports this module and lacks some."""


def main(lifeline: int, plan_file: str) -> int:
    os.set_inheritable(lifeline, False)
    with open(plan_file) as file:
        plan = SimpleNamespace(**json.load(file))
    os.unlink(plan_file)
    if sys.platform == "linux":
        # Orphans then become our children, however they detach themselves.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    if (child := os.fork()) == 0:
        return _run(plan)
    try:
        # Our copies would keep the caller from seeing the end of the command's output.
        null = os.open(os.devnull, os.O_RDWR)
        for stream in (0, 1, 2):
            os.dup2(null, stream)
        return _wait(child, lifeline)
    finally:
        _end_all(child)
        remove_folder(os.path.dirname(plan_file))


def _run(plan: SimpleNamespace) -> int:
    """A library confines the process that calls it, so only this child does."""
    os.setsid()
    # Under `nohup` or `&` our caller ignores some, and the command would too.
    for name in _HEEDED:
        signal.signal(signal.Signals[name], signal.SIG_DFL)
    if plan.library:
        sys.path.append(plan.library_folder)
    if plan.library == "sandlock":
        return _run_under_sandlock(plan)
    if plan.library == "nono_py":
        _confine_with_nono(plan)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execvpe(plan.command[0], plan.command, plan.environment)
    except OSError as error:
        print(f"{plan.command[0]}: {error.strerror}", file=sys.stderr)
        return 127


def _run_under_sandlock(plan: SimpleNamespace) -> int:
    from sandlock import Protection, Sandbox

    # Root, as in a container, would keep its capabilities, and could make a device file of the disk.
    for capability in range(64):
        ctypes.CDLL(None).prctl(_PR_CAPBSET_DROP, capability, 0, 0, 0)
    newer = [Protection.FS_IOCTL_DEV, Protection.SIGNAL_SCOPE, Protection.ABSTRACT_UNIX_SOCKET_SCOPE]
    sandbox = Sandbox(
        fs_readable=plan.readable,
        fs_writable=plan.writable,
        net_allow=[f"tcp://{host}:{port}" for port in plan.ports for host in ("127.0.0.1", "[::1]")],
        # Listening without binding first takes a port on every interface, and Landlock lets it.
        extra_deny_syscalls=["listen"],
        cwd=plan.folder,
        clean_env=True,
        env=plan.environment,
        allow_degraded=newer,
    )
    return int(sandbox.run_interactive(plan.command))


def _confine_with_nono(plan: SimpleNamespace) -> None:
    from nono_py import AccessMode, CapabilitySet, apply

    allowed = CapabilitySet()
    for paths, mode in ((plan.readable, AccessMode.READ), (plan.writable, AccessMode.READ_WRITE)):
        for path in paths:
            allow = allowed.allow_path if os.path.isdir(path) else allowed.allow_file
            allow(path, mode)
    allowed.block_network()
    # `multiprocessing` locks with these.
    allowed.platform_rule("(allow ipc-posix-sem*)")
    for port in plan.ports:
        allowed.allow_localhost_port(port)
    os.chdir(plan.folder)
    apply(allowed)


def _wait(child: int, lifeline: int) -> int:
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)
    for name in _HEEDED:
        signal.signal(signal.Signals[name], lambda *_: None)
    # `select` cannot take the high numbers that a busy caller's files have.
    watched = select.poll()
    for file in (lifeline, signals):
        watched.register(file, select.POLLIN)
    while True:
        ended, status = os.waitpid(-1, os.WNOHANG)
        if ended == child:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code
        if ended:
            continue
        if lifeline in dict(watched.poll()) or set(os.read(signals, 4096)) != {signal.SIGCHLD}:
            return 128 + signal.SIGKILL


def _end_all(child: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(child, signal.SIGKILL)
    with contextlib.suppress(ChildProcessError):
        while True:
            _kill_children()
            os.wait()


def _kill_children() -> None:
    for name in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else ()):
        with contextlib.suppress(OSError), open(f"/proc/{name}/stat", "rb") as file:
            if file.read().rpartition(b")")[2].split()[1:2] == [b"%d" % os.getpid()]:
                os.kill(int(name), signal.SIGKILL)


def remove_folder(scratch: str) -> None:
    import shutil

    # Tests leave read-only folders behind.
    for parent, folders, _ in os.walk(scratch):
        for folder in (os.path.join(parent, name) for name in folders):
            if not os.path.islink(folder):
                with contextlib.suppress(OSError):
                    os.chmod(folder, 0o700)
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2]))
