"""The command `labrc emulate`, which serves an emulated instrument to other programs."""

from __future__ import annotations

from typing import Any

import click

from labrc.commands import sim_option

# Only what the emulator needs. The limits are the instrument's own, because a program of any kind may drive it.
_BENCH = """
[device]
model = "{model}"

[instruments.smu]
driver = "simulated"

[defaults]
range = [-210.0, 210.0]
slew = "step"

[terminals]
{terminals}
"""
# For each instrument: its name, its simulated device, and the channel of each terminal.
_INSTRUMENTS: dict[str, tuple[str, str, dict[str, int | str]]] = {
    "b2902a": ("B2902A", "sefet", {"gate": 1, "drain": 2}),
    "keithley2400": ("Keithley 2400", "memristor", {"top": 1}),
    "keithley2450": ("Keithley 2450", "memristor", {"top": 1}),
    "keithley2600": ("Keithley 2600B", "sefet", {"gate": "a", "drain": "b"}),
}


@click.command(short_help="Serve an emulated instrument on this computer.")
@click.argument("instrument", type=click.Choice(list(_INSTRUMENTS), case_sensitive=False))
@click.option("--port", type=click.IntRange(0, 65535), default=5025, show_default=True, help="0 picks a free one.")
@click.option(
    "--speed", type=click.FloatRange(1, 1e5), default=1.0, show_default=True, help="Its seconds in each real second."
)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True, help="Seeds the noise.")
@sim_option
def command(instrument: str, port: int, speed: float, seed: int, sim: dict[str, Any]) -> None:
    """Answer on 127.0.0.1 as a source-measure unit does, and print its VISA address. Ctrl-C ends it.

    With two channels, a simulated SE-FET has its gate on the first and its drain on the second. With one, there is a
    simulated memristor. Any program can connect, with a line feed as the terminator. --sim inject=drop@30 makes the
    link fail at second 30; so do late and unplug.
    """
    import tempfile
    from pathlib import Path

    from labrc import registry
    from labrc.bench import BenchFile, Control
    from labrc.common import Clock
    from labrc.hardware import Emulation
    from labrc_sim.emulators.scpi.clock import FastClock

    name, model, channels = _INSTRUMENTS[instrument]
    terminals = "\n".join(f"{key} = {{ drive = {each!r}, read = {each!r} }}" for key, each in channels.items())
    file = BenchFile(_BENCH.format(model=model, terminals=terminals), instrument, sim=sim)
    emulation, control = Emulation(file, seed), Control()
    emulation.clock = FastClock(speed)
    with (
        control.on_signals(),
        tempfile.TemporaryDirectory(prefix="labrc-") as folder,
        emulation.running(Path(folder), names=[]),
        registry.load("emulators", instrument)(emulation, "smu", port) as settings,
    ):
        click.echo(settings["address"])
        click.echo(f"An emulated {name}, with the simulated device {file.device['model']!r}. Ctrl-C ends it.", err=True)
        Clock().wait_until(float("inf"), control.stopped)
