import os
import subprocess
import sys

READ_ALL = """
import hashlib, numpy as np, labrc
BENCHES = ("sim-dnpu", "e0", "e3"), ("sim-duffing", "pump", "envelope"), ("sim-nanowire", "in0", "nodes")
for name, driven, read in BENCHES:
    with labrc.open_bench(name) as bench:
        readings = bench.play(labrc.plateaus({driven: np.linspace(0, 0.8, 200)}, read=read)).raw[read]
    print(hashlib.sha256(readings.tobytes()).hexdigest())
"""


def test_a_kernel_gives_the_same_bits_when_just_compiled_and_from_the_cache(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    first, second = (subprocess.check_output([sys.executable, "-c", READ_ALL], env=environment) for _ in range(2))
    assert len(list(tmp_path.rglob("*.nbi"))) == len(first.split()) == 3
    assert first == second
