"""A surrogate: a fully connected network from a device's voltages to its currents, and the file that keeps it.

Running one takes NumPy alone. Training one, or training through one, takes PyTorch.
"""

from __future__ import annotations

import hashlib
import io
import tomllib
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from labrc.errors import Refused, unknown
from labrc.learning.perceptron import sigmoid

Array = NDArray[np.float64]
MAX_BYTES = 200_000_000  # unpacked; the paper's network takes 0.3 MB

# Each activation under its name in torch.nn.
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "ReLU": lambda x: np.maximum(x, 0.0),
    "ELU": lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0.0))),
    "Tanh": np.tanh,
    "Hardtanh": lambda x: np.clip(x, -1.0, 1.0),
    "Sigmoid": sigmoid,
}


def require_torch(job: str, parameter: str | None = None) -> None:
    """Refuse `job` if PyTorch is not installed. PyTorch is not imported for this, since that takes a second."""
    if find_spec("torch") is None:
        raise Refused(f'{job} needs PyTorch. Install it with: pip install "torch>=2.6"', parameter=parameter)


@dataclass(frozen=True, eq=False)
class SurrogateNetwork:
    """A neural network that imitates a device: it takes voltages in volts and gives currents in amperes.

    layers: (weight, bias) pairs, each applied as `x @ weight.T + bias`. The activation follows all but the last.
    ranges: the lowest and highest voltage at which each input was sampled. Beyond them the network only guesses.
    errors: how far each output was from held-out readings, as an RMS that includes their noise. None if unknown.
    held:   the levels of the terminals that were held while the device was sampled. It describes the device only so.
    """

    layers: tuple[tuple[Array, Array], ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    ranges: Array
    activation: str = "ReLU"
    errors: Array | None = None
    held: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.activation not in ACTIVATIONS:
            raise unknown("activation", self.activation, ACTIVATIONS)
        width = len(self.inputs)
        for number, (weight, bias) in enumerate(self.layers):
            if bias.ndim != 1 or weight.shape != (len(bias), width):
                raise Refused(f"Layer {number} has weights of shape {weight.shape}, which do not take {width} values.")
            if not (np.isfinite(weight).all() and np.isfinite(bias).all()):
                raise Refused(f"Layer {number} has weights that are not numbers, so its training had diverged.")
            width = len(bias)
        if not self.layers or width != len(self.outputs):
            raise Refused(f"The layers do not end in {len(self.outputs)} outputs.")
        shaped = self.ranges.shape == (len(self.inputs), 2)
        if not (shaped and np.isfinite(self.ranges).all() and (np.diff(self.ranges) > 0).all()):
            raise Refused(f"It does not give a rising range of voltages for each of its {len(self.inputs)} inputs.")

    def __call__(self, volts: ArrayLike) -> Array:
        """The currents, (..., outputs), at voltages of shape (..., inputs)."""
        values = np.asarray(volts, float)
        for weight, bias in self.layers[:-1]:
            values = ACTIVATIONS[self.activation](values @ weight.T + bias)
        weight, bias = self.layers[-1]
        return values @ weight.T + bias

    def module(self, dtype: Any = None) -> Any:
        """The same function as a `torch.nn.Module`. Its weights are frozen, so gradients reach only its inputs."""
        require_torch("A surrogate as a torch.nn.Module")
        import torch

        parts = []
        for weight, bias in self.layers:
            linear = torch.nn.utils.skip_init(torch.nn.Linear, *weight.T.shape, dtype=dtype)
            linear.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
            parts += [linear, getattr(torch.nn, self.activation)()]
        return torch.nn.Sequential(*parts[:-1]).requires_grad_(False)

    def to_bytes(self) -> bytes:
        """The network as the bytes of a NumPy .npz file of plain arrays."""
        arrays: dict[str, Any] = {name: getattr(self, name) for name in ("inputs", "outputs", "ranges", "activation")}
        if self.errors is not None:
            arrays["errors"] = self.errors
        if self.held:
            arrays |= {"held": list(self.held), "held_levels": list(self.held.values())}
        for number, (weight, bias) in enumerate(self.layers):
            arrays |= {f"weight{number}": weight, f"bias{number}": bias}
        np.savez(file := io.BytesIO(), **arrays)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes, source: str, sha256: str = "") -> SurrogateNetwork:
        """Read what `to_bytes` wrote. `sha256` is the checksum that the bench file expects, if any."""
        remedy = "Make the bench again with `labrc fit`."
        if sha256 and hashlib.sha256(data).hexdigest() != sha256:
            raise Refused(f"{source} is not the network that the bench file was written for. {remedy}")
        try:
            with open_archive(data), np.load(io.BytesIO(data), allow_pickle=False) as file:
                count = sum(name.startswith("weight") for name in file)
                return cls(
                    tuple((file[f"weight{n}"].astype(float), file[f"bias{n}"].astype(float)) for n in range(count)),
                    tuple(map(str, file["inputs"])),
                    tuple(map(str, file["outputs"])),
                    file["ranges"].astype(float),
                    str(file["activation"]),
                    file["errors"].astype(float).reshape(len(file["outputs"])) if "errors" in file else None,
                    dict(zip(map(str, file.get("held", ())), map(float, file.get("held_levels", ())), strict=True)),
                )
        except (ValueError, TypeError, KeyError, EOFError, MemoryError, zipfile.BadZipFile) as error:
            raise Refused(f"{source} is not a surrogate's network ({error}). {remedy}") from error


def open_archive(data: bytes) -> zipfile.ZipFile:
    """Open a zip file of weights, or raise `Refused` if it would unpack to more than any surrogate needs."""
    archive = zipfile.ZipFile(io.BytesIO(data))
    if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
        raise Refused(f"It unpacks to more than {MAX_BYTES / 1e6:g} MB.")
    return archive


def load_surrogate(bench: str | Path, read: Callable[[Path], bytes] = Path.read_bytes) -> SurrogateNetwork:
    """The network of a bench file that `labrc fit` wrote. A procedure passes its `load` as `read`."""
    remedy = "Give a bench file that `labrc fit` made from a dnpu-sample run or a brains-py model."
    try:
        device = tomllib.loads(read(Path(bench)).decode("utf-8-sig")).get("device")
    except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise Refused(f"{bench} is not a bench file. {remedy}") from error
    if not (isinstance(device, dict) and device.get("model") == "surrogate" and isinstance(device.get("file"), str)):
        raise Refused(f"The device of {bench} is not a surrogate. {remedy}")
    path = Path(bench).parent / device["file"]
    return SurrogateNetwork.from_bytes(read(path), str(path), device.get("sha256", ""))
