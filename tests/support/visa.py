"""Stand-ins behind PyMeasure's own classes, and a HiSLIP server in front of an emulator. All are on loopback."""

import re
import socket
import socketserver
import struct
import threading
from contextlib import contextmanager, suppress

import tomli_w

import labrc
from labrc.bench.bench_file import BenchFile
from labrc.stepping.stepper import Stepper


@contextmanager
def listening(converse):
    """Gives the port. `converse(stream)` serves one connection."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            with suppress(OSError), self.connection.makefile("rwb", buffering=0) as stream:
                self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                converse(stream)

    class Server(socketserver.ThreadingTCPServer):
        daemon_threads = True

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


class Registers:
    """An instrument that keeps whatever it is sent, in SCPI or TSP, and says it back.

    values:  by header, in the short form. A function gives its answer when it is asked.
    ignored: headers whose settings have no effect, with no error.
    """

    def __init__(self, values, ignored=()):
        usual = {"*IDN": "MAKER,MODEL,4711,1.0", "SYST:ERR": '0,"No error"', "errorqueue.next()": "0\tEmpty\t0"}
        self.values, self.ignored, self.settings = usual | values, ignored, []

    def sent(self, header):
        return [value for key, value in self.settings if key == header]

    def converse(self, stream):
        for line in stream:
            for command in filter(None, line.decode().strip().split(";")):
                if (answer := self.carry_out(command)) is not None:
                    stream.write(f"{answer() if callable(answer) else answer}\n".encode())

    def carry_out(self, command):
        if printed := re.fullmatch(r"print\((.*)\)", command):
            return self.values[printed[1]]
        header, mark, value = re.fullmatch(r"(smu[^=]*|[*:A-Za-z]+)([?= ]?)(.*)", command).groups()
        if not header.startswith("smu"):
            words = header.upper().strip(":").split(":")
            header = ":".join(word[:3] if re.match("...[AEIOU].", word) else word[:4] for word in words)
            header = header.replace("VOLT:LEV", "VOLT")
        if mark == "?":
            return self.values[header]
        self.settings.append((header, value))
        if header not in self.ignored:
            self.values[header] = {"ON": "1", "OFF": "0"}.get(value, value)
        return None


@contextmanager
def stepper_on(registers, class_name, terminal, **instrument):
    """The bench, and its stepper, not yet open, with a PyMeasure class in front of these registers."""
    with listening(registers.converse) as port:
        table = {"driver": "pymeasure", "class_name": class_name, "backend": "@py", "timeout": 10.0} | instrument
        table["address"] = f"TCPIP::127.0.0.1::{port}::SOCKET"
        text = tomli_w.dumps({"instruments": {"smu": table}, "terminals": {"top": terminal}})
        bench = labrc.open_bench(BenchFile(text, "stand-in"))
        stepper = Stepper(bench.rack.drivers, bench.rack.clock)
        try:
            yield bench, stepper
        finally:
            stepper.close()


def play_on(stepper, bench, stimulus):
    """Play a stimulus on a stepper that no open bench owns."""
    schedule, pieces = bench.limits().schedule(stimulus), []
    stepper.arm(stepper.compile(schedule))
    stepper.start(None)
    while not (pieces and pieces[-1].finished):
        pieces.append(stepper.fetch())
        bench.rack.clock.wait_until(pieces[-1].fetch_again_at)
    return labrc.Response.join([piece.readings for piece in pieces], schedule.read)


@contextmanager
def hislip(instrument, closes):
    """The HiSLIP address of an emulated instrument. The link is closed at a line for which `closes` is true."""
    header = struct.Struct("!2sBBIQ")
    replies = {0: 1, 17: 18, 15: 16, 19: 23, 8: 9}  # to opening both channels, the largest message, and a device clear
    data_end = 7

    def converse(stream):
        while head := stream.read(header.size):
            _, kind, _, parameter, length = header.unpack(head)
            payload = b""
            while len(payload) < length:
                payload += stream.read(length - len(payload))
            if kind != data_end:
                body = payload if kind == 15 else b""
                stream.write(header.pack(b"HS", replies[kind], 0, 0, len(body)) + body)
                continue
            for line in payload.decode().splitlines():
                if closes(line):
                    return
                if (answer := instrument.handle(line)) is not None:
                    stream.write(header.pack(b"HS", data_end, 0, parameter, len(answer) + 1) + answer + b"\n")

    with listening(converse) as port:
        yield f"TCPIP::127.0.0.1::hislip0,{port}::INSTR"
