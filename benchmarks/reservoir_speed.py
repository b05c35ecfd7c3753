"""The two reservoir models beside their peers, on the same work: python benchmarks/reservoir_speed.py

Times are the least wall time of several runs, after compilation.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from reservoirpy.nodes import Reservoir
from scipy.integrate import solve_ivp
from scipy.signal import sosfilt
from scipy.sparse import csr_array

from labrc_sim.specimen import Specimen

BITS, PERIOD, FRAMES, AMPLITUDE, OMEGA = 20, 65, 5, 0.8, 1.14
STEPS = 100_000


def timed(work: Callable[[Any], Any], setup: Callable[[], Any] = lambda: None, runs: int = 3) -> tuple[float, Any]:
    best = np.inf
    for _ in range(runs):
        subject = setup()
        start = time.perf_counter()
        result = work(subject)
        best = min(best, time.perf_counter() - start)
    return best, result


def chain() -> None:
    """Both give the filtered in-phase envelopes. labrc also computes the quadratures and the power."""
    signal = np.random.default_rng(0).choice([-0.7, 0.7], BITS)
    rows = BITS * FRAMES
    levels = {"signal": np.repeat(signal, FRAMES), "pump": np.full(rows, AMPLITUDE), "tuning": np.full(rows, OMEGA)}
    levels["sound"] = np.zeros(rows)

    def build() -> Any:
        device: Any = Specimen({"model": "duffing"}, 0).device
        assert device.chains
        return device

    def ours(device: Any) -> Any:
        return device.respond(levels, np.full(rows, PERIOD / FRAMES / 5000), np.ones(rows, bool))["envelope"]

    uniform = build().chains[0]
    damping, stiffness, cubic, coupling, _, mask = uniform.rows
    size = len(mask)

    def slope(t: float, state: Any, force: Any) -> Any:
        x, v = state[:size], state[size:]
        padded = np.concatenate([x[:1], x, x[-1:]])
        springs = coupling * (padded[2:] + padded[:-2] - 2 * x) - x * (stiffness + cubic * x * x)
        return np.concatenate([v, springs - damping * v + force * np.cos(OMEGA * t)])

    def theirs(method: str, rtol: float) -> Any:
        state, mixed = np.zeros(2 * size), []
        for bit, level in enumerate(signal):
            times = np.arange(bit * PERIOD, (bit + 1) * PERIOD + 1.0)
            force = (AMPLITUDE * (1 + mask * level),)
            path = solve_ivp(slope, times[[0, -1]], state, method, times[1:], args=force, rtol=rtol, atol=rtol / 1e3).y
            state = path[:, -1]
            mixed.append(path[:size] * np.cos(OMEGA * times[1:]))
        return sosfilt(uniform.sections, np.hstack(mixed)).T[PERIOD // FRAMES - 1 :: PERIOD // FRAMES]

    exact = theirs("DOP853", 1e-9)
    seconds, envelopes = timed(ours, build, runs=7)
    print(f"labrc: {seconds / BITS * 1e3:.2f} ms a bit, error {np.std(envelopes - exact) / exact.std():.1e}")
    for method in ("RK45", "DOP853"):
        for rtol in (1e-3, 3e-4, 1e-4):
            peer, envelopes = timed(lambda _, method=method, rtol=rtol: theirs(method, rtol), runs=2)
            error = np.std(envelopes - exact) / exact.std()
            print(f"{method} at {rtol:g}: {peer / BITS * 1e3:.1f} ms, error {error:.1e}, {peer / seconds:.0f} times")


def network() -> None:
    """Five inputs, the same matrices, no temporal noise, which reservoirpy does not have."""
    bits = np.random.default_rng(0).choice([0.0, 1.0], (STEPS, 5))

    def build() -> Any:
        device: Any = Specimen({"model": "nanowire", "sigma": 0}, 0).device
        assert device.network
        return device

    net = build().network
    levels = dict.fromkeys(build().inputs, np.zeros(STEPS)) | {f"in{i}": bits[:, i].copy() for i in range(5)}
    seconds, states = timed(lambda d: d.respond(levels, np.full(STEPS, 1e-3), np.ones(STEPS, bool))["nodes"], build, 5)
    print(f"labrc: {seconds / STEPS * 1e6:.2f} us a step")
    sparse = csr_array((net.weights, tuple(net.links.astype(int))), shape=(100, 100))
    for name, matrix in (("dense", sparse.toarray()), ("sparse", sparse)):

        def node(matrix: Any = matrix) -> Any:
            return Reservoir(W=matrix, Win=net.input_weights[:5].T.copy(), bias=0.0)

        peer, theirs = timed(lambda reservoir: reservoir.run(bits), node)
        difference = np.abs(theirs - states).max()
        print(f"reservoirpy, {name}: {peer / STEPS * 1e6:.2f} us, {peer / seconds:.1f} times, within {difference:.0e}")


if __name__ == "__main__":
    chain()
    network()
