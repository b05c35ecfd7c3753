"""The first thing to run on hardware: is it there, is it what the bench file says, and is the sample connected?"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from labrc.bench.bench import Bench, open_bench
from labrc.bench.bench_file import BenchFile
from labrc.bench.control import Control
from labrc.bench.probing import Prober
from labrc.bench.session import Session
from labrc.common.versions import versions
from labrc.errors import InstrumentError, Refused, Tripped
from labrc.instrument.findings import Finding
from labrc.instrument.protocol import abilities_of
from labrc.runfile.paths import check_data_path


@dataclass
class Report:
    """facts: the bench file, the wiring, what each instrument says of itself, and the versions."""

    facts: dict[str, Any]
    findings: list[Finding] = field(default_factory=list)

    @property
    def problems(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.verdict == "problem"]

    @property
    def passed(self) -> bool:
        return not self.problems

    def save(self, path: str | Path) -> Path:
        """As JSON."""
        report = {"passed": self.passed, "findings": [asdict(finding) for finding in self.findings]} | self.facts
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
) -> Report:
    """Check one wiring, by default the one that is cabled. `control` stops it, and asks the operator about cables.

    An instrument that fails is a finding. A bench file that is wrong, or in use, raises `Refused`.
    """
    opened = open_bench(bench, wiring=wiring, sim=sim, emulate=emulate)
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
    try:
        with opened.open(Session(control=control, owner="labrc bench check")):
            report.facts["instruments"] = opened.identities
            report.facts["simulated"] |= _reads_a_test_pattern(opened)
            for finding in _examine(opened):
                report.findings.append(finding)  # one by one, so that a failure keeps those before it
    except (InstrumentError, Refused) as error:
        if isinstance(error, Refused) and "instruments" not in report.facts:
            raise
        report.findings.append(Finding(opened.name, "problem", str(error)))
    return report


def _examine(bench: Bench) -> Iterator[Finding]:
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
            return
    if _reads_a_test_pattern(bench):
        text = "Its maker's software simulates an instrument, whose readings are a test pattern. No terminal is probed."
        yield Finding(bench.name, "note", text)
    else:
        yield from Prober(bench).findings()


def _reads_a_test_pattern(bench: Bench) -> bool:
    """As a device does that is simulated in NI MAX."""
    return bench.rack.has_hardware and any(identity.get("simulated") for identity in bench.identities.values())
