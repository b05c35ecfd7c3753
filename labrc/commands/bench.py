"""`labrc bench new` prints a bench file to fill in, and `labrc bench check` tests one against its instruments."""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from labrc import registry
from labrc.commands import options
from labrc.commands.cables import cabled_option, take_cabled
from labrc.commands.start_up import loading_libraries
from labrc.errors import FAILED, Refused

if TYPE_CHECKING:
    from labrc.bench.checkup import Report


@click.group()
def command() -> None:
    """Write a hardware bench file, and check it against the instruments."""


@command.command()
@click.argument("template", required=False)
@click.option("--out", metavar="FILE.toml", help="Save it as this new file, in place of printing it.")
def new(template: str | None, out: str | None) -> None:
    """Print a commented bench file to fill in. With no TEMPLATE, it names those that there are."""
    if template is None:
        raise Refused(f"Name a template: {', '.join(sorted(registry.entries('templates')))}.")
    text = registry.read_toml("templates", template)
    if out is None:
        click.echo(text.encode(), nl=False)  # as bytes, so that `> file` is UTF-8 whatever the console's code page
        return
    try:
        with Path(out).open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise Refused(f"Cannot create {out}: {error.strerror}. Choose another name with --out.") from error
    click.echo(f"Saved as {out}. Fill it in, then run: labrc bench check {out}", err=True)


@command.command()
@click.argument("bench")
@options.emulate_option
@options.sim_option
@click.option("--wiring", metavar="NAME", help="The wiring to check.  [default: the one that is cabled]")
@cabled_option
@click.option("--resistor", metavar="OHMS", help="Run the acceptance test, with this resistor in place of the sample.")
@click.option(
    "--between",
    metavar="SOURCE[,METER]",
    help="State which terminals the resistor is on, so that nobody is asked.  [default: the first that suit]",
)
@click.option(
    "--only", multiple=True, metavar="PART,PART", help="Only these parts of the acceptance test, such as lag."
)
@click.option("--out", metavar="FILE.json", help="The report.  [default: named by the bench and the time]")
def check(bench: str, out: str | None, cabled: str | None, between: str | None, **settings: Any) -> None:
    """Identify the instruments, measure noise and offset, and probe each terminal briefly around its rest level.

    With --resistor it is the acceptance test, which tries in a few minutes all that labrc assumes of the instruments.
    The exit status is 1 if there is a problem.
    """
    with loading_libraries():
        from labrc.bench.checkup import check_bench
        from labrc.bench.control import Control
        from labrc.common.text import print_table
        from labrc.runfile.paths import check_data_path

    path = check_data_path(out or f"{Path(bench).stem}-check-{time.strftime('%Y%m%d-%H%M%S')}.json")
    if path.suffix.lower() != ".json":
        raise Refused(f"The report is a JSON file, so its name must end in .json, not {path.name!r}.")
    if not os.access(path.parent, os.W_OK):
        raise Refused(f"The report cannot be saved in {path.parent.absolute()}. Choose another place with --out.")
    take_cabled(cabled, bench, settings["emulate"])
    settings["only"] = ",".join(settings["only"]).replace(",", " ").split()
    control = Control()
    with control.on_signals():
        report = check_bench(bench, control=control, between=(between or "").replace(",", " ").split(), **settings)
    facts = report.facts
    rows = [(f.subject, f.verdict.upper() if f.verdict == "problem" else f.verdict, f.text) for f in report.findings]
    print_table(rows, f"{facts['bench']}, wiring {facts['wiring']}{' (simulated)' if facts['simulated'] else ''}")
    _print_acceptance(report)
    names = ", ".join(dict.fromkeys(finding.subject for finding in report.problems))
    click.echo(f"{f'Problems with: {names}' if names else 'No problem found'}. Report saved as {report.save(path)}")
    if not report.passed:
        raise click.exceptions.Exit(FAILED)


def _print_acceptance(report: Report) -> None:
    from labrc.common.text import print_table

    for instrument, seen in report.assumptions.items():
        rows = [(name, each.outcome, each.evidence) for name, each in seen.items()]
        print_table(
            rows, f"What the emulator assumes of {instrument}. None of this is a fault: the driver works either way"
        )
    for sentence in report.edits:
        click.echo(sentence)
    if left_out := report.facts.get("parts_left_out"):
        click.echo(f"This is not the whole acceptance test. Left out: {', '.join(left_out)}.")
