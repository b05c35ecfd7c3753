"""How a surrogate matches the bench that it stands for."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from labrc import Bench, Refused, WrongWiring
from labrc.learning import SurrogateNetwork
from labrc_procedures.dnpu.electrodes import Array, Electrodes, choose_electrodes


def electrodes_of(network: SurrogateNetwork, bench: Bench, inputs: list[str], controls: int | None) -> Electrodes:
    """The electrodes that a surrogate was sampled on, with the ranges that both it and the bench allow."""
    count, sampled = len(network.inputs) - 2, f"{', '.join(network.inputs)} to {', '.join(network.outputs)}"
    if controls not in (None, count):
        raise Refused(f"The surrogate has {count} controls. Leave controls out.", parameter="controls")
    if not set(inputs) <= set(network.inputs):
        raise Refused(f"The surrogate goes from {sampled}. Choose the inputs among the first.", parameter="inputs")
    suits = (
        f"The surrogate goes from {sampled}, and {bench.name} is not wired so. Name its device's bench with --bench."
    )
    bench.refuse_held_for_the_run(dict.fromkeys(network.inputs))
    if count < 0 or not {*network.inputs} <= {*bench.driven} or not {*network.outputs} <= {*bench.readable}:
        raise WrongWiring(suits, parameter="surrogate")
    electrodes = choose_electrodes(bench, inputs, count, network.outputs)
    if not set(electrodes.inputs) <= set(network.inputs):
        raise Refused(f"The surrogate goes from {sampled}. Name two of the first as inputs.", parameter="inputs")
    terminals = dict(electrodes.terminals)
    for name, (low, high) in zip(network.inputs, network.ranges.tolist(), strict=True):
        low, high = max(low, terminals[name].span[0]), min(high, terminals[name].span[1])
        if low >= high:
            raise Refused(f"The surrogate was sampled outside the bench's range of {name}.", parameter="surrogate")
        terminals[name] = terminals[name].model_copy(update={"range": (low, high)})
    others = tuple(name for name in network.inputs if name not in electrodes.inputs)
    return replace(electrodes, controls=others, terminals=terminals)


def worst_error(predicted: Array, measured: Array) -> float:
    """The RMS error of the worst output, as a share of its range. Currents are (clones, recordings, outputs)."""
    errors = np.sqrt(np.ma.masked_invalid((predicted - measured) ** 2).mean(axis=(0, 1)))
    return float(np.ma.filled((errors / np.ptp(predicted, axis=(0, 1))).max(), np.nan))
