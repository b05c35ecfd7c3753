"""A device on the bench as a layer of a PyTorch network."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from labrc.bench.bench import Bench
from labrc.common.quantities import to_number
from labrc.errors import Refused, unknown
from labrc.learning.surrogate import require_torch
from labrc.tuning.derivatives import Derivatives, Homodyne, Perturbation, Twins, read_twins, sampled_ranges
from labrc.tuning.function import DeviceFunction, Names, as_names, other_sources

require_torch("labrc.DeviceLayer")
import torch  # noqa: E402

log = logging.getLogger(__name__)


class DeviceLayer(torch.nn.Module):
    """A `torch.nn.Module` whose forward pass is measured: volts on `inputs` in, readings of `outputs` out.

    Its one parameter, `levels`, holds the volts of the `controls`. It is brought back within their ranges before each
    batch, whatever the optimiser has done. Each batch is one shot, which the bench checks and records as any other.
    The terminals may belong to several devices, which then work side by side.

    controls:   by default, all other voltage sources of the inputs' devices that are not held.
    backward:   where the gradients come from. "perturb" measures each point again with each level moved a little.
                "homodyne" puts a small tone on each level, and needs a bench that can sample. The bench file of a twin
                from `labrc fit`, or a list with one for each device, costs no further reading.
    unit:       of what it gives, such as "nA". By default amperes, which are too small for most other layers.
    initial:    the controls' first volts, by name. Any other starts at random, in the middle half of its range.
    ranges:     for some terminals, a narrower range than the bench file's. With a twin, also where that was fitted.
    step:       how far "perturb" and "homodyne" move a level, as a share of its range.
    twin_names: the terminal that each of a twin's own names stands for, if they differ.
    reference_interval: bench seconds between reference shots, which raise `DeviceChanged`. By default there are none.
    """

    def __init__(
        self,
        bench: Bench,
        inputs: Names,
        controls: Names | None = None,
        outputs: Names = (),
        backward: Any = "perturb",
        *,
        unit: str | None = None,
        initial: Mapping[str, float] | None = None,
        ranges: Mapping[str, tuple[float, float]] | None = None,
        step: float = 0.01,
        twin_names: Mapping[str, str] | None = None,
        reference_interval: float | None = None,
        seed: int | np.random.Generator = 0,
    ) -> None:
        super().__init__()
        if not 0 < step <= 0.25:
            raise Refused(f"step is a share of each range, above 0 and at most 0.25, and cannot be {step!r}.")
        self.inputs, self.outputs = as_names(inputs), as_names(outputs)
        self.controls = other_sources(bench, self.inputs, self.outputs) if controls is None else as_names(controls)
        measured = {"perturb": Perturbation, "homodyne": Homodyne}.get(backward) if isinstance(backward, str) else None
        twins, driven = [] if measured else read_twins(backward), (*self.inputs, *self.controls)
        fitted = {name: span for name, span in sampled_ranges(bench, twins, twin_names or {}).items() if name in driven}
        device = DeviceFunction(
            *(bench, self.inputs, self.outputs, self.controls),
            ranges=fitted | dict(ranges or {}),
            clipped="rail",
            reference_interval=reference_interval,
            shot_readings=None,
            seed=seed,
        )
        derivatives = measured(device, step) if measured else Twins(device, twins, twin_names or {})
        self._bench = _OnTheBench(device, derivatives, [_scale(bench, name, unit) for name in self.outputs])
        self.levels = torch.nn.Parameter(torch.tensor(_first_levels(device, initial or {}), dtype=torch.float32))
        self.clamped = 0  # how many input values lay beyond their range, and were played at its end

    @property
    def control_levels(self) -> dict[str, float]:
        """The volts of each control, as the next batch will have them."""
        volts = np.clip(self.levels.detach().cpu().double().numpy(), *self._bench.device.bounds.T)
        return dict(zip(self.controls, volts.tolist(), strict=True))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """(..., inputs) in volts gives (..., outputs). An input beyond its range is clamped, as by `Hardtanh`."""
        x = torch.as_tensor(x)
        x = x if x.is_floating_point() else x.to(self.levels.dtype)
        if not x.ndim or x.shape[-1] != len(self.inputs):
            raise Refused(f"x has the shape {tuple(x.shape)}. Give a last axis with {', '.join(self.inputs)} in volts.")
        if not (x.isfinite().all() and self.levels.isfinite().all()):
            what = "The controls have become" if x.isfinite().all() else "x holds"
            raise Refused(f"{what} NaN or infinity, so nothing was applied. A lower learning rate may avoid that.")
        low, high = torch.tensor(list(self._bench.device.spans.values()), dtype=torch.float64, device=x.device).T
        count, points = len(self.inputs), x.reshape(-1, len(self.inputs)).double()
        self.levels.data.clamp_(low[count:].to(self.levels), high[count:].to(self.levels))
        within = points.clamp(low[:count], high[:count])
        self._note_clamped(int(((points - within).abs() > 1e-6).sum()))
        needed = [torch.is_grad_enabled() and each.requires_grad for each in (x, self.levels)]
        wanted = np.repeat(needed, [count, len(self.controls)])
        readings = _Measurement.apply(within, self.levels.double(), self._bench, wanted)
        return readings.to(x.dtype).reshape(*x.shape[:-1], len(self.outputs))

    def extra_repr(self) -> str:
        return f"inputs={list(self.inputs)}, controls={list(self.controls)}, outputs={list(self.outputs)}"

    def get_extra_state(self) -> torch.Tensor:
        """The controls' names, as a tensor of bytes, since much code takes all of a `state_dict` for tensors."""
        return torch.tensor(list(", ".join(self.controls).encode()), dtype=torch.uint8)

    def set_extra_state(self, state: torch.Tensor) -> None:
        saved, own = bytes(state.int().tolist()).decode(errors="replace"), ", ".join(self.controls)
        if saved != own:
            raise Refused(
                f"These levels were saved for the controls {saved or '(none)'}, and this layer has {own or 'none'}. "
                "Build it with the same controls, in the same order."
            )

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any, **kwargs: Any) -> None:
        """Check the names of the saved controls first, since PyTorch would copy the levels before it looks at them.

        Levels with no names are taken as they come.
        """
        self.set_extra_state(state_dict.setdefault(f"{prefix}_extra_state", self.get_extra_state()))
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def _note_clamped(self, count: int) -> None:
        if count and not self.clamped:
            log.warning(
                "Some values for %s lie beyond their range, and are played at its end. `clamped` counts them. To avoid "
                "that, scale them, or put a torch.nn.Tanh before this layer.",
                ", ".join(self.inputs),
            )
        self.clamped += count


class _OnTheBench:
    """The part of a layer that is hardware. A copy of the layer shares it, and it cannot be saved."""

    def __init__(self, device: DeviceFunction, derivatives: Derivatives, scale: list[float]) -> None:
        self.device, self.derivatives, self.scale = device, derivatives, np.array(scale)

    def __deepcopy__(self, _memo: Any) -> _OnTheBench:
        return self

    def __reduce__(self) -> Any:
        raise Refused("A DeviceLayer holds an open bench, which cannot be saved. Save the network's state_dict().")


class _Measurement(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Any, controls: Any, bench: _OnTheBench, wanted: Any) -> Any:
        device, context.inputs, context.scale = bench.device, x.shape[1], bench.scale
        levels = torch.hstack([x, controls.expand(len(x), -1)]).detach().cpu().numpy()
        levels = np.clip(levels, *np.transpose(list(device.spans.values())))  # float32 rounds past an end
        if not len(levels):
            readings = np.empty((0, len(device.outputs)))
            context.slopes = lambda: np.empty((*readings.shape, len(wanted)))
        elif wanted.any():
            readings, context.slopes = bench.derivatives.measure(levels, wanted)
        else:
            readings = device.measure(levels)
        return torch.tensor(readings * bench.scale, device=x.device)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, upstream: Any) -> Any:
        slopes = torch.tensor(context.slopes() * context.scale[:, None], device=upstream.device)
        gradient = torch.einsum("po,pol->pl", upstream, slopes)
        return gradient[:, : context.inputs], gradient[:, context.inputs :].sum(0), None, None


def _scale(bench: Bench, output: str, unit: str | None) -> float:
    own = bench.terminals[output].unit
    try:
        return 1.0 if unit is None else 1 / to_number(f"1 {unit}", own)
    except ValueError as error:
        raise Refused(f"{output!r} is read in {own}, so unit cannot be {unit!r}. Give one such as 'n{own}'.") from error


def _first_levels(device: DeviceFunction, given: Mapping[str, float]) -> list[float]:
    for name, level in given.items():
        if name not in device.controls:
            raise unknown("control", name, device.controls)
        low, high = device.spans[name]
        if not low <= level <= high:
            raise Refused(f"Control {name!r} cannot start at {level:g} V, since its range is {low:g} to {high:g} V.")
    low, high = device.bounds.T
    drawn = low + (high - low) * device.rng.uniform(0.25, 0.75, len(low))
    return [float(given.get(name, level)) for name, level in zip(device.controls, drawn, strict=True)]
