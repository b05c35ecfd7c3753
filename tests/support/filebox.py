"""A source whose output is a file, so that every process sees the same one. Other files unplug, short or replace it."""

import time
from pathlib import Path

import labrc

BENCH = """
[instruments.box]
driver = "filebox"
folder = '{folder}'

[terminals.a]
drive = true
read = true
range = [-4.0, 4.0]
slew = 20.0
{limits}
"""


def write_bench(limits=""):
    Path("box.toml").write_text(BENCH.format(folder=Path.cwd(), limits=limits))
    return "box.toml"


def history(folder="."):
    """Rows of (wall time, level)."""
    path = Path(folder, "levels")
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [(0.0, 0.0), *(tuple(map(float, line.split())) for line in lines)]


def level(folder="."):
    return history(folder)[-1][1]


class FileBox:
    class Settings(labrc.Settings):
        folder: Path

    Terminal = labrc.Terminal
    latency = 0.001

    def __init__(self, setup):
        self.folder, self.confirm_identity = setup.settings.folder, setup.confirm_identity
        self.resources = (str(self.folder),)

    def check(self, terminals): ...

    def reading_time(self, senses):
        return 0.001

    def open(self, terminals):
        with (self.folder / "attempts").open("a") as attempts:
            attempts.write(".")
        self.reach()
        identity = {"serial": "other" if (self.folder / "replaced").exists() else "first"}
        self.confirm_identity(identity)
        return identity

    def level(self, name):
        return level(self.folder)

    def configure(self, name, sense): ...

    def set(self, name, volts):
        self.reach()
        with (self.folder / "levels").open("a") as levels:
            levels.write(f"{time.time()} {volts}\n")

    def read(self, names):
        self.reach()
        return [(level(self.folder) * (1e-3 if (self.folder / "shorted").exists() else 1e-6), False)]

    def close(self): ...

    def mount(self, number):
        """A name that a real driver may well have, as for a prober."""

    def reach(self):
        if (self.folder / "unplugged").exists():
            raise labrc.InstrumentError("The box does not answer.")
