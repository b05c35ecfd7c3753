"""Record the runs in replay/ anew: `python data/record.py`."""

from pathlib import Path

import labrc

RUNS = {
    "sim-dnpu": ("dnpu-gate", {"fresh_sweeps": 20}),
    "sim-sefet": ("pulse-stream", {"bits": 2, "repeats": 2}),
    "sim-pani": ("pani-program", {}),
    "sim-duffing": ("parity", {"train_bits": 20, "test_bits": 20, "washout": 7, "frames": 1, "read": "envelope"}),
    "sim-nanowire": ("logic-gates", {"steps": 40}),
}

if __name__ == "__main__":
    for bench, (procedure, parameters) in RUNS.items():
        path = Path(__file__).parent / "replay" / f"{bench}.h5"
        path.unlink(missing_ok=True)
        print(labrc.run(procedure, bench=bench, out=path, seed=0, **parameters))
