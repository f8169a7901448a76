"""Leads granted ports from a sandbox's own loopback interface to the user's."""

import asyncio
import contextlib
import socket
from collections.abc import Sequence

# It runs first in the sandbox, hands us a listener for each address, and becomes the command.
_LISTEN = """
import os, signal, socket, sys
with socket.socket(fileno=int(sys.argv[1])) as channel:
    for address in sys.argv[2].split():
        host, _, port = address.rpartition(":")
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            with socket.create_server((host, int(port)), family=family) as listener:
                socket.send_fds(channel, [b"."], [listener.fileno()])
        except OSError as error:
            sys.exit(f"the sandbox cannot offer port {port}: {error}")
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
os.execvp(sys.argv[3], sys.argv[3:])
"""


def listening_first(python: str, channel: int, ports: Sequence[int]) -> list[str]:
    """What goes before a command. Where the user has no server, it is refused as it would be outside."""
    addresses = [f"{host}:{port}" for port in ports for host in ("127.0.0.1", "::1") if _answers(host, port)]
    return [python, "-I", "-S", "-c", _LISTEN, str(channel), " ".join(addresses)]


async def forward(channel: socket.socket) -> None:
    """Until it is cancelled."""
    connections: list[asyncio.StreamWriter] = []

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connections.append(writer)
        with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.closing(writer):
            answers, onward = await asyncio.open_connection(*writer.get_extra_info("sockname")[:2])
            with contextlib.closing(onward):
                await asyncio.gather(_pour(reader, onward), _pour(answers, writer))
        connections.remove(writer)

    with channel, contextlib.ExitStack() as servers:
        try:
            while files := (await asyncio.to_thread(socket.recv_fds, channel, 1, 1))[1]:
                server = await asyncio.start_server(relay, sock=socket.socket(fileno=files[0]))
                servers.callback(server.close)
            await asyncio.Event().wait()
        finally:
            for writer in connections:
                writer.close()


async def _pour(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError):
        while data := await reader.read(2**16):
            writer.write(data)
            await writer.drain()
    with contextlib.suppress(OSError, RuntimeError):
        writer.write_eof()


def _answers(host: str, port: int) -> bool:
    try:
        socket.create_connection((host, port), timeout=2).close()
    except OSError:
        return False
    return True
