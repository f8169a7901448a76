"""Does the part of bubblewrap's work that we ask for, where the kernel allows it and that program is not installed.

A script, run as `unshare.py --args FILE_NUMBER -- COMMAND...` in an empty folder. It always takes new namespaces of
every kind, clears the environment and drops all capabilities. It needs Linux 5.12.
"""

import ctypes
import fcntl
import os
import signal
import socket
import struct
import sys
from collections.abc import Iterator

_LIBC = ctypes.CDLL(None, use_errno=True)
_NAMESPACES = 0x7E020000
"""These are the namespaces of mounts, control groups, the host's name, IPC, users, processes and the network."""
_MS_NOSUID, _MS_NODEV, _MS_BIND, _MS_REC, _MS_PRIVATE, _MNT_DETACH = 2, 4, 0x1000, 0x4000, 0x40000, 2
_MS_PLAIN = _MS_NOSUID | _MS_NODEV
_ATTR_RDONLY, _ATTR_NOSUID, _ATTR_NODEV = 1, 2, 4
_MOUNT_SETATTR, _AT_FDCWD, _AT_RECURSIVE = 442, -100, 0x8000
_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_CAPBSET_DROP, _PR_SET_NO_NEW_PRIVS = 1, 4, 24, 38
_CAPABILITY_VERSION_3, _SIOCSIFFLAGS, _IFF_UP = 0x20080522, 0x8914, 1
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
_DEVICE_LINKS = {"fd": "/proc/self/fd", "ptmx": "pts/ptmx"}
_DEVICE_LINKS |= {name: f"/proc/self/fd/{n}" for n, name in enumerate(("stdin", "stdout", "stderr"))}


def _checked(result: int, what: str) -> None:
    if result:
        raise OSError(ctypes.get_errno(), f"{what}: {os.strerror(ctypes.get_errno())}")


def _mount(source: str, target: str, kind: str = "", options: str = "", flags: int = _MS_PLAIN) -> None:
    if os.path.isdir(source) or kind:
        os.makedirs(target, exist_ok=True)
    elif not os.path.exists(target):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.close(os.open(target, os.O_CREAT | os.O_EXCL))
    words = map(os.fsencode, (source, target, kind))
    _checked(_LIBC.mount(*words, ctypes.c_ulong(flags), os.fsencode(options)), f"mounting {target}")


def _restrict(target: str, attributes: int, flags: int = 0) -> None:
    change = struct.pack("4Q", attributes, 0, 0, 0)
    arguments = _AT_FDCWD, os.fsencode(target), flags, change, ctypes.c_size_t(len(change))
    _checked(_LIBC.syscall(_MOUNT_SETATTR, *arguments), f"restricting {target}")


def _bind(source: str, target: str, attributes: int) -> None:
    _mount(source, target, flags=_MS_BIND | _MS_REC)
    _restrict(target, attributes | _ATTR_NOSUID, _AT_RECURSIVE)


def _link(target: str, path: str) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if not os.path.lexists(path):
        os.symlink(target, path)


def _proc(target: str) -> None:
    _mount("proc", target, "proc")
    # Root would be let at these even with no capability.
    for path in filter(os.path.exists, (f"{target}/{n}" for n in ("sys", "sysrq-trigger", "irq", "bus"))):
        _bind(path, path, _ATTR_RDONLY)


def _dev(target: str) -> None:
    _mount("tmpfs", target, "tmpfs", "mode=755")
    for name in filter(lambda name: os.path.exists(f"/dev/{name}"), _DEVICES):
        _bind(f"/dev/{name}", f"{target}/{name}", 0)
    for name, leads_to in _DEVICE_LINKS.items():
        _link(leads_to, f"{target}/{name}")
    _mount("devpts", f"{target}/pts", "devpts", "newinstance,ptmxmode=0666,mode=620", _MS_NOSUID)


def _overlay(layers: list[str], target: str, spare: str) -> None:
    """The last layer is the topmost."""
    _mount("tmpfs", spare, "tmpfs")
    for name in ("upper", "work"):
        os.mkdir(f"{spare}/{name}")
    escapes = {ord(letter): f"\\{letter}" for letter in "\\,:"}
    lower = ":".join(path.translate(escapes) for path in reversed(layers))
    options = f"lowerdir={lower},upperdir={spare}/upper,workdir={spare}/work,userxattr"
    _mount("overlay", target, "overlay", options)


def _build(words: Iterator[str], root: str) -> tuple[str, dict[str, str]]:
    """Makes the mounts. Returns the folder to start in, and the environment."""
    folder, environment, layers, size = "/", {}, list[str](), ""
    _mount("tmpfs", root, "tmpfs", "mode=755")
    for number, word in enumerate(words):
        first = next(words)
        if word in ("--bind", "--ro-bind"):
            _bind(first, root + next(words), _ATTR_NODEV | (0 if word == "--bind" else _ATTR_RDONLY))
        elif word == "--symlink":
            _link(first, root + next(words))
        elif word == "--setenv":
            environment[first] = next(words)
        elif word == "--size":
            size = first
        elif word == "--tmpfs":
            _mount("tmpfs", root + first, "tmpfs", f"mode=755,size={size}")
        elif word == "--overlay-src":
            layers.append(first)
        elif word == "--tmp-overlay":
            _overlay(layers, root + first, f"changes-{number}")
            layers = []
        elif word == "--remount-ro":
            _restrict(root + first, _ATTR_RDONLY)
        elif word == "--chdir":
            folder = first
        else:
            {"--proc": _proc, "--dev": _dev}[word](root + first)
    return folder, environment


def _enter(root: str, folder: str) -> None:
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    os.chdir(root)
    _checked(_LIBC.pivot_root(b".", b"."), "changing the root")
    _checked(_LIBC.umount2(b".", _MNT_DETACH), "leaving the old root")
    os.chdir(folder)
    os.setsid()
    for capability in range(64):
        _LIBC.prctl(_PR_CAPBSET_DROP, capability, 0, 0, 0)
    _checked(_LIBC.capset(struct.pack("Ii", _CAPABILITY_VERSION_3, 0), bytes(24)), "dropping capabilities")
    _checked(_LIBC.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "refusing new privileges")
    # The command must not look into this process, which still has our interpreter's files open.
    _LIBC.prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)


def _fork_and_wait() -> None:
    """Returns in the child. The parent reaps all that end, and exits as the child does."""
    _LIBC.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    if child := os.fork():
        os.closerange(0, os.sysconf("SC_OPEN_MAX"))
        while (ended := os.wait())[0] != child:
            pass
        code = os.waitstatus_to_exitcode(ended[1])
        os._exit(code if code >= 0 else 128 - code)


def main(options: int, command: list[str]) -> None:
    with open(options, "rb") as file:
        words = [os.fsdecode(word) for word in file.read().split(b"\0")[:-1]]
    uid, gid = os.getuid(), os.getgid()
    maps = {"setgroups": "deny", "uid_map": f"{uid} {uid} 1", "gid_map": f"{gid} {gid} 1"}
    _checked(_LIBC.unshare(_NAMESPACES), "making namespaces")
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "w") as mapping:
            mapping.write(text)
    # The child is the first of its namespace, and all else there ends with it.
    _fork_and_wait()
    _checked(_LIBC.mount(None, b"/", None, ctypes.c_ulong(_MS_REC | _MS_PRIVATE), None), "parting the mounts")
    folder, environment = _build(iter(words), root := os.path.abspath("root"))
    # Once the root has changed, nothing more can be imported, and `execvpe` would import this.
    __import__("warnings")
    _enter(root, folder)
    _fork_and_wait()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execvpe(command[0], command, {**environment, "PWD": folder})


if __name__ == "__main__":
    try:
        main(int(sys.argv[2]), sys.argv[4:])
    except OSError as error:
        sys.exit(str(error))
