"""The surrogates that brains-py saves, in the three layouts that it and its forerunner SkyNEt have used."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from labrc.errors import Refused, unknown
from labrc.learning.checkpoint import read_checkpoint
from labrc.learning.surrogate import ACTIVATIONS, Array, SurrogateNetwork

NANO = 1e-9


def read_brains_py(data: bytes, source: str) -> tuple[SurrogateNetwork, Array]:
    """Read a brains-py file: its network, and the current at which each output clips (infinite if it does not)."""
    try:
        return _convert(read_checkpoint(data))
    except Refused as refusal:
        reason = str(refusal)
    except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
        reason = f"Its `info` does not give the voltage ranges and the amplification ({type(error).__name__}: {error})."
    raise Refused(
        f"Cannot read {source} as a brains-py surrogate. {reason} "
        "Give the file that the surrogate's training saved, such as training_data.pt."
    )


def _convert(saved: Any) -> tuple[SurrogateNetwork, Array]:
    """Turn the content of a brains-py file into a network that gives amperes, and each output's clipping current."""
    if not (isinstance(saved, dict) and "info" in saved):
        raise Refused("It has no `info` entry, so its voltage ranges and its amplification are unknown.")
    layers = _layers(saved.get("model_state_dict", saved))
    ranges, amplification, clipping, activation = _describe(saved["info"])
    weight, bias = layers.pop()
    # The network's output times the amplification is the current in nA.
    scale = NANO * np.broadcast_to(np.asarray(amplification, float).ravel(), bias.shape)
    if not (np.isfinite(scale).all() and scale.all()):
        raise ValueError("the amplification is not a number other than 0")
    layers.append((weight * scale[:, None], bias * scale))
    network = SurrogateNetwork(
        tuple(layers),
        tuple(f"in{number}" for number in range(layers[0][0].shape[1])),
        tuple(f"out{number}" for number in range(len(bias))),
        np.round(np.asarray(ranges, float), 6),  # -0.3 + 0.9 is not quite 0.6
        _activation(activation),
    )
    rails = np.abs(np.asarray([np.inf] * 2 if clipping is None else clipping, float)).reshape(-1, 2)
    rails = np.where(rails > 0, rails, np.inf).min(axis=1)
    return network, NANO * np.broadcast_to(rails, bias.shape)


def _layers(state: Mapping[Any, Any]) -> list[tuple[Array, Array]]:
    """The weights and the bias of each layer in a PyTorch state dict, in order.

    The tensors are named `0.weight`, `2.weight` and so on, after a prefix that depends on the version.
    """
    found = [match for key in state if (match := re.fullmatch(r"(.*?)(\d+)\.weight", str(key)))]
    found.sort(key=lambda match: int(match[2]))
    weights = [np.asarray(state[match[0]], float) for match in found]
    if len({match[1] for match in found}) != 1 or any(weight.ndim != 2 for weight in weights):
        raise Refused("It does not hold one plain stack of fully connected layers.")
    biases = [np.asarray(state[f"{match[1]}{match[2]}.bias"], float) for match in found]
    return list(zip(weights, biases, strict=True))


def _describe(info: Mapping[str, Any]) -> tuple[Any, Any, Any, str]:
    """The voltage ranges, the amplification, the clipping values and the activation."""
    if "electrode_info" in info:  # since 2021
        ranges = info["electrode_info"]["activation_electrodes"]["voltage_ranges"]
        outputs, structure = info["electrode_info"]["output_electrodes"], info["model_structure"]
        return ranges, outputs["amplification"], outputs.get("clipping_value"), structure.get("activation", "relu")
    if "data_info" in info:  # 2020
        data, structure = info["data_info"], info["smg_configs"]["processor"]["torch_model_dict"]
        amplification, activation = data["processor"]["amplification"], structure.get("activation", "relu")
        return _swing(data["input_data"]), amplification, data.get("clipping_value"), activation
    return _swing(info), info["amplification"], None, info["activation"]


def _swing(waves: Mapping[str, Any]) -> Array:
    """The lowest and highest voltage of each input, from the offset and amplitude of the wave that sampled it."""
    offset, amplitude = (np.asarray(waves[key], float) for key in ("offset", "amplitude"))
    return np.column_stack([offset - amplitude, offset + amplitude])


def _activation(name: str) -> str:
    for known in ACTIVATIONS:
        if known.casefold() == name.replace("-", "").casefold():
            return known
    raise unknown("activation", name, ACTIVATIONS)
