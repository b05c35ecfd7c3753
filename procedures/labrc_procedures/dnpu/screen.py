"""The procedure `dnpu-screen`: the first look at a fresh chip."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from pymeasure.experiment import IntegerParameter

from labrc import HeatMap, Line, NamesParameter, Plan, Procedure, Result, Stimulus, Table, WrongWiring, plateaus
from labrc.analysis import Curve, electrodes_to_blame, screen_electrodes
from labrc.errors import unknown
from labrc_procedures.dnpu.electrodes import Array
from labrc_procedures.terminals import in_any_wiring

_PROBE = 0.05  # of each range. What saturates an output already there is a short, and is swept no further
_AT_REST = 48  # readings, for the noise
_HEADROOM = 0.9  # of an output's full scale
_JOINT_POINTS, _ROUNDS, _SHRINK = 200, 16, 0.85  # of the search for ranges that all electrodes can use at once
Pair = tuple[str, str]


@dataclass(frozen=True)
class _Part:
    """One wiring, with the pairs of a source and an output that no wiring before it has measured."""

    wiring: str
    sources: tuple[str, ...]
    outputs: tuple[str, ...]
    pairs: frozenset[Pair]


class Screen(Procedure):
    """Screen a fresh DNPU: the I-V curves between its electrodes, the faulty ones, and ranges that do not saturate.

    It goes through the wirings until every pair that they allow is measured. On hardware it says which cables to move
    for each, so name only those that are worth the trouble.
    """

    wirings = NamesParameter("Wirings", default="", description="If empty, as few as give every pair")
    points = IntegerParameter("Points of each curve", minimum=9, maximum=1001, default=31)
    exclude = NamesParameter("Electrodes to leave out", default="", description="They stay at rest, and are not read")

    default_bench, made_for = "sim-dnpu", "dnpu"
    quick = {"wirings": "direct,tuneable", "points": 9}
    pairs = Table(swept="", read="", conductance="S", span="A", clipped="")
    electrodes = Table(electrode="", verdict="")
    ranges = Table(wiring="", electrode="", low="V", high="V")
    results = (
        Result("dead", about="No curve from or to them shows anything"),
        Result("leaky", about="Joined to most others as by a resistor. If all are, the chip may still be warm"),
        Result("shorted", about="A twentieth of a range saturates an output"),
        Result("untested", about="All the electrodes that they could be measured against are faulty"),
        Result("exclude", about="For the --exclude of the other DNPU procedures"),
        Result("range_lines", about="For the bench file: the ranges that have to be narrower, in each wiring"),
        Result("saturated_share", about="Of the last random points within those ranges, with all electrodes moving"),
    )

    def plan(self) -> Plan:
        """Choose the wirings, declare each output's table and plot, and plan the curves and the search for ranges."""
        self.parts = self.choose_parts()
        self.order = in_any_wiring(self.bench).index
        self.curve_tables = {
            name: Table(swept="", voltage="V", current="A")
            for name in sorted({output for part in self.parts for _, output in part.pairs}, key=self.order)
        }
        for name, table in self.curve_tables.items():
            setattr(self, f"curves_{name}", table)
        names: dict[str, Any] = {"x_name": "Swept electrode", "y_name": "Electrode read"}
        self.plots = (
            HeatMap(
                self.pairs, "swept", "read", "conductance", "Conductance between the electrodes", y_down=True, **names
            ),
            *(
                Line(
                    table,
                    "voltage",
                    "current",
                    "swept",
                    f"Read at {name}",
                    x_name="Swept electrode's voltage",
                    y_name=f"{name} current",
                )
                for name, table in self.curve_tables.items()
            ),
        )
        plans, searches = [], []
        for part in self.parts:
            spans = {name: self.bench.wirings[part.wiring][name].span for name in part.sources}
            joint = self.joint(part, part.sources, spans, np.random.default_rng(0))
            plans += [Plan(self.sweeps(part, part.sources, probe), wiring=part.wiring) for probe in (True, False)]
            searches.append(Plan(joint, _ROUNDS, wiring=part.wiring, search=True))
            plans.append(searches[-1])
        return reduce(add, plans + searches[:-1])  # a later wiring can change a verdict, and so an earlier search

    def choose_parts(self) -> list[_Part]:
        """Choose the wirings to measure in, and the pairs of electrodes to measure in each.

        The wiring that is cabled now comes first. Each further one adds as many pairs as it can.
        """
        bench, options = self.bench, {}
        for name in [*self.wirings, *self.exclude]:
            known = bench.wirings if name in self.wirings else [n for own in bench.wirings.values() for n in own]
            if name not in known:
                raise unknown("wiring" if name in self.wirings else "terminal", name, known)
        for wiring in self.wirings or sorted(bench.wirings, key=lambda name: name != bench.wiring):
            terminals = {name: t for name, t in bench.wirings[wiring].items() if name not in self.exclude}
            sources = [n for n in bench.driven_in(wiring) if n in terminals and terminals[n].force == "voltage"]
            outputs = [n for n, t in terminals.items() if t.is_read and t.quantity == "current" and t.width == 1]
            pairs = frozenset((source, output) for source in sources for output in outputs if source != output)
            options[wiring] = _Part(wiring, tuple(sources), tuple(outputs), pairs)
        parts, measured = list[_Part](), frozenset[Pair]()
        while useful := [part for part in options.values() if part.pairs - measured]:
            best = max(useful, key=lambda part: (part.wiring == bench.wiring, len(part.pairs - measured)))
            parts.append(replace(best, pairs=best.pairs - measured))
            measured |= best.pairs
        if not parts:
            raise WrongWiring("Screening needs a terminal that is driven and another whose current is read. Wire them.")
        return parts

    def sweeps(self, part: _Part, sources: tuple[str, ...], probe: bool) -> Stimulus:
        """A stimulus that reads at rest, and then sweeps each source by itself over its range.

        With `probe` it covers only a little of each range.
        """
        count, terminals = 2 if probe else self.points, self.bench.wirings[part.wiring]
        levels = {name: np.full(_AT_REST + count * len(sources), terminals[name].rest) for name in sources}
        for number, name in enumerate(sources):
            volts, rest = np.linspace(*terminals[name].span, count), terminals[name].rest
            volts = rest + _PROBE * (volts - rest) if probe else volts
            levels[name][_AT_REST + number * count :][:count] = volts
        return plateaus(levels, read=part.outputs, split=True)

    def joint(
        self, part: _Part, sources: tuple[str, ...], spans: dict[str, tuple[float, float]], rng: np.random.Generator
    ) -> Stimulus:
        """A stimulus that moves all these sources at once, to random points within `spans`.

        Half of the points are corners, where the currents add up most.
        """
        shares = rng.random((len(sources), _JOINT_POINTS))
        shares[:, ::2] = np.round(shares[:, ::2])
        levels = {name: np.interp(own, [0, 1], spans[name]) for name, own in zip(sources, shares, strict=True)}
        return plateaus(levels, read=part.outputs, split=True)

    def execute(self) -> None:
        """Measure the curves and the safe ranges in each wiring, and report a verdict on each electrode."""
        self.curves: dict[Pair, Curve] = {}
        lines, saturated, searches = [], 0.0, []
        for part in self.parts:
            self.bench.rewire(part.wiring)
            self.measure_curves(part)
            searches.append((part, self.sound(part), *self.narrowed_ranges(part)))
        for part, trusted, ranges, share in searches:
            sound, terminals = self.sound(part), self.bench.wirings[part.wiring]
            was_cut = any(span != terminals[name].span for name, span in ranges.items())
            if sound - trusted or (was_cut and sound != trusted):
                self.bench.rewire(part.wiring)
                ranges, share = self.narrowed_ranges(part)
            ranges = {name: span for name, span in ranges.items() if name in sound}
            narrower = {name: span for name, span in ranges.items() if span != terminals[name].span}
            lines.append(f"[wirings.{part.wiring}]" + "  # every range can stay" * (not narrower))
            lines += [f"{name} = {{ range = [{low}, {high}] }}" for name, (low, high) in narrower.items()]
            for name, (low, high) in ranges.items():
                self.record(self.ranges, wiring=part.wiring, electrode=name, low=low, high=high)
            saturated = max(saturated, share)
        verdicts = dict(sorted(screen_electrodes(self.curves).items(), key=lambda each: self.order(each[0])))
        self.record(self.electrodes, electrode=list(verdicts), verdict=list(verdicts.values()))
        kinds = ("dead", "leaky", "shorted", "untested")
        self.report(
            **{kind: [name for name, own in verdicts.items() if own == kind] for kind in kinds},
            exclude=",".join([*self.exclude, *(name for name, own in verdicts.items() if own in kinds[:3])]),
            range_lines="\n".join(lines),
            saturated_share=saturated,
        )

    def measure_curves(self, part: _Part) -> None:
        """Probe for shorts with small voltages, and then record the curves. A shorted source is not swept further."""
        probed = self.bench.play(self.sweeps(part, part.sources, True))
        noise = {name: float(np.std(probed.raw[name][:_AT_REST], ddof=1)) for name in part.outputs}
        clipped = {name: probed.flags[name][_AT_REST:].reshape(-1, 2) for name in part.outputs}
        shorts = {(s, o): bool(clipped[o][part.sources.index(s)].any()) for s, o in part.pairs}
        known = {pair: curve.shorted for pair, curve in self.curves.items()}
        spared = electrodes_to_blame(known | shorts)
        swept = tuple(name for name in part.sources if name not in spared and any(name == s for s, _ in part.pairs))
        response = self.bench.play(stimulus := self.sweeps(part, swept, False)) if swept else None
        for source, output in sorted(part.pairs, key=lambda pair: tuple(map(self.order, pair))):
            volts = amperes = np.empty(0)
            if response is not None and source in swept:
                rows = slice(first := _AT_REST + swept.index(source) * self.points, first + self.points)
                volts, amperes = stimulus[source][rows], response[output][rows]
            curve = self.curves[source, output] = Curve(volts, amperes, noise[output], shorts[source, output])
            self.record(self.curve_tables[output], swept=source, voltage=volts, current=amperes)
            figures = {"conductance": curve.conductance, "span": curve.span, "clipped": int(np.isnan(amperes).sum())}
            self.record(self.pairs, swept=source, read=output, **figures)

    def sound(self, part: _Part) -> set[str]:
        """The electrodes of this wiring that have no fault, judged by the curves so far."""
        verdicts = screen_electrodes(self.curves)
        return {name for name in (*part.sources, *part.outputs) if verdicts.get(name) == "ok"}

    def narrowed_ranges(self, part: _Part) -> tuple[dict[str, tuple[float, float]], float]:
        """Narrow the sources' ranges until no working output comes near its full scale.

        Returns the ranges, and the share of the last random points at which an output still did.
        """
        sound, terminals = self.sound(part), self.bench.terminals
        ranges = {name: terminals[name].span for name in part.sources if name in sound}
        outputs = [name for name in part.outputs if name in sound]
        rails = np.array([terminals[name].full_scale or terminals[name].compliance or math.inf for name in outputs])
        share = 0.0
        for turn in range(_ROUNDS if ranges and outputs else 0):
            stimulus = self.joint(part, tuple(ranges), ranges, self.rng)
            response = self.bench.play(stimulus)
            over: Array = ~(np.abs(response.matrix(outputs)) < _HEADROOM * rails)
            if not (share := float(over.any(axis=1).mean())) or turn == _ROUNDS - 1:
                break
            # A straight-line fit to these very points says how much each source moves the outputs that went too far.
            levels = np.column_stack([stimulus[name] - stimulus[name].mean() for name in ranges])
            readings = np.nan_to_num([response.raw[name] for name in outputs]).T[:, over.any(axis=0)]
            effects = np.abs(np.linalg.lstsq(levels, readings)[0]) * levels.std(axis=0)[:, None]
            strongest = np.array(list(ranges))[(effects >= effects.max(axis=0) / 2).any(axis=1)].tolist()
            factor = _SHRINK**2 if share > 0.1 else _SHRINK
            for name in strongest:
                rest = terminals[name].rest
                low, high = (rest + factor * (end - rest) for end in ranges[name])
                ranges[name] = math.ceil(low * 1000) / 1000, math.floor(high * 1000) / 1000
        return ranges, share
