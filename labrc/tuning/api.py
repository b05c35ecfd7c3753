"""`labrc.tune`: find the control voltages at which a device classifies a table of examples."""

from __future__ import annotations

import json
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from labrc.bench.bench import Bench
from labrc.errors import Refused
from labrc.learning.examples import Examples
from labrc.runfile.values import to_json
from labrc.tuning.classifying import NOISE_REPEATS, Method, Tuned, Tuning, spans_of_volts, usual_input_count
from labrc.tuning.function import DeviceFunction, Names, as_names, in_order, other_sources, pandas_names


def tune(
    bench: Bench,
    x: ArrayLike,
    labels: ArrayLike,
    *,
    inputs: Names | None = None,
    output: Names | None = None,
    outputs: Names | None = None,
    controls: Names | None = None,
    volts: bool = False,
    method: Method = "shape",
    goal: float = 0.95,
    max_readings: int = 12_000,
    test_share: float = 0.2,
    reference_interval: float = 10.0,
    tolerance: float = 0.2,
    seed: int | np.random.Generator = 0,
) -> Tuned:
    """Find control voltages at which a device classifies the examples, and check them afresh on held-out ones.

    x, labels:    a row of features and a class for each example. Each feature is scaled onto its input's range.
    inputs:       an electrode for each feature. With fewer, they get the linear combinations that part the classes
                  best. With none, or "auto", the search chooses them; if `controls` are named, they are the first of
                  the other sources. Columns of a DataFrame that are named after the inputs go to those.
    output:       the electrode whose reading is compared with thresholds. Several, also as `outputs`, get a linear
                  readout. By default they are all that the wiring reads and does not drive.
    controls:     by default all the other voltage sources that are not held.
    volts:        apply `x` as it is, in volts.
    method:       "shape", or "ga" for the genetic algorithm of van de Ven et al. (2023).
    goal:         the accuracy at which the search may stop. With 1 it uses all of `max_readings`.
    test_share:   of the examples, held out for the check. A table of fewer than 20 rows is checked on itself.
    The others are as for `DeviceFunction`.
    """
    if not isinstance(bench, Bench):
        raise Refused(f"tune needs an open bench, such as labrc.connect('sim-dnpu'), and not {bench!r}.")
    if output is not None and outputs is not None:
        raise Refused("Give `output` or `outputs`, and not both.")
    examples, named = Examples.checked(x, labels), output if outputs is None else outputs
    read = as_names([name for name in bench.readable if name not in bench.driven] if named is None else named)
    if not read:
        raise Refused(
            f"Name the output, as in output='e3'. This wiring reads {', '.join(bench.readable) or 'nothing'}."
        )
    features = pandas_names(x) if hasattr(x, "columns") else ()
    chooses = inputs is None or as_names(inputs) in (("auto",), ())
    if inputs is None or chooses:
        if volts:
            raise Refused("Voltages belong to certain electrodes, so name the inputs.", parameter="inputs")
        chooses, kept = controls is None, as_names(() if controls is None else controls)
        free = tuple(name for name in other_sources(bench, (), read) if name not in kept)
        if kept and not free:
            raise Refused("The controls leave no source to be an input. Name fewer.", parameter="controls")
        count = usual_input_count(examples, len(free) + len(kept))
        inputs, controls = free[:count], free[count:] if chooses else kept
    elif set(features) & set(inputs := as_names(inputs)):
        in_order(x, inputs, "x")  # it refuses columns that are not just the inputs
        inputs = features
    device = DeviceFunction(
        bench,
        inputs,
        read,
        controls,
        ranges=spans_of_volts(as_names(inputs), examples.x) if volts else None,
        clipped="rail",
        reference_interval=reference_interval,
        tolerance=tolerance,
        seed=seed,
    )
    if device.reference:
        device.reference.first_repeats = NOISE_REPEATS
        device.reference.within_spans = False  # the ranges of `volts` only scale the examples
    tuned = Tuning(
        device,
        examples,
        method=method,
        goal=goal,
        max_readings=max_readings,
        test_share=test_share,
        choose_inputs=chooses,
    ).run()
    if bench.session.planned is None:  # a procedure reports its own results
        bench.session.recorder.update(results=json.loads(to_json(tuned.results())))
    return replace(tuned, features=features)
