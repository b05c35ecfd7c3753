"""Which inputs of a refused run are at fault.

The core stops at the first mistake. So each input that is to blame is set aside, or has a harmless value stand in for
it, and the run is checked again until it passes. None of these trials is ever started.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from labrc import LevelsParameter
from labrc.batch import RunStep
from labrc.common import VOLTS_OR_AMPERES
from labrc.errors import LargerDefaults, NotGiven, OutOfRange, Refused, explain, is_misfit
from labrc.procedure import Job, convert_parameter, parameters_of, sets_a_level, value_as_text

_STEP_KEYS = ("when", "sim", "wiring", "seed", "meta")
_MOST_ROUNDS = 25
_FIRST_NUMBER = re.compile(r"(?<![\w.'])-?\d+\.?\d*(?:e[-+]?\d+)?")


class Blame:
    """Finds the inputs that are at fault in a refused run.

    An input is a parameter, `set.NAME` for a set point, or `step.KEY` for another key of the step, such as `when`.

    faults:       the reason for each input that is at fault.
    job:          the run without them, if that passes. It knows the defaults.
    has_examples: whether that job has levels of a simulated device in place of some that the operator has to give.
    """

    def __init__(self, step: RunStep, procedure: type, refusal: Refused) -> None:
        self._procedure, self._declared = procedure, parameters_of(procedure)
        self._inputs = step.parameters | {f"set.{name}": value for name, value in step.set.items()}
        self._inputs |= {f"step.{key}": getattr(step, key) for key in _STEP_KEYS if getattr(step, key)}
        self._bare = step.model_dump(exclude={"parameters", "set", *_STEP_KEYS})
        self.faults: dict[str, str] = {}
        self.has_examples = False
        self._stand_ins: dict[str, Any] = {}
        for name in [name for name in self._inputs if name in self._declared]:
            try:
                convert_parameter(name, self._declared[name], self._inputs[name])
            except Refused as unreadable:
                self.faults[name] = str(unreadable)
                del self._inputs[name]
        if isinstance(refusal, LargerDefaults):
            self.faults |= dict.fromkeys(refusal.examples, str(refusal))
        outcome = self._try(self._inputs) if self.faults else refusal
        for _ in range(_MOST_ROUNDS):
            if not (isinstance(outcome, Refused) and self._get_past(outcome)):
                break
            outcome = self._try(self._inputs)
        self.job = outcome if isinstance(outcome, Job) else None

    def _try(self, inputs: Mapping[str, Any]) -> Job | Refused:
        keys: dict[str, Any] = {"parameters": {}, "set": {}}
        for name, value in {**self._stand_ins, **inputs}.items():
            group, _, key = name.rpartition(".")
            (keys if group == "step" else keys[group or "parameters"])[key] = value
        try:
            # With nothing typed, no default is refused for being larger than what is left of the operator's levels.
            return RunStep(**self._bare, **keys).job(self._procedure, typed=())
        except Refused as refusal:
            return refusal
        except Exception as error:  # these are not the inputs that the operator gave, so it must not hide their refusal
            return Refused(explain(error))

    def _get_past(self, refusal: Refused) -> bool:
        """Note the culprits of a refusal and put them out of the way. False if there is no way past it."""
        if isinstance(refusal, NotGiven):
            self._note(list(refusal.examples), refusal)
            examples = {name: value for name, value in refusal.examples.items() if value is not None}
            self._stand_ins |= examples
            self.has_examples = True
            return bool(examples) and len(examples) == len(refusal.examples)
        if isinstance(refusal, OutOfRange) and (clipped := self._clip_culprits(refusal)):
            self._note([name for name in clipped if name not in self._stand_ins], refusal)
            self._stand_ins |= clipped
            self._set_aside(list(clipped))
            return True
        named = self._input_named(refusal.parameter)
        culprits = [named] if named and named in self._inputs else self._search(refusal)
        if not named:
            self._note(culprits, refusal)
        elif not self._is_a_side_effect(named, refusal):
            self._note([named], refusal)
        self._set_aside(culprits)
        return bool(culprits)

    def _note(self, names: list[str], refusal: Refused) -> None:
        self.faults |= {name: str(refusal) for name in names if name not in self.faults}

    def _set_aside(self, names: list[str]) -> None:
        self._inputs = {name: value for name, value in self._inputs.items() if name not in names}

    def _input_named(self, parameter: str | None) -> str | None:
        if parameter in self._declared or parameter in self._inputs:
            return parameter
        return "bench_device" if parameter == "device" else None

    def _is_a_side_effect(self, named: str, refusal: Refused) -> bool:
        """Whether the input `named` may be refused only because another input was set aside.

        That happens with `steps` and `step_terminal`, for example.
        """
        words = set(re.findall(r"\w+", str(refusal).replace("-", "_").replace("__", ""))) - {"terminal"}
        return bool(words & self.faults.keys()) or (bool(self._stand_ins) and named not in self._inputs)

    def _clip_culprits(self, refusal: OutOfRange) -> dict[str, Any]:
        """The inputs, defaults too, that hold the level which is out of range, each with the nearest allowed level."""
        clipped = {}
        for name, parameter in {"hold": LevelsParameter("", VOLTS_OR_AMPERES), **self._declared}.items():
            given = self._inputs.get(name, self._stand_ins.get(name, parameter.default))
            if given is not None and sets_a_level(parameter):
                with suppress(Refused):
                    value = convert_parameter(name, parameter, given)
                    if (within := _replaced(value, refusal)) != value:
                        clipped[name] = within

        def persists(without: Mapping[str, Any]) -> bool:
            return str(self._try({**self._inputs, **without})) == str(refusal)

        if not clipped or persists(clipped):
            return {}
        guilty = [name for name in clipped if persists({key: clipped[key] for key in clipped if key != name})]
        return {name: clipped[name] for name in guilty}

    def _search(self, refusal: Refused) -> list[str]:
        """Find the inputs to blame for a refusal that names none of them, by leaving each out in turn.

        It returns those whose value the refusal quotes, else those whose default cures it, else one that changes it.
        """
        inputs, reason = self._inputs, str(refusal)
        without = {name: self._try({key: inputs[key] for key in inputs if key != name}) for name in inputs}
        cures = [name for name, outcome in without.items() if isinstance(outcome, Job)]
        changes = {name: it for name, it in without.items() if isinstance(it, Refused) and str(it) != reason}
        quoted = [name for name in inputs if self._is_quoted(name, refusal)]
        if found := [name for name in quoted if name in cures or name in changes]:
            return found
        others = {name: value for name, value in inputs.items() if name not in quoted}
        if len(quoted) > 1 and str(self._try(others)) != reason:  # the same mistake in several inputs
            return [name for name in quoted if str(self._try(others | {name: inputs[name]})) == reason] or quoted
        likely = [name for name, outcome in changes.items() if not isinstance(outcome, NotGiven)]
        return cures or sorted(likely, key=lambda name: bool(changes[name].parameter))[:1]

    def _is_quoted(self, name: str, refusal: Refused) -> bool:
        """Whether the input holds what the refusal is about: its first name in quotes, or else its first number."""
        value = self._inputs[name]
        if name in self._declared:
            value = convert_parameter(name, self._declared[name], value)
        if is_misfit(refusal):
            terminal = re.search(r"'([^']*)'", str(refusal))
            return terminal is not None and terminal[1] in re.split(r"[,=\s]+", value_as_text(value))
        number = _FIRST_NUMBER.search(str(refusal))
        return number is not None and any(
            isinstance(each, int | float) and math.isclose(each, float(number[0]), rel_tol=1e-3)
            for each in (value if isinstance(value, list) else [value])
        )


def _replaced(value: Any, refusal: OutOfRange) -> Any:
    if isinstance(value, Mapping):
        return {name: _replaced(each, refusal) for name, each in value.items()}
    if isinstance(value, list):
        return [_replaced(each, refusal) for each in value]
    return refusal.nearest if isinstance(value, float) and math.isclose(value, refusal.level) else value
