"""A resistor behind an instrument that writes every level that it applies to a file, and can be told to fail."""

import json
import time
from pathlib import Path

import numpy as np

import labrc
from labrc.shot.schedule import edge_seconds

BENCH = """
[instruments.box]
driver = "{driver}"
{settings}

[terminals.a]
instrument = "box"
drive = true
read = true
range = [-1.0, 2.0]
rest = 0.2
slew = 20.0
{limits}
"""


def write_bench(name="bench.toml", driver="tracer", settings="", limits=""):
    Path(name).write_text(BENCH.format(driver=driver, settings=settings, limits=limits))
    return name


def read_trace(name="box"):
    """Rows of (seconds taken, level reached)."""
    path = Path(f"{name}.trace")
    return np.array([json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []).reshape(
        -1, 2
    )


class Hardware:
    class Settings(labrc.Settings):
        realtime: bool = False
        fail_at_level: float | None = None
        fail_to_park: bool = False

    Terminal = labrc.Terminal

    abilities = labrc.Abilities(own_clock=True)

    def __init__(self, setup):
        self.name, self.settings, self.clock = setup.name, setup.settings, setup.clock

    def compile(self, track):
        return labrc.Program(track, track.edge, track.hold, blind=False)

    def open(self, terminals):
        ((self.key, self.terminal),) = terminals.items()
        self.level = self.terminal.rest
        return {"model": "tracer"}

    def arm(self, program):
        self.playing = self.play(program.track)

    def start(self, leader):
        return self.clock.now()

    def fetch(self):
        return next(self.playing, labrc.Progress(finished=True))

    def halt(self):
        self.playing = iter(())

    def play(self, track):
        for row, level in enumerate(track[self.key]):
            self.move(level, track.edge[row])
            if level == self.settings.fail_at_level:
                raise labrc.InstrumentError("The cable was pulled.")
            deadline = time.monotonic() + track.hold[row] * self.settings.realtime
            while time.monotonic() < deadline:
                time.sleep(0.005)
                yield labrc.Progress()
            if not self.clock.realtime:
                self.clock.wait_until(self.clock.now() + track.edge[row] + track.hold[row])
            if track.measured[row]:
                current = {self.key: np.array([level * 1e-6])}
                yield labrc.Progress(
                    labrc.Response(track.ends[row : row + 1], current, {self.key: np.array([level > 1.9])})
                )

    def park(self, baseline):
        if self.settings.fail_to_park:
            raise OSError("no answer")
        if change := (level := baseline.get(self.key, self.terminal.rest)) - self.level:
            Path("parking").touch()
            self.move(level, edge_seconds({self.key: self.terminal}, {self.key: change}))

    def close(self): ...

    def move(self, level, seconds):
        time.sleep(seconds * self.settings.realtime)
        self.level = level
        with Path(f"{self.name}.trace").open("a") as trace:
            trace.write(json.dumps([seconds, level]) + "\n")


class Tracer(Hardware):
    """The same, counted as a simulation, so that no guardian is started for it."""

    abilities = labrc.Abilities(own_clock=True, simulated=True)

    def mount(self, number): ...
