"""A SCPI instrument on a raw socket. It listens on loopback only."""

from __future__ import annotations

import socket
import socketserver
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from labrc.errors import Refused
from labrc.hardware import Emulation
from labrc_sim.emulators.scpi.grammar import ScpiError
from labrc_sim.emulators.scpi.instrument import ScpiInstrument

HOST = "127.0.0.1"
MAX_LINE = 1_000_000


@contextmanager
def serve(instrument: ScpiInstrument, emulation: Emulation, port: int = 0) -> Iterator[str]:
    """Serve from threads of this process, and give the VISA address. Port 0 is any free one.

    The link can be given faults. `drop` closes the connection once, and `unplug` every connection from then on.
    `late` holds one reply back until the next, on whichever connection that goes.
    """
    emulation.offer("drop", "late", "unplug")
    if circuit := getattr(instrument, "circuit", None):
        # A model may be compiled when time first passes, which takes longer than a client waits for a reply.
        emulation.clock.sleep(1e-6)
        circuit.catch_up()
    try:
        server = _Server(instrument, emulation, port)
    except OSError as error:
        raise Refused(f"Cannot listen on port {port}: {error.strerror}. Choose another, or 0 for any.") from error
    with server:
        thread = threading.Thread(target=server.serve_forever, args=(0.02,), name="labrc-scpi", daemon=True)
        thread.start()
        try:
            yield f"TCPIP0::{HOST}::{server.server_address[1]}::SOCKET"
        finally:
            server.shutdown()
            instrument.close()
            for connection in list(server.connections):
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = not hasattr(socket, "SO_EXCLUSIVEADDRUSE")  # on Windows it would share a port that is in use

    def __init__(self, instrument: ScpiInstrument, emulation: Emulation, port: int) -> None:
        super().__init__((HOST, port), _Connection)
        self.instrument, self.emulation = instrument, emulation
        self.connections: set[socket.socket] = set()
        self.unplugged = False
        self.withheld = b""

    def shutdown_request(self, request: Any) -> None:
        self.close_request(request)  # with no orderly shutdown first, which would hide a reset


class _Connection(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        with suppress(ConnectionError):
            self._converse()
        self.server.connections.discard(self.connection)

    def _converse(self) -> None:
        server = self.server
        while (line := self.rfile.readline(MAX_LINE)).endswith(b"\n"):
            server.unplugged |= server.emulation.strikes("unplug")
            if server.unplugged or server.emulation.strikes("drop"):
                self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))  # a reset
                return
            if (reply := server.instrument.handle(line.decode("latin-1"))) is None:
                continue
            if server.emulation.strikes("late"):
                server.withheld = reply + b"\n"
            else:
                withheld, server.withheld = server.withheld, b""
                self.wfile.write(withheld + reply + b"\n")
        if len(line) == MAX_LINE:
            server.instrument.note_error(ScpiError(-223))
