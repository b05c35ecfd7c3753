"""The procedure `log-environment`: the temperature and the like against time, with nothing applied to the sample."""

from __future__ import annotations

from typing import Any

from pymeasure.experiment import FloatParameter, Parameter

from labrc import Plan, Procedure, Result, Stimulus, WrongWiring

_LONGEST_WAIT = 60.0  # s. A resumed run repeats at most this much


class LogEnvironment(Procedure):
    """Log the temperature, and the bench file's other quantities of the environment, with nothing applied.

    It ends after `duration`, or as soon as the condition `until` holds.
    """

    duration = FloatParameter(
        "Duration", units="s", minimum=0, maximum=1e7, description="If not given, 10 min; with until, 12 h"
    )
    until = Parameter("End when", default="", description='A condition such as "T<78"')

    default_bench = "sim-dipstick"
    optional = ("duration",)
    quick = {"duration": 3.0}
    results: tuple[Result, ...] = ()

    def plan(self) -> Plan:
        environment = self.bench.environment
        if not environment:
            raise WrongWiring(
                f"The bench {self.bench.name} has nothing to log. Add an [environment.T] table to its file."
            )
        if self.until:
            self.bench.check_condition(self.until)
        self.seconds = (12 * 3600.0 if self.until else 600.0) if self.duration is None else self.duration
        self.results = tuple(Result(name, quantity.unit, "At the end") for name, quantity in environment.items())
        return Plan(Stimulus({}, 0.0), 0, seconds=self.seconds, search=bool(self.until))

    def defaults_taken(self) -> dict[str, Any]:
        return {"duration": self.seconds}

    def execute(self) -> None:
        if self.until:
            self.bench.wait_until(self.until, self.seconds)
        else:
            whole, remainder = divmod(self.seconds, _LONGEST_WAIT)
            for seconds in [_LONGEST_WAIT] * int(whole) + [remainder]:
                self.bench.wait(seconds)
        self.report(**{name: self.bench.read(name) for name in self.bench.environment})
