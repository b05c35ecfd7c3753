"""labrc emulate"""

from __future__ import annotations

from typing import Any

import click

from labrc.commands import sim_option

# Only what the emulator needs. The limits are the instrument's own, because a program of any kind may drive it.
_BENCH = """
[device]
model = "sefet"

[instruments.smu]
driver = "simulated"

[defaults]
range = [-210.0, 210.0]
slew = "step"

[terminals]
gate = { drive = 1, read = 1 }
drain = { drive = 2, read = 2 }
"""


@click.command(short_help="Serve an emulated instrument on this computer.")
@click.argument("instrument", type=click.Choice(["b2902a"], case_sensitive=False))
@click.option("--port", type=click.IntRange(0, 65535), default=5025, show_default=True, help="0 picks a free one.")
@click.option(
    "--speed", type=click.FloatRange(1, 1e5), default=1.0, show_default=True, help="Its seconds in each real second."
)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True, help="Seeds the noise.")
@sim_option
def command(instrument: str, port: int, speed: float, seed: int, sim: dict[str, Any]) -> None:
    """Serve SCPI on 127.0.0.1 as a Keysight B2902A does, and print its VISA address. Ctrl-C ends it.

    A simulated SE-FET has its gate on channel 1 and its drain on channel 2. Any program can connect, with a line
    feed as the terminator. --sim inject=drop@30 makes the link fail at second 30; so do late and unplug.
    """
    import tempfile
    from pathlib import Path

    from labrc.bench import BenchFile, Control
    from labrc.common import Clock
    from labrc.hardware import Emulation
    from labrc_sim.emulators.b2902a import emulate
    from labrc_sim.emulators.scpi.clock import HastyClock

    emulation, control = Emulation(BenchFile(_BENCH, instrument, sim=sim), seed), Control()
    emulation.clock = HastyClock(speed)
    with (
        control.on_signals(),
        tempfile.TemporaryDirectory(prefix="labrc-") as folder,
        emulation.running(Path(folder), names=[]),
        emulate(emulation, "smu", port) as settings,
    ):
        click.echo(settings["address"])
        click.echo("An emulated B2902A, with a simulated SE-FET behind it. Ctrl-C ends it.", err=True)
        Clock().wait_until(float("inf"), control.stopped)
