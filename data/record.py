"""Record the runs in replay/ anew: `python data/record.py [BENCH]...`."""

import sys
from pathlib import Path

import labrc

RUNS = {
    "sim-dnpu": ("dnpu-gate", {"fresh_sweeps": 20}),
    "sim-sefet": ("pulse-stream", {"bits": 2, "repeats": 2}),
    "sim-pani": ("pani-program", {}),
    "sim-duffing": ("parity", {"train_bits": 20, "test_bits": 20, "washout": 7, "frames": 1, "read": "envelope"}),
    "sim-nanowire": ("logic-gates", {"steps": 40}),
    "sim-dnpu-network": ("dnpu-gate", {"device": "e", "fresh_sweeps": 20}),
    "sim-rram": ("forming", {"step": 0.1}),
    "sim-cryostat": ("iv-sweep", {"points": 11, "set": "T=290"}),
    "sim-dipstick": ("monitor", {"duration": 5, "interval": 0.5, "when": "T<290"}),
}

if __name__ == "__main__":
    for bench in sys.argv[1:] or RUNS:
        procedure, parameters = RUNS[bench]
        path = Path(__file__).parent / "replay" / f"{bench}.h5"
        path.unlink(missing_ok=True)
        print(labrc.run(procedure, bench=bench, out=path, seed=0, **parameters))
