"""Runs one command, and ends all that it started when it exits or when our caller lets go.

A script, run as `keeper.py LIFELINE PLAN`. The lifeline is a pipe that only the caller can write to, so it
closes however the caller ends, even by SIGKILL. The folder that holds the plan is removed at the end.
"""

import contextlib
import json
import os
import select
import signal
import sys

_PR_SET_CHILD_SUBREAPER = 36


def main(lifeline: int, plan_file: str) -> int:
    os.set_inheritable(lifeline, False)
    with open(plan_file) as file:
        plan = json.load(file)
    os.unlink(plan_file)
    if sys.platform == "linux":
        import ctypes

        # Orphans then become our children, however they detach themselves.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    child = _start(plan["command"], plan["environment"])
    try:
        return _wait(child, lifeline, signals)
    finally:
        _end_all(child)
        remove_folder(os.path.dirname(plan_file))


def _start(command: list[str], environment: dict[str, str]) -> int:
    child = os.fork()
    if child == 0:
        try:
            os.setsid()
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)
            os.execvpe(command[0], command, environment)
        except OSError as error:
            os.write(2, f"{command[0]}: {error.strerror}\n".encode())
        finally:
            os._exit(127)
    # Our copies would keep the caller from seeing the end of the command's output.
    null = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(null, stream)
    return child


def _wait(child: int, lifeline: int, signals: int) -> int:
    # `select` cannot take the high numbers that a busy caller's files have.
    watched = select.poll()
    for file in (lifeline, signals):
        watched.register(file, select.POLLIN)
    while True:
        ended, status = os.waitpid(-1, os.WNOHANG)
        if ended == child:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code
        if not ended and (
            lifeline in dict(watched.poll()) or set(os.read(signals, 4096)) != {signal.SIGCHLD}
        ):
            return 128 + signal.SIGKILL


def _end_all(child: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(child, signal.SIGKILL)
    with contextlib.suppress(ChildProcessError):
        while True:
            for orphan in _children():
                with contextlib.suppress(OSError):
                    os.kill(orphan, signal.SIGKILL)
            os.wait()


def _children() -> list[int]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else ()):
        with contextlib.suppress(OSError), open(f"/proc/{name}/stat", "rb") as file:
            if file.read().rpartition(b")")[2].split()[1:2] == [b"%d" % os.getpid()]:
                found.append(int(name))
    return found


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
