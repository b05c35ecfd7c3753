"""Simulated benches around a surrogate, which is trained on a run or read from a brains-py file."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w
from numpy.typing import NDArray

from labrc.bench import BenchFile
from labrc.common import InputFiles, format_quantity
from labrc.errors import Refused
from labrc.learning import (
    OLD_TORCH_MAGIC,
    ZIP_MAGIC,
    Array,
    SurrogateNetwork,
    TrainedSurrogate,
    read_brains_py,
    require_torch,
    train_surrogate,
)
from labrc.runfile import Run, check_export_path

POOR = 0.02  # an error beyond the noise, as a share of the range; at 0.03 the vowels lose four points on the bench
# A real device's range is set by rare large currents, so the error is also held against the standard deviation.
POOR_OF_DEVIATION = 0.2
SILENT = 2.0  # an output whose standard deviation is under so many times its noise shows nothing of the device
# A brains-py file says nothing of timing, so these are the figures of sim-dnpu.
_TIMING = {"slew": 500.0, "settle": 0.002, "integration": 0.002}
_KEPT = ("rest", "quantity", "slew", "settle", "integration", "full_scale", "max_away", "trip_current", "trip_clipping")


@dataclass(frozen=True)
class Fitted:
    """The report on a new surrogate: in words, as JSON values, and as each output's held-out currents.

    The outputs in `measured` and `predicted` are in order of their error, with the worst fit first.
    """

    lines: list[str]
    summary: dict[str, Any]
    measured: Mapping[str, Array] = field(default_factory=dict)
    predicted: Mapping[str, Array] = field(default_factory=dict)


def is_brainspy(path: Path) -> bool:
    """Whether a file starts as those of `torch.save` do."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(OLD_TORCH_MAGIC)).startswith((ZIP_MAGIC, OLD_TORCH_MAGIC))


def bench_from_brainspy(model: Path, out: Path) -> Fitted:
    """Write the bench of a brains-py surrogate, and its network beside it."""
    _check_paths(out, model)
    network, rails = read_brains_py(InputFiles().load(model).data, str(model))
    terminals: dict[str, dict[str, Any]] = {name: {} for name in network.inputs}
    for name, rail in zip(network.outputs, rails, strict=True):
        terminals[name] = {"full_scale": float(rail)} if np.isfinite(rail) else {}
    about = f"The brains-py surrogate {model.name}. The file gives no noise or timing, so those are as on sim-dnpu"
    return _write_bench(out, network, about, {"noise": 0.01}, terminals, _TIMING)


def bench_from_run(
    run: Run,
    out: Path,
    *,
    seed: int = 0,
    epochs: int | None = None,
    on_progress: Callable[[float], None] = lambda _: None,
) -> Fitted:
    """Train a surrogate on the readings of a run, and write its bench and its network."""
    require_torch("Training a surrogate")
    _check_paths(out, run.path)
    points = _Points.of(run)
    trained = train_surrogate(
        points.volts, points.amperes, points.inputs, points.outputs, seed=seed, epochs=epochs, on_progress=on_progress
    )
    device = {"noise": 0.01}
    if trained.noise:
        share = max(np.median(trained.noise.share), 1e-4)  # never 0, so that a floor can give a constant noise
        device = {"noise": float(f"{share:.3g}"), "floor": float(f"{np.median(trained.noise.floor) / share:.3g}")}
    used = (*points.inputs, *points.outputs)
    terminals = {
        name: {key: value for key, value in points.terminals.get(name, {}).items() if value and key in _KEPT}
        for name in (*points.terminals, *used)  # the bench's order says which electrodes are neighbours
        if name in used
    }
    about = f"A surrogate trained on {run.path.name}" + "".join(f", {n} at {v:g} V" for n, v in points.held.items())
    network = replace(trained.network, held={n: v for n, v in points.held.items() if n in points.from_baseline})
    written = _write_bench(out, network, about, device, terminals, {"slew": _TIMING["slew"]})
    lines, summary = _judge(trained, points)
    worst_first = sorted(enumerate(points.outputs), key=lambda output: -summary["outputs"][output[1]]["share"])
    return Fitted(
        [*lines, *written.lines],
        written.summary | summary,
        {name: trained.measured[:, column] for column, name in worst_first},
        {name: trained.predicted[:, column] for column, name in worst_first},
    )


@dataclass(frozen=True)
class _Points:
    """The readings of a run in which nothing was clipped, with the voltages that varied."""

    volts: Array
    amperes: NDArray[np.float32]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    held: dict[str, float]  # terminals that stood still away from 0 V
    from_baseline: frozenset[str]  # terminals that were held between the shots too
    terminals: Mapping[str, Mapping[str, Any]]
    clipped: int
    late: int  # readings after the device was last known to be unchanged

    @classmethod
    def of(cls, run: Run) -> _Points:
        """Collect the training points from a run, and refuse a run that cannot train a surrogate."""
        remedy = "Take a run with dnpu-sample, or import one with --drive and --read."
        if not run.readings:
            raise Refused(f"{run.path} holds no readings to train on. {remedy}")
        if any(event.kind == "mount" for event in run.events):
            raise Refused(f"{run.path} measured several devices, and a surrogate is of one. {remedy}")
        first = run.shot(0)
        terminals = run.facts.get("wirings", {}).get(first.wiring, {})
        holds = [event.details["levels"] for event in run.iter_events() if event.kind == "hold"]
        ever_held = {name: None for levels in holds for name in levels if name in terminals}
        driven, read = tuple({**first.stimulus.levels, **ever_held}), tuple(first.response.raw)
        for name in [name for name in driven if terminals.get(name, {}).get("force") == "current"]:
            raise Refused(f"In {run.path} terminal {name!r} forced a current, and a surrogate takes voltages. {remedy}")
        volts, amperes = np.empty((run.readings, len(driven))), np.empty((run.readings, len(read)), np.float32)
        seen = kept = 0
        until = _last_unchanged(run)
        for shot in run.iter_shots():
            if not len(shot.response) or shot.end > until:
                continue
            if shot.stimulus.levels.keys() != first.stimulus.levels.keys() or (
                values := shot.response.matrix(read)
            ).shape[1] != len(read):
                raise Refused(f"The shots of {run.path} do not all use the same single terminals. {remedy}")
            clean = np.isfinite(values).all(axis=1)
            rows = slice(kept, kept + int(clean.sum()))
            for column, name in enumerate(driven):
                if name in shot.stimulus.levels:
                    volts[rows, column] = shot.stimulus.at_reads(name)[: len(values)][clean]
                else:
                    volts[rows, column] = shot.baseline.get(name, terminals[name]["rest"])
            amperes[rows] = values[clean]
            seen, kept = seen + len(values), rows.stop
        if not kept:
            raise Refused(
                f"Every point of {run.path} is clipped. Use a less sensitive IV converter, or lower voltages."
            )
        varied = np.ptp(volts[:kept], axis=0) > 0
        return cls(
            volts[:kept] if varied.all() else volts[:kept, varied],
            amperes[:kept],
            tuple(name for name, varies in zip(driven, varied, strict=True) if varies),
            read,
            {name: float(v) for name, v, varies in zip(driven, volts[0], varied, strict=True) if v and not varies},
            frozenset(ever_held),
            terminals,
            seen - kept,
            run.readings - seen,
        )


def _last_unchanged(run: Run) -> float:
    """The bench time up to which the device is known to be unchanged. It is infinite for most runs.

    If a reference shot ended the run, as when the nitrogen ran out, it is the time of the reference shot before that.
    """
    if run.status == "failed" and "drift" in run.tables:
        drift = run.table("drift")
        if drift.rows > 1 and {"change", "tolerance"} <= {*drift} and drift["change"][-1] > drift["tolerance"][-1]:
            return float(drift["time"][-2])
    return np.inf


def _judge(trained: TrainedSurrogate, points: _Points) -> tuple[list[str], dict[str, Any]]:
    """Report each output's error on the held-out points, as lines to print and as JSON values."""
    names, spans = trained.network.outputs, trained.spans
    errors = np.asarray(trained.network.errors)
    noise = np.sqrt(np.mean(trained.noise(trained.measured) ** 2, axis=0)) if trained.noise else np.zeros(len(names))
    shares = np.divide(errors, spans, out=np.zeros(len(names)), where=spans > 0)
    beyond = np.sqrt(np.maximum(errors**2 - noise**2, 0.0))
    deviations = trained.measured.std(axis=0)
    quiet = deviations < SILENT * noise
    missed = ~quiet & (beyond > np.minimum(POOR * spans, POOR_OF_DEVIATION * deviations))
    silent, poor = (np.array(names)[chosen].tolist() for chosen in (quiet, missed))
    lines = [
        f"Trained on {trained.points:,} points, leaving out {points.clipped:,} that were clipped. "
        f"On {len(trained.measured):,} points in held-out stretches:",
        f"{'output':<8}{'range':>12}{'RMS error':>12}{'of range':>10}{'noise':>12}",
    ]
    outputs = {}
    for name, span, error, share, rms in zip(names, spans, errors, shares, noise, strict=True):
        unit = "V" if points.terminals.get(name, {}).get("quantity") == "voltage" else "A"
        scatter = format_quantity(rms, unit) if trained.noise else "unknown"
        lines.append(
            f"{name:<8}{format_quantity(span, unit):>12}{format_quantity(error, unit):>12}"
            f"{100 * share:>8.2f} %{scatter:>12}"
        )
        figures = {"range": span, "error": error, "share": share, "noise": rms if trained.noise else None}
        outputs[name] = {key: None if value is None else float(value) for key, value in figures.items()}
    if trained.noise:
        lines.append("The error includes the noise, which is known from the points that the run repeated.")
    else:
        lines.append("The run repeats no points, so its noise is unknown. The bench has 1 %.")
    if points.late:
        lines.append(f"The device changed during the run, so its last {points.late:,} points were left out as well.")
    if silent:
        lines.append(f"There is little but noise on {', '.join(silent)}. Check the bond wires and the IV converters.")
    if poor:
        lines.append(
            f"This fit is poor for {', '.join(poor)}: the error beyond the noise is over {100 * POOR:g} % of the range "
            f"or {100 * POOR_OF_DEVIATION:g} % of the standard deviation. "
            "Sample more points or fewer electrodes, and check the run for drift."
        )
    counts = {"points": trained.points, "held_out": len(trained.measured), "clipped": points.clipped}
    return lines, counts | {"outputs": outputs, "poor": bool(poor or quiet.all()), "silent": silent}


def _check_paths(out: Path, source: Path) -> None:
    if out.suffix.casefold() != ".toml":
        raise Refused(f"The name of a bench file ends in .toml, and {out} does not. Choose another name.")
    for path in (out, out.with_suffix(".npz")):
        if check_export_path(path).exists() and path.samefile(source):
            raise Refused(f"{path} is the file to be fitted. Choose another name.")
    # The user did not name this file, so it is replaced only if it is the network of an earlier fit.
    if (weights := out.with_suffix(".npz")).exists():
        try:
            SurrogateNetwork.from_bytes(weights.read_bytes(), str(weights))
        except Refused:
            raise Refused(f"The network would replace {weights}, which is other data. Choose another name.") from None


def _write_bench(
    out: Path,
    network: SurrogateNetwork,
    about: str,
    device: Mapping[str, Any],
    terminals: Mapping[str, dict[str, Any]],
    defaults: Mapping[str, Any],
) -> Fitted:
    """Write the bench file of a surrogate, and its network in an .npz file beside it."""
    for name, span in zip(network.inputs, network.ranges.tolist(), strict=True):
        rest = float(np.clip(terminals[name].get("rest", 0.0), *span))
        terminals[name].update(drive=True, range=span, rest=rest)
    for name in network.outputs:
        terminals[name]["read"] = True
    weights, data = out.with_suffix(".npz"), network.to_bytes()
    text = tomli_w.dumps(
        {
            "about": about,
            "device": {
                "model": "surrogate",
                "file": weights.name,
                "sha256": hashlib.sha256(data).hexdigest(),
                **device,
            },
            "instruments": {"daq": {"driver": "simulated"}},
            "defaults": defaults,
            "terminals": terminals,
        }
    )
    BenchFile(text, str(out))  # refuses what no command could open
    weights.write_bytes(data)
    out.write_text(text, encoding="utf-8")
    ranges = dict(zip(network.inputs, network.ranges.tolist(), strict=True))
    lines = [
        f"Wrote the simulated bench {out}, and its network {weights}. Keep them together.",
        "It drives " + ", ".join(f"{name} ({low:.3g} to {high:.3g} V)" for name, (low, high) in ranges.items()) + ".",
        f"It reads {', '.join(network.outputs)}.",
    ]
    return Fitted(lines, {"model": "surrogate", "bench": str(out), "network": str(weights), "ranges": ranges})
