"""What `labrc bench check` says of any terminal of a source-measure unit that has been opened."""

from __future__ import annotations

from collections.abc import Iterator

from labrc import Terminal
from labrc.instrument import Finding


def terminal_findings(name: str, terminal: Terminal, hertz: float) -> Iterator[Finding]:
    """Report a terminal's compliance, and any `hum_findings`. `hertz` is the frequency of the mains."""
    limit, unit = terminal.compliance, terminal.compliance_unit
    text = f"Channel {terminal.drive} took a compliance of {limit:g} {unit}, and holds 0 V when it is off."
    yield Finding(name, "ok", text, {"channel": terminal.drive, "compliance": limit})
    if terminal.is_read and terminal.reader == terminal.instrument:
        yield from hum_findings(name, terminal, hertz)


def hum_findings(name: str, terminal: Terminal, hertz: float) -> Iterator[Finding]:
    """A note if the terminal does not integrate for a whole number of mains cycles, and so picks up hum."""
    cycles = terminal.integration * hertz
    if cycles < 0.99 or abs(cycles - round(cycles)) > 0.01:
        text = f"It integrates for {cycles:.3g} mains cycles. Give integration = {1 / hertz:.4g} to reject hum."
        yield Finding(name, "note", text, {"line_frequency": hertz})
