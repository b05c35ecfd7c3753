"""`labrc score`: print the memory capacity and NARMA error of a stored run."""

from __future__ import annotations

from typing import Any

import click

_CORRELATED = 0.2  # squared, between one input and the next: more than chance gives even a short run


@click.command()
@click.argument("path", metavar="RUN.h5")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option("--delays", type=click.IntRange(1, 1000), default=30, show_default=True, help="The longest delay.")
@click.option(
    "--train", type=float, default=0.8, show_default=True, help="The share of the rows, from the first, to fit on."
)
@click.option("--terminal", metavar="NAME", help="The input.  [default: the one terminal whose level varies]")
@click.option("--read", multiple=True, metavar="NAME", help="Use only this terminal's readings; may be repeated.")
@click.option(
    "--ridge/--least-squares", default=None, help="The readout.  [default: ridge only for a run of reservoir-benchmark]"
)
def command(path: str, as_json: bool, **settings: Any) -> None:
    """Give the memory capacity and the NARMA error of a run with one driven terminal."""
    from labrc.common.text import format_count, print_table, strict_json
    from labrc.replaying.scoring import score_run
    from labrc.runfile.run import Run

    scores = score_run(Run(path, follow=False), **settings)
    if as_json:
        click.echo(strict_json(scores))
    else:
        abouts = {
            "memory_capacity": f"Squared correlations, summed over delays 1 to {settings['delays']}",
            "input_alone": "The same from the present input, with no device; near 0 for a random input",
            "narma_nrmse": "NARMA-10: RMS error over the target's standard deviation; 1 is no better than the mean",
            "control_narma_nrmse": "Of a delay line of 31 taps, with no device; a device has to be lower",
        }
        print_table(
            [(name, f"{scores[name]:.4f}", about) for name, about in abouts.items() if name in scores],
            f"{path}{' (simulated)' * scores['simulated']}: "
            f"{format_count(scores['rows'], 'row')} of {scores['terminal']}, "
            f"{format_count(scores['features'], 'feature')}, {scores['flagged']:,} flagged; "
            f"{scores['readout']} on the first {100 * scores['train']:g} %, scored on the rest",
        )
        terms = [f"{term:.4f}" for term in scores["terms"]]
        rows = [(f"{i + 1}-{min(i + 10, len(terms))}", *terms[i : i + 10]) for i in range(0, len(terms), 10)]
        print_table(rows, "The term of each delay")
    if scores["input_correlation"] > _CORRELATED:
        click.echo(
            "labrc: The input predicts its own past, so this is no measure of memory. Drive it at random.", err=True
        )
