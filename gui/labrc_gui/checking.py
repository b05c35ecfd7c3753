"""The bench check as the window starts it, in a process of its own: `python -m labrc_gui.checking FILE SETTINGS`."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path

from labrc.bench import BenchFile, Control, Report, check_bench
from labrc.common import strict_json
from labrc.errors import LabrcError, Refused, explain
from labrc.instrument import Finding
from labrc.procedure import listen_for_commands


class _ReportingControl(Control):
    """The control of the bench check. It puts its requests to the operator into the file that the window reads."""

    def __init__(self, path: Path) -> None:
        super().__init__(ask=None)
        self._path = path

    def ask(self, text: str, announce: Callable[[], None] = lambda: None) -> str:
        def request() -> None:
            self._path.write_text(json.dumps({"prompt": {"text": text, "at_terminal": False}}))

        try:
            return super().ask(text, request)
        finally:
            self._path.write_text("{}")


def _lines(report: Report) -> Iterator[Finding]:
    """The findings, and then what only an acceptance test gives: keys to set, and the emulators' assumptions."""
    yield from report.findings
    for sentence in report.edits:
        yield Finding("bench file", "note", sentence)
    for instrument, assumptions in report.assumptions.items():
        for name, each in assumptions.items():
            yield Finding(instrument, "ok" if each.holds else "note", f"{name}: {each.outcome}. {each.evidence}")


def _kept(report: Report, path: str) -> str:
    """Save the report, and return a sentence that says where it is or why it could not be saved.

    A failure is not raised, so that a report that cannot be saved still shows its findings.
    """
    try:
        return f"The report is saved as {report.save(path)}."
    except (Refused, OSError) as error:
        return f"The report could not be saved. {explain(error)}"


def main(path: Path, settings: str) -> None:
    """Check the bench that the JSON text `settings` names, and write the findings to the file `path`."""
    control = _ReportingControl(path)
    try:
        with control.on_signals(), listen_for_commands(path, control, lambda: None):
            path.write_text("{}")
            given = json.loads(settings)
            bench = BenchFile.load(given.pop("bench"))
            if bench.text != given.pop("text"):
                raise Refused(f"{bench.source} has been edited. Reload it, and check again.")
            report_file = given.pop("report_file", "")
            report = check_bench(bench, **given, control=control)
    except (LabrcError, KeyboardInterrupt) as error:
        sys.exit(f"labrc: {explain(error)}")
    findings = [asdict(finding) for finding in _lines(report)]
    path.write_text(strict_json({"findings": findings, "kept": _kept(report, report_file) if report_file else ""}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
