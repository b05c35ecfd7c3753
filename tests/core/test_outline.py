"""The levels of a whole run, as the window draws them before it starts."""

import numpy as np
import pytest

import labrc
from labrc import registry
from labrc.procedure import Job, outline_of_run
from labrc.procedure.outline import MOST_POINTS


def outline(name, **parameters):
    job = Job(name, parameters)
    return job.estimate, outline_of_run(job.estimate, job.bench)


def test_a_stepped_sweep_is_drawn_as_it_is_then_played():
    parameters = {"step_terminal": "e1", "steps": [0.5, -0.2, 0.1], "points": 5, "dwell": 0.1}
    _, drawn = outline("iv-sweep", **parameters)
    curve = labrc.run("iv-sweep", out="a.h5", **parameters).table("curve")
    assert not drawn.bands and not drawn.is_thinned
    times = np.repeat(np.arange(3), 5) * drawn.time[-1] / 3 + curve["time"] - 0.03
    for terminal, column in (("e0", "voltage"), ("e1", "step")):
        assert np.interp(times, drawn.time, drawn.levels[terminal]) == pytest.approx(curve[column])


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        *((name, {}) for name in registry.entries("procedures")),
        ("endurance", {"cycles": 1_000_000}),
        ("waveform", {"repeats": 1_000_000}),
        ("iv-sweep", {"points": 3, "cycles": 50_000}),
        ("noise-spectrum", {"duration": 1000}),
        ("lock-in", {"duration": 300, "terminals": "e0", "frequencies": "31"}),
    ],
)
def test_it_lasts_as_long_and_reaches_as_far_as_the_plan_in_few_points(name, parameters):
    estimate, drawn = outline(name, **parameters)
    assert len(drawn.time) < 1.1 * MOST_POINTS and (np.diff(drawn.time) > -1e-9).all()
    assert drawn.time[-1] == pytest.approx(estimate.seconds)
    for terminal, (low, high) in estimate.spans.items():
        ends = [[band.low, band.high] for band in drawn.bands if band.terminal == terminal]
        reached = np.concatenate([drawn.levels[terminal], *ends])
        assert np.nanmin(reached) <= low + 1e-6 and np.nanmax(reached) >= high - 1e-6


def test_what_a_search_chooses_is_left_open_and_what_only_repeats_is_not():
    estimate, search = outline("dnpu-gate")
    assert {band.terminal for band in search.bands if band.is_open} == set(estimate.spans)
    _, cycles = outline("endurance", cycles=1_000_000)
    assert cycles.bands and not any(band.is_open for band in cycles.bands)
