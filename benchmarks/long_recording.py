"""Peak memory and time of a long sampled recording: playing it from a WAV file, being killed, and all that follows.

python benchmarks/long_recording.py --samples 30000000
"""

import argparse
import subprocess
import sys
import tempfile
import time
import wave
from pathlib import Path

import numpy as np
from measure import measure

import labrc

RATE = 100_000
BENCH = """
[device]
model = "rc"
noise = 0.01
[instruments.daq]
driver = "simulated"
[terminals]
source = { drive = true, range = [-2.0, 2.0], slew = 1e4 }
load = { read = true, quantity = "voltage" }
"""
RUN = "run waveform --table tone.wav --bench rc.toml --seed 1 --out"


def write_tone(path: Path, samples: int) -> None:
    second = (30_000 * np.sin(2 * np.pi * 46 * np.arange(RATE) / RATE)).astype("<i2")
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        for first in range(0, samples, RATE):
            file.writeframes(second[: samples - first].tobytes())


def kill_half_way(folder: Path, samples: int) -> int:
    """Gives the readings that another process had seen by then."""
    with subprocess.Popen([sys.executable, "-m", "labrc", *RUN.split(), "cut.h5"], cwd=folder) as process:
        while not (folder / "cut.h5").exists():
            time.sleep(0.1)
        run = labrc.open_run(folder / "cut.h5")
        while (seen := run.readings) < samples / 2:
            time.sleep(0.02)
            run.refresh()
        process.kill()
    return seen


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=30_000_000)
    samples = parser.parse_args().samples
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "rc.toml").write_text(BENCH)
        write_tone(folder / "tone.wav", samples)
        seen = kill_half_way(folder, samples)
        for label, words in {
            "play": f"{RUN} whole.h5",
            "recover": "show cut.h5",
            "resume": "resume cut.h5 --out resumed.h5",
            "replay": "replay whole.h5",
            "plot": "show whole.h5 --plot whole.png",
            "export": "export whole.h5",
        }.items():
            cost = measure(["-m", "labrc", *words.split()], folder)
            print(
                f"{label:<8}{cost.megabytes:6.0f} MB at most {cost.seconds:6.1f} s   exit status {cost.status}",
                flush=True,
            )
        whole = labrc.open_run(folder / "whole.h5").shot(0).response
        print(f"The file has {(folder / 'whole.h5').stat().st_size / 1e6:.0f} MB. {seen:,} were read before the kill.")
        for each in ("cut", "resumed"):
            response = labrc.open_run(folder / f"{each}.h5").shot(0).response
            pairs = zip(response.blocks(), whole.blocks(), strict=False)
            same = all(np.array_equal(one["load"], other["load"][: len(one)]) for one, other in pairs)
            print(
                f"{each}.h5 has {len(response):,} readings, which {'equal' if same else 'DIFFER FROM'} the whole run's."
            )


if __name__ == "__main__":
    main()
