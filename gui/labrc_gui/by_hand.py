"""The run behind the page By hand. As a procedure, it is limited, guarded and stored like any other run."""

from __future__ import annotations

import json
import math
import queue
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pymeasure.experiment import Parameter

import labrc
from labrc.bench import Control, meters_for
from labrc.common import repeating_every
from labrc_gui.hand.contact import ContactJudge, point_of
from labrc_gui.hand.presence import Lookout

QUIET_SECONDS, QUIET_INTERVAL = 600.0, 1.0  # after so long with nothing happening, it reads only so often


class ByHand(labrc.Procedure):
    """Hold levels and keep reading, as the page By hand instructs.

    It starts at rest. Each instruction is a JSON object with a `number` and some of these keys, taken in this order:

    lifted:    whether the probes of a simulated device are in the air.
    source, meter, threshold, interval: between which terminals the resistance is taken, the ohms below which that is
               contact, and the seconds between readings.
    levels:    for terminals that are to move, with None for rest.
    set:       set points of the environment.
    finish:    go to rest and end the run.

    The run's fact `by_hand` tells the window how things stand. Each reading is a shot of its own, since some
    instruments give none until a shot has ended.
    """

    several_devices = True

    window = Parameter("The window that steers it", default="")

    trace = labrc.Table(
        time="s", voltage="V", current="A", resistance="ohm", contact="", limited="", clipped="", in_noise=""
    )
    plots = (
        labrc.Line(trace, x="time", y="current", marks="limited", main=True),
        labrc.Line(trace, x="time", y="voltage"),
        labrc.Line(trace, x="time", y="resistance", log_y=True),
    )

    def plan(self) -> labrc.Plan:
        if not self.window.isalnum():
            raise labrc.Refused("This run is steered from the window. Start it on the page By hand of `labrc gui`.")
        spans = {name: self.bench.terminals[name].span for name in self.bench.driven}
        return labrc.Plan(labrc.Stimulus({}, 0.1), spans=spans, search=True)

    def execute(self) -> None:
        """Take readings and obey instructions until told to finish. Stop if the window dies or freezes."""
        control, lookout = self.bench.session.control, Lookout(self.window)
        assert control

        def stop_if_unseen() -> None:
            if not control.cause and (why := lookout.why_unseen()):
                control.stop(why)

        self._judge = ContactJudge()
        self._state: dict[str, Any] = {"number": 0, "refusal": "", "source": "", "meter": "", "interval": 0.1}
        self._state |= {"lifted": False, "set": {}, "finish": False}
        self._reading: labrc.Stimulus | None = None
        self._interval, self._last_change = 0.1, 0.0
        self.progress(0.0)
        stop_if_unseen()
        with repeating_every(0.25, stop_if_unseen, "labrc-lookout"):
            while not self._state["finish"]:
                began = time.monotonic()
                self._choose_interval()
                self._read()
                self._obey_until(began + self._interval, control)
        self.bench.rest()

    def _choose_interval(self) -> None:
        """Set the time between readings, which grows when nothing has happened for long.

        Hours of holding must not fill the disk. While the contact is open the readings never slow down, since a probe
        may be landing.
        """
        is_quiet = self.bench.seconds - self._last_change > QUIET_SECONDS
        if (interval := max(self._state["interval"], QUIET_INTERVAL * is_quiet)) != self._interval:
            self._interval, self._reading = interval, None

    def _obey_until(self, due: float, control: Control) -> None:
        """Carry out the window's instructions until the next reading is due.

        An instruction or a pause ends the wait.
        """
        while True:
            with suppress(queue.Empty):
                self._obey(json.loads(control.instructions.get(timeout=min(max(due - time.monotonic(), 0), 0.05))))
                due = 0.0
                if not self._state["finish"]:
                    continue
            if control.paused or control.cause or time.monotonic() >= due:
                return

    def _obey(self, instruction: Mapping[str, Any]) -> None:
        state, bench, refusal = self._state, self.bench, ""
        if instruction.get("meter", state["meter"]) != state["meter"]:
            self._judge.forget_noise()
        state |= {key: instruction[key] for key in state.keys() & instruction.keys() - {"set", "lifted"}}
        self._judge.threshold = instruction.get("threshold", self._judge.threshold)
        self._reading, self._last_change = None, bench.seconds
        try:
            if "lifted" in instruction:
                bench.rack.lift_probes(instruction["lifted"])
                state["lifted"] = instruction["lifted"]
                self.log(f"The simulated probes are {'lifted' if state['lifted'] else 'lowered'}.")
            if "levels" in instruction:
                bench.hold(instruction["levels"])
            if "set" in instruction:
                bench.start_ramp(instruction["set"])
                state["set"] |= instruction["set"]
        except labrc.Refused as error:
            refusal = f"{error} The levels are as they were."
        self._publish(refusal)

    def _publish(self, refusal: str) -> None:
        self._state["refusal"] = refusal
        self.bench.session.recorder.update(by_hand=self._state)

    def _read(self) -> None:
        bench, meter = self.bench, self._state["meter"]
        try:
            self._reading = self._reading or self._choose_reading(meter)
            response = bench.play(self._reading)
        except labrc.Refused as error:  # such as at the end of max_away, or outside the environment's window
            why = f"{error}{' The outputs have gone to rest.' * bool(bench.baseline)}"
            bench.rest()
            self._judge.take(math.nan)
            if why != self._state["refusal"]:
                self._publish(why)
            bench.wait(self._interval * (not bench.rack.clock.realtime))
            return
        if meter:
            self._record_reading(response, meter)

    def _choose_reading(self, meter: str) -> labrc.Stimulus:
        """The stimulus that takes one reading of `meter`, and of every other meter that can be read with it.

        Each meter reads in the range that suits it, if its instrument allows that.
        """
        bench, terminals = self.bench, self.bench.terminals
        # A simulation's time only passes in a shot, so there the step lasts until the next reading.
        lengths = [0.0] if bench.rack.clock.realtime else [self._interval, 0.0]
        if not meter:
            return labrc.Stimulus({}, lengths[0])
        choices = []
        for read in ([name for name in meters_for(bench, meter) if terminals[name].width == 1], [meter]):
            free = [name for name in read if terminals[name].compliance and terminals[name].sense_range is None]
            for sense in (dict.fromkeys(free, labrc.Sense(range=0.0)), {}):
                choices += [labrc.Stimulus({}, seconds, read, sense=sense) for seconds in lengths]
        for choice in choices:
            with suppress(labrc.Refused):
                bench.check(choice)
                return choice
        return choices[-1]

    def _record_reading(self, response: labrc.Response, meter: str) -> None:
        bench, source = self.bench, self._state["source"]
        point = point_of(bench.terminals, bench.baseline, source, meter, float(response.raw[meter][0]))
        limited = any(response.in_compliance[name][0] for name in (source, meter) if name in response.raw)
        clipped = bool(response.clipped[meter][0])
        ohms = point.resistance
        if (limited or clipped) and point.is_biased:  # then it is only known on which side the resistance lies
            ohms = 0.0 if bench.terminals[meter].quantity == "current" else math.inf
        is_measured = bench.terminals[meter].quantity == "current" and not (limited or clipped)
        self._judge.take(ohms, point.current if is_measured else None)
        if self._judge.closed is False:
            self._last_change = bench.seconds
        self.record(
            self.trace,
            time=response.start + float(response.time[0]),
            voltage=math.nan if clipped and bench.terminals[meter].quantity == "voltage" else point.voltage,
            current=math.nan if clipped and bench.terminals[meter].quantity == "current" else point.current,
            resistance=ohms if 0 < ohms < math.inf else math.nan,
            contact=math.nan if self._judge.closed is None else float(self._judge.closed),
            limited=limited,
            clipped=clipped,
            in_noise=self._judge.in_noise,
        )
