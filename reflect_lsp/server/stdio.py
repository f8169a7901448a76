"""The server as a process: its streams, and an orderly end however the editor leaves."""

import asyncio
import contextlib
import logging
import os
import sys
import threading
from typing import BinaryIO

from pygls.io_ import StdinAsyncReader, StdoutWriter, run_async

from reflect_lsp.server.app import create_server


def serve() -> None:
    # The protocol gets private copies of both streams, so that no `print` and no child can reach it.
    wire_in, wire_out = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    # pygls logs the parameters of a message that it cannot handle, and settings may hold a key.
    logging.getLogger("pygls").setLevel(logging.CRITICAL)
    with contextlib.suppress(BrokenPipeError):
        asyncio.run(_listen(wire_in, wire_out))


async def _listen(wire_in: BinaryIO, wire_out: BinaryIO) -> None:
    """pygls's `start_io` leaves the end to `asyncio.run`, which hangs if a child is just being started."""
    server, handlers = create_server()
    server.protocol.set_writer(StdoutWriter(wire_out))
    reader = StdinAsyncReader(wire_in, server.thread_pool)
    try:
        await run_async(threading.Event(), reader, server.protocol, error_handler=server.report_server_error)
    finally:
        await handlers.shutdown(None)
