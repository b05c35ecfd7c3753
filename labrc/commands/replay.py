"""`labrc replay`: run a procedure again on its recording, or play its stimuli on another bench."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import click

from labrc.commands import options
from labrc.commands.start_up import loading_libraries


@click.command(context_settings=options.WITH_PARAMETERS)
@click.argument("path", metavar="RUN.h5")
@click.argument("words", nargs=-1, metavar="[--PARAMETER VALUE]...", type=click.UNPROCESSED)
@click.option("--out", metavar="FILE", help="Keep the outcome as a new run. With --bench it is always kept.")
@options.procedure_option
@click.option("--bench", metavar="NAME|FILE", help="Play the recorded stimuli on this bench, and compare.")
@click.option("--seed", type=int, help="With --bench: seeds the simulated noise.")
@options.sim_option
@options.emulate_option
@options.plot_option
@click.pass_context
def command(
    context: click.Context,
    path: str,
    words: tuple[str, ...],
    out: str | None,
    procedure: str | None,
    bench: str | None,
    plot: Path | None,
    **settings: Any,
) -> None:
    """Run a procedure again with its recording as the instrument, or play its stimuli on another bench."""
    with loading_libraries():
        from labrc.commands.console import carry_out
        from labrc.replaying.api import replay_job
        from labrc.replaying.changes import changes
        from labrc.replaying.jobs import procedure_of
        from labrc.replaying.tape import open_recording

    source = open_recording(path)
    kind = procedure_of(source, procedure) if words or procedure else None
    parameters = options.parse_parameters(context, kind, words) if kind else {}
    job = replay_job(source, kind, parameters, bench, **settings)
    if bench:
        carry_out(job, out, plot=plot)
        return
    with tempfile.TemporaryDirectory() as scratch:
        run = carry_out(job, out or scratch, plot=plot, kept=bool(out))
        found = changes(source, run)
    verdict = "these differ:" if found else "so do the results and the tables."
    click.echo("\n  ".join([f"Every shot matches the recording, and {verdict}", *found[:20]]))
