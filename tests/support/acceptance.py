"""Running the acceptance test on an emulated template."""

from pathlib import Path

from labrc import registry
from labrc.bench import check_bench

SHOT_TRIALS = ("second-shot", "level-after-a-list", "lag", "pulse-widths", "compliance", "abort", "overheads")


def bench_file(template):
    if not (path := Path(f"{template}.toml")).exists():
        path.write_text(registry.read_toml("templates", template), encoding="utf-8")
    return path


def accept(template, ohms, **options):
    return check_bench(bench_file(template), emulate=True, resistor=ohms, **options)


def only_problem(report):
    (problem,) = report.problems
    return problem
