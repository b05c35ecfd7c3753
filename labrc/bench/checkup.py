"""The first thing to run on hardware: is it there, is it what the bench file says, and is the sample connected?"""

from __future__ import annotations

import json
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from labrc.bench.acceptance.resistor import place_resistor, where_it_is, with_simulated_resistor
from labrc.bench.acceptance.sequence import AcceptanceTest, CannotGoOn
from labrc.bench.bench import Bench, open_bench
from labrc.bench.bench_file import BenchFile
from labrc.bench.control import Control
from labrc.bench.probing import Prober
from labrc.bench.session import Session
from labrc.common.versions import versions
from labrc.errors import InstrumentError, Refused, Tripped
from labrc.instrument.conversation import overheard
from labrc.instrument.experiments import Observation
from labrc.instrument.findings import Finding
from labrc.instrument.protocol import abilities_of
from labrc.runfile.paths import check_data_path


@dataclass
class Report:
    """What a bench check has found.

    facts:        the bench file, the wiring, what each instrument says of itself, and the versions.
    assumptions:  in an acceptance test, for each instrument, how each assumption of its emulator has turned out.
    conversation: in an acceptance test, every message as [seconds, instrument, kind, text]. The kind "trial" begins a
                  new part, and "program" the messages of the killed program or of its guardian.
    """

    facts: dict[str, Any]
    findings: list[Finding] = field(default_factory=list)
    assumptions: dict[str, dict[str, Observation]] = field(default_factory=dict)
    conversation: list[tuple[float, str, str, str]] = field(default_factory=list)

    @property
    def keys_to_set(self) -> dict[str, Any]:
        """What the findings advise for the bench file, as in {"terminals.e3.settle": 0.01}."""
        return {key: value for finding in self.findings for key, value in finding.keys.items()}

    @property
    def edits(self) -> list[str]:
        """What to change in the bench file, in words: `keys_to_set` and `ruled_out`."""
        sentences = []
        for place, value in self.keys_to_set.items():
            table, _, key = place.rpartition(".")
            section, _, name = table.partition(".")
            where = f"inside the braces of {name} under [{section}], or under [{table}] if the file has that"
            sentences.append(f"In the bench file, set {key} = {value!r} {where}.")
        if names := ",".join(self.ruled_out):
            sentences.append(f'To rehearse as this bench behaves, set under [device]: rule_out = "{names}"')
        return sentences

    @property
    def ruled_out(self) -> list[str]:
        """The emulators' assumptions that some instrument contradicted, and that none confirmed.

        Naming them in `rule_out` makes the emulators behave as these instruments do.
        """
        seen = [(name, each.holds) for own in self.assumptions.values() for name, each in own.items()]
        return list(dict.fromkeys(name for name, holds in seen if holds is False and (name, True) not in seen))

    @property
    def problems(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.verdict == "problem"]

    @property
    def passed(self) -> bool:
        return not self.problems

    def save(self, path: str | Path) -> Path:
        """Write the report as a JSON file, and return its path."""
        report = {"passed": self.passed, "findings": [asdict(finding) for finding in self.findings]} | self.facts
        if "resistor" in self.facts:
            seen = {key: {name: each._asdict() for name, each in own.items()} for key, own in self.assumptions.items()}
            report |= {"keys_to_set": self.keys_to_set, "assumptions": seen, "conversation": self.conversation}
        path = check_data_path(path)
        path.write_text(json.dumps(report, indent=1, ensure_ascii=False, default=str) + "\n", encoding="utf-8")
        return path


def check_bench(
    bench: str | Path | BenchFile,
    *,
    emulate: bool = False,
    sim: Mapping[str, Any] | None = None,
    wiring: str | None = None,
    control: Control | None = None,
    resistor: float | str | None = None,
    between: Sequence[str] = (),
    only: Sequence[str] = (),
) -> Report:
    """Check one wiring, by default the one that is cabled. `control` stops it, and asks the operator about cables.

    With `resistor`, in ohms, it is the acceptance test, for which that resistor takes the sample's place. `between`
    names the terminal that drives it and, if that is another, the one that reads it; without that, the operator is
    told where to put it. `only` names the parts of the test to run.

    An instrument that fails is a finding. A bench file that is wrong, or in use, raises `Refused`.
    """
    opened = open_bench(bench, wiring=wiring, sim=sim if resistor is None else None, emulate=emulate)
    report = Report(
        {
            "bench": opened.name,
            "wiring": opened.wiring,
            "simulated": opened.rack.simulated,
            "time": datetime.now().astimezone().isoformat(timespec="seconds"),
            "versions": versions(),
            "bench_file": opened.rack.file.text,
        }
    )
    if resistor is None:
        if between or only:
            raise Refused("--between and --only belong to the acceptance test. Add --resistor OHMS.")
        _collect(report, _ordinary_check(report, opened, control))
        return report
    placed, file = place_resistor(opened, resistor, between), BenchFile.load(opened.rack.file, sim)
    file = with_simulated_resistor(file, placed) if opened.rack.simulated else file
    opened = open_bench(file, wiring=opened.wiring, emulate=emulate)
    report.facts["resistor"] = {key: getattr(placed, key) for key in ("ohms", "source", "meter", "level")}
    session = Session(control=control or Control(), owner="labrc bench check")
    assert session.control
    test = AcceptanceTest(opened, placed, session.control, lambda: opened.open(session), only)
    report.facts["parts_left_out"] = test.left_out
    report.assumptions, start = test.assumptions, time.perf_counter()

    def store(moment: float, instrument: str, kind: str, text: str) -> None:
        report.conversation.append((round(moment - start, 6), instrument, kind, text))

    with session.control.on_signals(), overheard(store):
        if not (between or opened.rack.simulated):
            request = f"Take the sample out: this test is not gentle. Connect {where_it_is(placed)}, and nothing else."
            session.request(request, emulated=False)
        _collect(report, _acceptance_test(report, opened, session, test))
    return report


def _collect(report: Report, findings: Iterator[Finding]) -> None:
    try:
        for finding in findings:
            report.findings.append(finding)  # one by one, so that a failure keeps those before it
    except (InstrumentError, Refused) as error:
        if isinstance(error, Refused) and "instruments" not in report.facts:
            raise
        subject = error.part if isinstance(error, CannotGoOn) else report.facts["bench"]
        report.findings.append(Finding(subject, "problem", str(error)))


def _ordinary_check(report: Report, bench: Bench, control: Control | None) -> Iterator[Finding]:
    with bench.open(Session(control=control, owner="labrc bench check")):
        if (yield from _examine(report, bench)):
            yield from Prober(bench).findings()


def _acceptance_test(report: Report, bench: Bench, session: Session, test: AcceptanceTest) -> Iterator[Finding]:
    with bench.open(session):
        if not (yield from _examine(report, bench)):
            if _reads_a_test_pattern(bench):
                text = "A test pattern cannot show the resistor, so nothing is accepted. Name the real instrument."
                yield Finding(bench.name, "problem", text)
            return
        yield from test.on_the_open_bench()
    yield from test.on_the_closed_bench()


def _examine(report: Report, bench: Bench) -> Generator[Finding, None, bool]:
    """The findings on the instruments themselves. It returns whether their terminals can be tried too."""
    report.facts["instruments"] = bench.identities
    report.facts["simulated"] |= _reads_a_test_pattern(bench)
    for name, driver in bench.rack.drivers.items():
        identity = bench.identities.get(name, {})
        said = next((identity[key] for key in ("model", "identity", "idn") if key in identity), "it")
        yield Finding(name, "ok", f"Found {said}.")
        if abilities_of(driver).diagnoses:
            yield from driver.diagnose(bench.rack.terminals_of(name, bench.wiring))
    for name, quantity in bench.environment.items():
        try:
            yield Finding(name, "ok", f"It reads {quantity.in_words(bench.read(name))}.")
        except Tripped as missing:
            yield Finding(name, "problem", str(missing))
            return False
    for driver in bench.rack.reachable_environment_drivers.values():
        if abilities_of(driver).diagnoses:
            yield from driver.diagnose({})
    if _reads_a_test_pattern(bench):
        text = "Its maker's software simulates an instrument, whose readings are a test pattern. No terminal is probed."
        yield Finding(bench.name, "note", text)
    return not _reads_a_test_pattern(bench)


def _reads_a_test_pattern(bench: Bench) -> bool:
    """Whether its maker's software simulates an instrument, as NI MAX can, so that it reads a test pattern."""
    return bench.rack.has_hardware and any(identity.get("simulated") for identity in bench.identities.values())
