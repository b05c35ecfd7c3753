"""Running the acceptance test on an emulated template."""

from pathlib import Path

import labrc
from labrc import registry
from labrc.bench import check_bench
from labrc.hardware.emulation import Emulation, read_trace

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


def switches_of(file):
    """The names of all the assumptions that the emulators of this bench make."""
    rack = labrc.open_bench(file, emulate=True).rack
    with Emulation(rack.file).running(rack.state_path) as emulation:
        return set(emulation.assumptions)


def assert_finds_switches(report, file, switches, ruled_out):
    """The report tells the way of each of `switches`, lists the others as unknown, and the test kept the limits."""
    assert report.passed, report.problems
    told = {(name, seen.holds) for own in report.assumptions.values() for name, seen in own.items()}
    assert {each for each in told if each[1] is not None} == {(name, name not in ruled_out) for name in switches}
    assert set(report.ruled_out) == set(ruled_out)
    terminals, trace = labrc.open_bench(file, emulate=True).terminals, read_trace(file)
    assert not trace.violations(terminals) and not trace.away(terminals)
    assert {name for name, _ in told} == switches_of(file)
