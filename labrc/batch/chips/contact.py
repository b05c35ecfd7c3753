"""The check of a device's contact, as a short run of its own before the measurement."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from labrc.batch.sweeps.set_points import quantities_of
from labrc.bench.bench import Bench
from labrc.bench.probing import SHOT_SECONDS, Prober, probe_levels
from labrc.errors import Refused
from labrc.instrument.findings import Finding
from labrc.procedure.job import Job
from labrc.procedure.parameters import LevelsParameter, NamesParameter
from labrc.procedure.plan import Plan
from labrc.procedure.procedure import Procedure
from labrc.runfile.declarations import Result
from labrc.shot.response import Response
from labrc.shot.stimulus import Sense, Stimulus
from labrc.shot.terminal import Terminal

Spans = Mapping[str, tuple[float, float]]
_LEAKAGE = 1e-12  # siemens. Cables and a probe in the air may conduct this much
_WIDENING = 3.0  # by how much the levels grow from one look at a device that seems open to the next


class ContactCheck(Procedure):
    """Tell an open or shorted device from a contacted one, by the probing of `labrc bench check`.

    It begins at that check's levels, or at an eighth of the measurement's if that is less, so as not to write. A device
    behind a threshold passes nothing there. So for as long as no current shows, the levels grow: up to half of the
    measurement's, or up to that check's if the measurement goes as far.
    """

    lowest = LevelsParameter("The measurement's lowest level on each terminal", units=None)
    highest = LevelsParameter("Its highest", units=None)
    limits = LevelsParameter("Its lowest compliance, where that is lower than the bench's", units=None)
    read = NamesParameter("Terminals to read", default="")

    results = (
        Result("contact", about="good, open or short; unknown if the levels are too small to tell"),
        Result("finding", about="What that rests on"),
    )

    def plan(self) -> Plan:
        self.looks = [self._spans(1.0)]
        for widening in (_WIDENING, _WIDENING**2, np.inf):
            if (wider := self._spans(widening)) != self.looks[-1]:
                self.looks.append(wider)
        seconds, shots = SHOT_SECONDS * (1 + len(self.lowest)), 1 + 2 * len(self.lowest)
        return Plan(Stimulus({}, read=self.read[:1]), shots, spans=self.looks[-1], seconds=seconds, search=True)

    def execute(self) -> None:
        for spans in self.looks:
            contact, finding = self._look(spans)
            if contact != "open":
                break
        if contact == "saturated":  # smaller levels tell a short from a device that merely conducts well
            closer = self._look(self._spans(0.1))
            contact, finding = closer if closer[0] == "short" else ("good", finding)
        self.report(contact=contact, finding=finding)

    def _look(self, spans: Spans) -> tuple[str, str]:
        part = _PartOfBench(self.bench, spans, self.read, self.limits)
        return _judged(map(self._without_leakage, Prober(cast(Bench, part)).findings()), len(spans))

    def _without_leakage(self, finding: Finding) -> Finding:
        terminals = self.bench.terminals
        if finding.text.startswith("Connected") and not terminals[finding.subject].insulated:
            slopes = [abs(slope) if terminals[meter].unit == "A" else np.inf for meter, slope in finding.values.items()]
            if terminals[finding.subject].force == "voltage" and max(slopes) < _LEAKAGE:
                return Finding(finding.subject, "problem", f"Open: it conducts only {max(slopes):.2g} S, as cables do.")
        return finding

    def _spans(self, widening: float) -> Spans:
        spans = {}
        for name in self.lowest:
            terminal, ends = self.bench.terminals[name], []
            for sign, usual, used in zip((-1, 1), probe_levels(terminal), (self.lowest, self.highest), strict=True):
                furthest = max(sign * (used[name] - terminal.rest), 0.0)
                reach = min(abs(usual - terminal.rest), furthest)
                if reach and terminal.force == "voltage":
                    reach = min(min(reach, furthest / 8) * widening, max(reach, furthest / 2))
                ends.append(float(np.clip(terminal.rest + sign * reach, *terminal.span)))
            spans[name] = (ends[0], ends[1])
        return spans


def contact_job(job: Job, for_job: Mapping[str, Any], **more: Any) -> Job:
    """The job of the contact check that goes before `job`.

    `for_job` is what `job` took from among its parameters, such as `set`.

    The check moves only the terminals that the job moves, never further, and with no higher compliance.
    """
    bench, lowest, highest, limits = job.bench, {}, {}, {}
    stimuli = [part.stimulus for part in job.procedure.plan().parts]
    for name, span in job.estimate.spans.items():
        if (terminal := bench.terminals.get(name)) and terminal.is_driven:
            lowest[name], highest[name] = span
            used = [_compliance(each, name, terminal) for each in stimuli if name in each.levels]
            if used and min(used) < (terminal.compliance or np.inf):
                limits[name] = min(used)
    read = [name for name in bench.readable if name in job.estimate.read or name in lowest]
    # Nothing is held, and no ramp is waited for unless the bench file forbids shots at the present temperature.
    windows = any(quantity.window for quantity in quantities_of(bench.rack.file).values())
    kept = {key: for_job[key] for key in ("set", "when") if key in for_job and windows}
    return Job(
        ContactCheck,
        {"lowest": lowest, "highest": highest, "limits": limits, "read": read, "device": bench.device, **kept},
        bench=bench.rack.file,
        emulate=bench.rack.emulate,
        wiring=bench.wiring,
        seed=job.seed,
        sample=job.sample,
        meta=job.meta,
        **more,
    )


def _compliance(stimulus: Stimulus, name: str, terminal: Terminal) -> float:
    """The lowest compliance that a stimulus gives a terminal. The check has one for both signs, so it takes that."""
    usual = (name in stimulus.sense and stimulus.sense[name].compliance) or terminal.compliance or np.inf
    return float(np.nan_to_num(stimulus.compliance.get(name, usual), nan=usual, posinf=np.inf).min())


def _judged(findings: Iterable[Finding], sources: int) -> tuple[str, str]:
    """The state of the contact according to the prober's findings, and the sentence that shows it.

    A voltage that follows no level may need several `sources` at once. So it shows an open only where there is one.
    """
    contact, evidence, silence = "unknown", "", ""
    for finding in findings:
        sentence = f"{finding.subject}: {finding.text.split('. ')[0].rstrip('.')}."
        if finding.verdict == "problem" and finding.text.startswith(("Shorted", "Saturated at rest")):
            return "short", sentence
        if finding.verdict == "problem" and finding.text.startswith("Open") and contact != "open":
            contact, evidence = "open", sentence
        elif contact in ("unknown", "good") and finding.text.startswith("Saturated"):
            contact, evidence = "saturated", sentence
        elif contact == "unknown" and finding.text.startswith("Connected"):
            contact, evidence = "good", sentence
        elif finding.text.startswith("Open") and sources == 1:
            silence = silence or sentence
    return ("open", silence) if contact == "unknown" and silence else (contact, evidence)


@dataclass
class _PartOfBench:
    """What the prober is shown of a bench: some of its terminals, with narrower ranges."""

    bench: Bench
    spans: Spans
    readable: list[str]
    limits: Mapping[str, float]

    def __post_init__(self) -> None:
        self.driven = list(self.spans)
        self.terminals = {name: self.bench.terminals[name] for name in (*self.driven, *self.readable)}
        for name, (low, high) in self.spans.items():
            narrowed = {"range": (low, high), "probe": high - low}
            narrowed |= {"compliance": self.limits[name]} if name in self.limits else {}
            self.terminals[name] = self.terminals[name].model_copy(update=narrowed)

    def check(self, stimulus: Stimulus) -> float:
        return self.bench.check(self._sensed(stimulus))

    def play(self, stimulus: Stimulus) -> Response:
        return self.bench.play(self._sensed(stimulus))

    def _sensed(self, stimulus: Stimulus) -> Stimulus:
        """The stimulus with the measurement's compliances, and with automatic ranges if the bench accepts them.

        A source-measure unit chooses its own range if it can, since a fixed one reads a pristine cell as open.
        """

        def with_range(automatic: float | None) -> Stimulus:
            sense = {}
            for name in (*stimulus.levels, *stimulus.read):
                is_unit = name in stimulus.read and self.terminals[name].compliance
                sense[name] = Sense(range=automatic if is_unit else None, compliance=self.limits.get(name))
            return Stimulus(stimulus.levels, stimulus.duration, stimulus.read, sense=sense)

        try:
            self.bench.check(sensitive := with_range(0.0))
        except Refused:
            return with_range(None)
        return sensitive
