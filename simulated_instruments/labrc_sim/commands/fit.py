"""The command `labrc fit`, which makes a simulated twin of a measured device."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from labrc.commands import plot_option, save_picture
from labrc.errors import Refused
from labrc.runfile import Line

if TYPE_CHECKING:
    from labrc_sim.surrogates import Fitted
    from labrc_sim.twins.twin import Twin

_MOST_PLOTS = 8

Plots = list[tuple[Line, Mapping[str, str], Mapping[str, Any]]]  # each with its table's units and columns


@click.command()
@click.argument("source", metavar="RUN.h5|MODEL.pt", type=click.Path(path_type=Path))
@click.option(
    "--out", required=True, metavar="BENCH.toml", type=click.Path(path_type=Path), help="The simulated bench to write."
)
@click.option(
    "--model", type=click.Choice(["sefet", "pani", "surrogate"]), help="[default: the one that suits the run]"
)
@click.option("--epochs", type=click.IntRange(1), help="Passes over the points when training a surrogate.")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, help="Seeds the training of a surrogate.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@plot_option
def command(source: Path, out: Path, model: str | None, as_json: bool, plot: Path | None, **training: Any) -> None:
    """Make a simulated bench of your own device: a fitted SE-FET or PANI model, or a DNPU surrogate.

    Model and measurement are drawn on the readings that were held out, into BENCH.fit.png unless --plot names a file.
    """
    from labrc.common import strict_json
    from labrc.runfile import open_run
    from labrc_sim import surrogates
    from labrc_sim.twins.twin import Twin, choose_model

    _check_bench_path(out)
    run = None if surrogates.is_brainspy(source) else open_run(source)
    model = model or (choose_model(run) if run else "surrogate")
    if model != "surrogate" and (not run or training["epochs"]):
        raise Refused(
            f"{'--epochs' if run else source} is for a surrogate, not for the {model} model. Drop one of them."
        )
    if not run and training["epochs"]:
        raise Refused(f"{source} is already trained, so --epochs has nothing to do. Drop it.")
    with _progress() as on_progress:
        if run and model != "surrogate":
            twin = Twin.of(run, model, on_progress)
            twin.write(out)
            lines = [*twin.lines(), f"Wrote the simulated bench {out}, fitted to all the readings."]
            summary, plots = twin.summary() | {"bench": str(out)}, _twin_plots(twin)
        else:
            if run:
                fitted = surrogates.bench_from_run(run, out, on_progress=on_progress, **training)
            else:
                fitted = surrogates.bench_from_brainspy(source, out)
            lines, summary, plots = fitted.lines, fitted.summary, _surrogate_plots(fitted)
    click.echo(strict_json(summary) if as_json else "\n".join(lines))
    try:
        if plot and not plots:
            raise Refused(f"{source} holds no measurements to draw.")
        if plots:
            _draw(plots[:_MOST_PLOTS], source, plot or out.with_suffix(".fit.png"))
    except Refused as refusal:  # the bench is written, and that is what the exit status is about
        click.echo(f"labrc: no picture. {refusal}", err=True)


def _check_bench_path(out: Path) -> None:
    from labrc.runfile import check_data_path

    if check_data_path(out).suffix.casefold() != ".toml":
        raise Refused(f"The name of a bench file ends in .toml, and {out} does not. Choose another name.")


@contextmanager
def _progress() -> Iterator[Callable[[float], None]]:
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("fit", total=1.0)
        yield lambda done: bar.update(task, completed=done)


def _twin_plots(twin: Twin) -> Plots:
    import numpy as np

    history, trial = twin.model.history, twin.fit.trial
    rows = {name: np.isfinite(history.readings[name]) for name in trial.predicted}
    views = [(name, "held out", rows[name] & trial.held_out) for name in rows]
    views += [(name, "the whole run", rows[name]) for name in rows if len(rows) == 1]
    plots: Plots = []
    for name, what, shown in (view for view in views if view[2].any()):
        # Held-out stretches lie far apart in time, so they are drawn side by side.
        x, unit, place = (
            ("reading", "", np.arange(shown.sum())) if what == "held out" else ("time", "s", history.time[shown])
        )
        columns = {x: place, "measured": history.readings[name][shown], "model": trial.predicted[name][shown]}
        title = f"{twin.model.own_names.get(name, name)}, {what}: a {trial.verdict} fit"
        line = Line(str(len(plots)), x, ("measured", "model"), title=title, styles={"model": "fit"})
        plots.append((line, {x: unit, "measured": "A", "model": "A"}, columns))
    return plots


def _surrogate_plots(fitted: Fitted) -> Plots:
    return [
        (
            Line(
                name,
                "measured",
                "model",
                title=f"{name}, held out",
                style="points",
                square=True,
                x_name="Measured current",
                y_name="Model's current",
                thresholds={"perfect model": "measured"},
            ),
            {"measured": "A", "model": "A"},
            {"measured": measured, "model": fitted.predicted[name]},
        )
        for name, measured in fitted.measured.items()
    ]


def _draw(plots: Plots, source: Path, path: Path) -> None:
    """Save the plots as a picture. The renderer draws only runs, so the curves go into a temporary run file first."""
    from labrc.runfile import RunWriter, open_run

    with tempfile.TemporaryDirectory() as folder:
        facts = {"procedure": f"A model fitted to {source.name}", "plots": [line.to_json() for line, _, _ in plots]}
        writer = RunWriter(Path(folder) / "fit.h5", facts)
        try:
            for line, units, columns in plots:
                writer.table(f"tables/{line.table_name}", units).append(columns)
        finally:
            writer.close("finished")
        save_picture(open_run(writer.path), path)
