"""The VISA link that drivers share: the name under which an address is locked, connecting, and connecting anew."""

from __future__ import annotations

import ipaddress
import os
import re
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from typing import Any, Generic, TypeVar

from labrc import InstrumentError, LabrcError, Setup
from labrc.errors import explain
from labrc.instrument import is_overheard, tell

T = TypeVar("T")
_OPENING_SECONDS = 2.0  # for opening a connection, on top of two time-outs
_LAN_CLOSING_SECONDS = 0.05


class LinkLost(InstrumentError):
    """The instrument did not answer, or not as it should."""


class NoReply(LinkLost):
    """The instrument gave no reply within the time-out."""


class Link(Generic[T]):
    """The connection to one PyMeasure instrument.

    A connection that has failed is never used again, so a late reply cannot answer a new query. The next use makes a
    new one, which must lead to the same instrument, and which is made or given up within two time-outs and 2 s.

    label:    what messages call the instrument.
    setup:    the driver's, whose settings have an `address`, a `backend` and a `timeout`.
    opener:   imports what it needs, and gives a function from the VISA library's name to the connected instrument.
    identify: is called first on each new connection, and gives the instrument's identity.
    identity: what `identify` gave the first time.
    """

    def __init__(
        self,
        label: str,
        setup: Setup,
        opener: Callable[[], Callable[[str], T]],
        identify: Callable[[T], Mapping[str, str]],
    ) -> None:
        settings, self._confirm_identity = setup.settings, setup.confirm_identity
        self.name, self.label, self.address = setup.name, label, settings.address
        self.backend, self.timeout = settings.backend, settings.timeout
        self.resource = resource_of(self.address)
        self.identity: dict[str, str] = {}
        self.instrument: T | None = None
        self._opener, self._identify = opener, identify

    @contextmanager
    def talking(self) -> Iterator[T]:
        """The instrument, connected anew if need be.

        Any error but labrc's own means a lost link, because the transports share no class of error: pyvisa-py raises
        RuntimeError for HiSLIP, errors of its RPC layer for VXI-11, PyUSB's for USB, and a bare Exception on opening.
        """
        try:
            if self.instrument is None:
                self.instrument = self._connect()
            yield self.instrument
        except LabrcError:
            raise
        except BaseException as error:  # also Ctrl-C, which may come between a query and its reply
            self.close(broken=True)
            if not isinstance(error, Exception):
                raise
            raise (NoReply if _is_time_out(error) else LinkLost)(
                f"Cannot talk to {self.label} at {self.address}: it {self._cause(error)}. Check its power, its cable "
                "and its table in the bench file."
            ) from error

    def check_installed(self) -> None:
        """Connect and leave again, since a missing GPIB or USB library shows only then."""
        with self.talking():
            pass
        self.close()

    def close(self, *, broken: bool = False) -> None:
        """Close the connection, if there is one.

        Closing a broken VXI-11 link waits for one more reply, and that must not hold parking up, so a `broken` LAN link
        is left to close in the background.

        A USB or serial port takes only one connection at a time, so there the closing is waited for.
        """
        instrument, self.instrument = self.instrument, None
        if instrument is not None:
            hurry = broken and self.resource.startswith("TCPIP")
            wait([_in_background(lambda: _close(instrument))], _LAN_CLOSING_SECONDS if hurry else self.timeout)

    def _connect(self) -> T:
        connect, library = self._opener(), _usable_library(self.backend)

        def attempt() -> tuple[T, dict[str, str]]:
            instrument = connect(library)
            try:
                _prepare_lan(instrument)
                if is_overheard():
                    _tell_of_messages(self.name, getattr(instrument.adapter, "connection", None))  # type: ignore[attr-defined]
                found = dict(self._identify(instrument))
                self._confirm_identity(found)
                if self.identity not in ({}, found):
                    raise InstrumentError(
                        f"{self.address} now answers as {', '.join(found.values())}, and was "
                        f"{', '.join(self.identity.values())}. Correct the address, or put that instrument back."
                    )
            except BaseException:
                _in_background(lambda: _close(instrument))
                raise
            return instrument, found

        # In a thread, since looking up a name and parts of pyvisa-py's connecting obey no time-out.
        future = _in_background(attempt)
        try:
            instrument, self.identity = future.result(2 * self.timeout + _OPENING_SECONDS)
        except BaseException:
            future.add_done_callback(lambda late: None if late.exception() else _close(late.result()[0]))
            raise
        return instrument

    def _cause(self, error: Exception) -> str:
        if _is_time_out(error):
            return f"gave no reply within {self.timeout:g} s, so the reply is late or the connection was dropped"
        return f"{'lost its connection' if self.identity else 'cannot be reached'} ({explain(error).rstrip('.')})"


def resource_of(address: str) -> str:
    """The name under which the instrument at this VISA address is locked.

    It is the same text for every spelling of an address, and for every kind of LAN link to one host.

    Nothing is looked up on the network, so a host's name and its number count as two, as do an alias and its address.
    """
    address = address.strip()
    if "<" in address:  # a template's placeholder
        return address
    from pyvisa import rname

    if port := re.fullmatch(r"(?:ASRL)?(?:\\\\\.\\)?COM(\d+)(?:::INSTR)?", address, re.IGNORECASE):
        address = f"ASRL{port[1]}"
    with suppress(ValueError):
        match name := rname.parse_resource_name(address.upper()):
            case rname.TCPIPSocket():
                return _lan_resource(name.host_address, name.port, "")
            case rname.TCPIPInstr():
                return _lan_resource(name.host_address, "", name.lan_device_name)
            case rname.VICPInstr():
                return _lan_resource(name.host_address, "", "")
            case rname.USBInstr() | rname.USBRaw():  # Keysight lists the ids in hexadecimal and pyvisa-py in decimal
                return f"USB::{int(name.manufacturer_id, 0):#06x}::{int(name.model_code, 0):#06x}::{name.serial_number}"
            case rname.GPIBInstr():
                secondary = int(name.secondary_address or 0) % 0xFFFF  # programs write "none" as 0 and as 65535
                return f"GPIB{int(name.board)}::{int(name.primary_address)}{f'::{secondary}' * bool(secondary)}::INSTR"
            case rname.ASRLInstr():
                board = address[len("ASRL") :].partition("::")[0]
                return f"ASRL{os.path.realpath(board) if board.startswith('/') else int(name.board)}::INSTR"
        return str(name)
    return address


def connection_options(adapter: Any, backend: str, timeout: float) -> dict[str, Any]:
    """PyMeasure's keywords for an address whose messages end in a line feed. A ready adapter takes none."""
    if not isinstance(adapter, str):
        return {}
    times = dict.fromkeys(("timeout", "open_timeout"), round(1000 * timeout))
    return {"visa_library": backend, "read_termination": "\n", "write_termination": "\n", **times}


def clear_if_possible(instrument: Any) -> None:
    """Send a device clear, which frees an instrument that is blocked in a query.

    pyvisa-py has none for USB, and on a raw socket it reaches no instrument.
    """
    import pyvisa

    connection = instrument.adapter.connection
    try:
        if connection.resource_class != "SOCKET":
            connection.clear()
    except NotImplementedError:
        pass
    except pyvisa.VisaIOError as error:
        if error.error_code != pyvisa.constants.StatusCode.error_nonsupported_operation:
            raise


def parse_identity(answer: str) -> dict[str, str]:
    """The fields of a reply to *IDN?."""
    return dict(zip(("maker", "model", "serial", "firmware"), map(str.strip, answer.split(",")), strict=False))


def _is_time_out(error: Exception) -> bool:
    from pyvisa.constants import StatusCode

    return isinstance(error, TimeoutError) or getattr(error, "error_code", None) == StatusCode.error_timeout


def _lan_resource(host: str, port: str, device: str) -> str:
    host, _, own_port = host.lower().partition(",")
    host = host.removesuffix(".")
    if re.fullmatch(r"\d+(\.\d+){3}", host):
        host = str(ipaddress.ip_address(bytes(map(int, host.split(".")))))
    kind, _, rest = device.partition(",")
    if host in ("localhost", "127.0.0.1"):  # emulators and tunnels share this host, but not a port
        port = port or own_port or (rest if kind.startswith("HISLIP") else "")
        host = f"127.0.0.1::{int(port)}" if port else "127.0.0.1"
    if bus := re.fullmatch(r"(?:GPIB|HPIB)(\d*)", kind):  # a gateway, with one instrument at each address behind it
        return f"TCPIP::{host}::gpib{int(bus[1] or 0)},{','.join(str(int(part)) for part in rest.split(',') if part)}"
    return f"TCPIP::{host}"


class _Socket(socket.socket):
    """A socket that raises as soon as the instrument has closed the connection.

    pyvisa-py takes the end of a connection for silence, and would spin until its time-out.
    """

    def recv(self, size: int, flags: int = 0, /) -> bytes:
        if not (data := super().recv(size, flags)):
            raise ConnectionResetError("the instrument closed the connection")
        return data


def _prepare_lan(instrument: Any) -> None:
    """Give a raw socket the terminator without which no reply ends, and mend two habits of pyvisa-py's sockets.

    One is described at `_Socket`. The other is Nagle's algorithm, which holds a query after a setting back by 40 ms or
    more, and whose attribute cannot be set in pyvisa-py 0.8.
    """
    with suppress(AttributeError, KeyError):  # another VISA library, or another kind of adapter
        connection = instrument.adapter.connection
        if connection.resource_class == "SOCKET" and not connection.read_termination:
            connection.read_termination = "\n"
        session = connection.visalib.sessions[connection.session]
        for holder, attribute in ((session, "interface"), (session.interface, "sock")):  # a raw socket, and VXI-11
            if type(plain := getattr(holder, attribute, None)) is socket.socket:
                plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                setattr(holder, attribute, _Socket(plain.family, plain.type, plain.proto, plain.detach()))


def _tell_of_messages(name: str, connection: Any) -> None:
    """Report all the traffic of a PyVISA resource to the acceptance test, by wrapping the few methods that carry it."""

    def telling(method: str, call: Callable[..., Any]) -> Callable[..., Any]:
        def told(*arguments: Any, **keywords: Any) -> Any:
            if "read" not in method:
                tell(name, "sent", _as_text(arguments[0]) if arguments else f"({method})")
            try:
                answer = call(*arguments, **keywords)
            except Exception as error:
                tell(name, "error", explain(error))
                raise
            if "read" in method:
                tell(name, "received", _as_text(answer))
            return answer

        return told

    for method in ("write_raw", "clear", "_read_raw", "read_bytes", "read_stb"):
        if call := getattr(connection, method, None):
            setattr(connection, method, telling(method, call))


def _as_text(message: Any) -> str:
    """A message as text. Latin-1 gives each byte a character of its own, so binary blocks are kept whole."""
    return message.decode("latin-1") if isinstance(message, bytes | bytearray) else str(message)


def _usable_library(backend: str) -> str:
    """The vendor's VISA library if one loads, else pyvisa-py. Loading is slow, so it is not part of the deadline."""
    import pyvisa

    try:
        pyvisa.ResourceManager(backend)
    except (OSError, ValueError, pyvisa.Error):
        if backend:
            raise
        return "@py"
    return backend


def _close(instrument: Any) -> None:
    with suppress(Exception):  # each VISA library fails in its own way to close a dead link
        instrument.adapter.close()


def _in_background(work: Callable[[], T]) -> Future[T]:
    """Do this work in a thread of its own, and give its future result.

    Unlike an executor's, this thread does not keep the program from ending if the work never returns.
    """
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    try:
        threading.Thread(target=run, name="labrc-visa", daemon=True).start()
    except RuntimeError:  # Python starts no thread while it shuts down, and parking must work then too
        run()
    return future
