"""Which electrodes of a wiring are the inputs, the controls and the outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike, NDArray

from labrc import Bench, Refused, Response, Stimulus, Terminal, WrongWiring, plateaus
from labrc.bench import BenchFile
from labrc.errors import unknown
from labrc_procedures.terminals import in_any_wiring

Array = NDArray[np.float64]
Names = Sequence[str]


@dataclass(frozen=True)
class Electrodes:
    """Which electrodes of one wiring are the inputs, the controls and the outputs.

    An electrode with no role stays at rest. `terminals` leaves out those that are held or excluded.
    """

    inputs: tuple[str, ...]
    controls: tuple[str, ...]
    outputs: tuple[str, ...]
    wiring: str
    terminals: Mapping[str, Terminal]
    narrowed: Mapping[str, tuple[float, float]] = field(default_factory=dict)

    def within(self, volts: Array) -> Electrodes:
        """A copy whose inputs keep to the span of these points, so that they go no further than the user asked."""
        columns = zip(self.inputs, np.transpose(volts).tolist(), strict=True)
        return replace(self, narrowed={name: (min(levels), max(levels)) for name, levels in columns})

    @property
    def spans(self) -> dict[str, tuple[float, float]]:
        """The range of each input and control, for a `Plan`."""
        return {name: self.narrowed.get(name, self.terminals[name].span) for name in self.inputs + self.controls}

    @property
    def bounds(self) -> tuple[Array, Array]:
        """The lowest and the highest control voltages."""
        low, high = np.reshape([self.terminals[name].span for name in self.controls], (-1, 2)).T
        return low, high

    @property
    def rest(self) -> Array:
        """The control voltages of a device that is not tuned."""
        return np.array([self.terminals[name].rest for name in self.controls])

    @property
    def rails(self) -> Array:
        """The size at which each output clips, infinite if it does not."""
        return np.array([self.terminals[name].full_scale or np.inf for name in self.outputs])

    @property
    def unit(self) -> str:
        """The unit in which the outputs are read."""
        return self.terminals[self.outputs[0]].unit

    @property
    def roles(self) -> dict[str, list[str]]:
        """The names of the inputs, the controls and the outputs, as a run reports them."""
        return {"inputs": list(self.inputs), "controls": list(self.controls), "outputs": list(self.outputs)}

    def input_volts(self, points: ArrayLike) -> Array:
        """The input voltages for points that are given as in the paper, in volts on a range of +-1.1 V.

        That range is mapped onto each input's own.
        """
        low, high = np.transpose([self.spans[name] for name in self.inputs])
        return np.clip(np.round((high + low) / 2 + (high - low) / 2.2 * np.asarray(points), 9), low, high)

    def stimulus(self, inputs: ArrayLike, controls: ArrayLike, split: ArrayLike = True) -> Stimulus:
        """A plateau for each row of input voltages, with one row of control voltages for all or one for each."""
        columns = [*np.transpose(inputs), *np.transpose(controls)]
        return plateaus(dict(zip(self.inputs + self.controls, columns, strict=True)), read=self.outputs, split=split)

    def raw_outputs(self, response: Response) -> Array:
        """The outputs as a readout takes them: at the rail where they clip, and 0 where the meter gave no number."""
        return np.nan_to_num(np.column_stack([response.raw[name] for name in self.outputs]), posinf=0.0, neginf=0.0)


def choose_electrodes(
    bench: Bench,
    inputs: Names = (),
    controls: int | None = None,
    outputs: Names = (),
    *,
    exclude: Names = (),
    input_count: int = 2,
) -> Electrodes:
    """The roles in the bench's present wiring, or `WrongWiring` if another wiring leaves fewer electrodes idle.

    inputs:   `input_count` names. If empty, two are those that every wiring drives, else the first source and the one
              opposite. Any further ones lie as far round the ring from the others as they can.
    controls: how many. None is the direct-output mode: one output, and every other source a control.
    outputs:  names. If empty, every electrode that can be read and is not an input or a control.
    exclude:  electrodes that get no role, and stay at rest.
    """
    best = best_electrodes(bench, inputs, controls, outputs, exclude=exclude, input_count=input_count)
    if best.wiring != bench.wiring:
        raise WrongWiring(
            f"The wiring {bench.wiring!r} does not suit {len(best.controls)} controls and {len(best.outputs)} "
            f"output(s) with inputs {', '.join(best.inputs)}. Use the wiring {best.wiring!r}, or leave --wiring out."
        )
    return best


def best_electrodes(
    bench: Bench,
    inputs: Names = (),
    controls: int | None = None,
    outputs: Names = (),
    *,
    exclude: Names = (),
    input_count: int = 2,
) -> Electrodes:
    """The roles that `choose_electrodes` would give, in whichever wiring leaves the fewest electrodes idle.

    The present wiring wins a tie, so that no cables need to be moved.
    """
    known = in_any_wiring(bench)
    for parameter, names in (("inputs", inputs), ("outputs", outputs), ("exclude", exclude)):
        bench.choice.refuse_others(names)
        for name in names:
            if name not in known:
                raise unknown("electrode", name, known, parameter=parameter)
    for parameter, names in (("inputs", inputs), ("outputs", outputs)):
        refuse_excluded(names, exclude, f"one of the {parameter}")
        for name in names:
            if name in bench.held_for_the_run:
                raise Refused(
                    f"Electrode {name!r} is held for the whole run, and is one of the {parameter}. Hold another.",
                    parameter="hold",
                )
    if inputs and len(inputs) != input_count:
        wanted = "two, as in e0,e6" if input_count == 2 else input_count
        raise Refused(f"inputs names {len(inputs)} electrode(s). Give {wanted}.", parameter="inputs")
    if len({*inputs, *outputs}) < len(inputs) + len(outputs):
        raise Refused("An electrode is named twice. Give each one role.", parameter="outputs" if outputs else "inputs")
    options = []
    for wiring in dict.fromkeys([bench.wiring, *bench.wirings]):
        with suppress(WrongWiring):
            options.append(_assign(bench, wiring, inputs, controls, outputs, exclude, input_count))
    if not options:
        return _assign(bench, bench.wiring, inputs, controls, outputs, exclude, input_count)  # raises, with the reason
    return max(options, key=lambda option: len(option.controls) + len(option.outputs))


def refuse_excluded(names: Names, exclude: Names, role: str) -> None:
    """Refuse an excluded electrode among those that the run cannot do without. `role` says what they are."""
    for name in names:
        if name in exclude:
            raise Refused(f"Electrode {name!r} is excluded, and is {role}. Change one of the two.", parameter="exclude")


def _assign(
    bench: Bench, wiring: str, inputs: Names, count: int | None, outputs: Names, exclude: Names, input_count: int
) -> Electrodes:
    """Give the electrodes of one wiring their roles, with `count` controls, or raise `WrongWiring`."""
    held, named = bench.held_for_the_run, {*inputs, *outputs}
    ring = [name for name, terminal in bench.wirings[wiring].items() if bench.choice.owns(terminal) or name in named]
    for name in held.keys() - bench.limits(wiring).terminals.keys():
        raise WrongWiring(f"The wiring {wiring!r} has no electrode {name!r} to hold.", parameter="hold")
    terminals = {name: bench.wirings[wiring][name] for name in ring if name not in held and name not in exclude}
    bench.driven_in(wiring)  # refuses a wiring that cannot hold what is held
    sources = [name for name, terminal in terminals.items() if terminal.is_driven and name not in outputs]
    if not inputs:
        inputs = _default_inputs(bench, wiring, outputs, [*held, *exclude])[:input_count]
        while len(inputs) < min(input_count, len(sources)):
            inputs = (*inputs, max(sources, key=partial(_ring_distance, ring, inputs)))
    inputs = tuple(inputs)
    meters = [name for name, each in terminals.items() if each.is_read and each.width == 1 and name not in inputs]
    if len(inputs) < input_count or not set(inputs) <= set(sources):
        drives = ", ".join(sources) or "nothing"
        raise WrongWiring(
            f"{'Two' if input_count == 2 else input_count} inputs need a source each, and the wiring {wiring!r} drives "
            f"{drives}.",
            parameter="inputs",
        )
    if not meters and (lost := [name for name in ring if name in exclude and bench.wirings[wiring][name].is_read]):
        raise WrongWiring(
            f"--exclude removes {', '.join(lost)}, and the wiring {wiring!r} reads no other electrode that could be "
            "the output. Keep one that is read, or cable another to a meter.",
            parameter="exclude",
        )
    if not meters or not set(outputs) <= set(meters):
        reads = ", ".join(meters) or "nothing else"
        raise WrongWiring(f"Each output needs a meter, and the wiring {wiring!r} reads {reads}.", parameter="outputs")
    places = [ring.index(name) for name in inputs]

    def turn(name: str) -> tuple[bool, bool, int]:
        """The sort key that decides which sources become controls first.

        Those that cannot be read come first. Then it is as in the paper: the inputs' neighbours first, then every other
        electrode round the ring.
        """
        steps = min((ring.index(name) - place) % len(ring) for place in places)
        return name in meters, steps % 2 == 0, steps

    spare = sorted((name for name in sources if name not in inputs), key=turn)
    # A lone output is best far from the inputs, whose own currents would swamp it.
    lone = max(meters, key=lambda name: (name not in sources, _ring_distance(ring, inputs, name)))
    if not outputs and (count is None or set(meters) <= set(spare[: count + 1])):
        outputs, spare = [lone], [name for name in spare if name != lone]
    if count is not None and count > len(spare):
        raise WrongWiring(
            f"No wiring of {bench.name} has {count} controls beside the inputs and an output; {wiring!r} has "
            f"{len(spare)}. Ask for fewer, or add a wiring to the bench file.",
            parameter="controls",
        )
    controls = tuple(name for name in ring if name in spare[:count])
    outputs = outputs or [name for name in meters if name not in controls]
    return Electrodes(inputs, controls, tuple(outputs), wiring, terminals)


def _ring_distance(ring: Names, others: Names, name: str) -> int:
    """The steps round the ring from this electrode to the nearest of the others."""
    steps = [ring.index(name) - ring.index(other) for other in others]
    return min((sign * step % len(ring) for step in steps for sign in (1, -1)), default=0)


def levels_to_restore(held: Mapping[str, float], bench_file: BenchFile) -> dict[str, float]:
    """Of the levels that an earlier run held, those to hold again on this bench.

    That is all of them, except that a surrogate has no electrode for what was held while its device was sampled.
    """
    if bench_file.device.get("model") != "surrogate" or not bench_file.simulated:
        return dict(held)
    return {name: level for name, level in held.items() if any(name in each for each in bench_file.wirings.values())}


def _default_inputs(bench: Bench, wiring: str, outputs: Names, taken: Names) -> tuple[str, ...]:
    """The inputs to use if the user names none: the two sources that every wiring drives, or else two opposite ones.

    `taken` names the electrodes that are held or excluded. An input among them is replaced by the next free source
    round the ring. Holding or excluding any other electrode does not move the inputs.
    """
    own = [name for name, terminal in bench.wirings[wiring].items() if bench.choice.owns(terminal)]
    sources = [name for name in own if bench.wirings[wiring][name].is_driven and name not in outputs]
    always = [name for name in sources if all(name in t and t[name].is_driven for t in bench.wirings.values())]
    inputs = always if len(always) == 2 else sources[:: (len(sources) + 1) // 2 or 1]
    for place, name in enumerate(inputs):
        if name in taken:
            round_the_ring = sources[sources.index(name) :] + sources[: sources.index(name)]
            free = [other for other in round_the_ring if other not in (*inputs, *taken)]
            inputs[place] = free[0] if free else name
    return tuple(inputs)
