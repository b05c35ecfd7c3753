"""Runs as figures: `labrc plot`, `labrc.plot` and `run.plot`."""

import re
import subprocess
import sys
import tracemalloc
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

import labrc
from labrc import Confusion, HeatMap, Line
from labrc.figures import GUIDE, Arrays, LineSeries, Palette, Screen, prefixed
from labrc.figures.paper_panels import paint_lines
from labrc.figures.thinning import Thinned, without_hidden
from labrc.runfile.declarations import plot_from_json

FORMAT_1 = Path(__file__).parents[2] / "data" / "format-1" / "finished.h5"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for number, (stop, sample) in enumerate([(1.0, "_b"), (0.25, r"$\frac$ 5"), (0.5, "c")]):
        out = folder / f"{number}.h5"
        labrc.run("iv-sweep", stop=stop, points=7, sample=sample, meta={"wafer": f"W{number // 2}"}, out=out, seed=1)
    return folder


def words_in(svg):
    return re.findall(r"<text[^>]*>([^<]*)</text>", Path(svg).read_text(encoding="utf-8"))


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def recorded(plots, results=None, **tables):
    """A run with these tables, each given as its columns."""

    class Given(labrc.Procedure):
        def plan(self):
            for name, columns in tables.items():
                setattr(self, name, labrc.Table(**dict.fromkeys(columns, "")))
            self.plots, self.results = plots, tuple(map(labrc.Result, results or ()))
            return labrc.Plan(labrc.plateaus({"drain": [-1.0, 1.0]}, 0.1, "drain"))

        def execute(self):
            self.bench.play(self.plan().parts[0].stimulus)
            for name, columns in tables.items():
                self.record(self.tables()[name], **columns)
            self.report(**results or {})

    return labrc.run(Given, bench="sim-sefet")


def test_runs_are_overlaid_in_the_order_of_a_parameter_at_a_columns_width(folder, cli):
    cli("plot", folder, "--out", "a.svg", "--by", "stop", "--logy")
    words = words_in("a.svg")
    assert [word for word in words if word in ("250 mV", "500 mV", "1 V")] == ["250 mV", "500 mV", "1 V"]
    assert {"e0 voltage (V)", "iv-sweep, 3 runs (simulated)"} <= set(words)
    assert any(word.startswith("|e3 current|") for word in words)
    assert float(re.search(r'width="([\d.]+)pt"', Path("a.svg").read_text("utf-8"))[1]) == pytest.approx(86 / 25.4 * 72)


def test_runs_with_one_value_share_a_colour_and_an_entry(folder):
    assert legend_of(labrc.plot(labrc.find(folder), by="wafer").axes[0]) == ["W0", "W1"]


def test_users_text_stays_text_and_matplotlibs_settings_stay_as_they_were(folder, cli):
    before = dict(matplotlib.rcParams)
    cli("plot", folder / "*.h5", "--out", "a.svg", "--title", "")
    assert {"_b", r"$\frac$ 5", "simulated"} <= {word.strip() for word in words_in("a.svg")}
    assert dict(matplotlib.rcParams) == before


def test_files_need_neither_qt_nor_pyplot(folder):
    code = "import sys, labrc\nfor end in ('pdf', 'png'): labrc.plot(sys.argv[1], 'a.' + end)\nprint(*sys.modules)"
    printed = subprocess.run([sys.executable, "-c", code, folder / "0.h5"], capture_output=True, text=True, check=True)
    assert not {"PyQt5", "pyqtgraph", "matplotlib.pyplot"} & set(printed.stdout.split())
    assert Path("a.png").read_bytes().startswith(b"\x89PNG")
    assert Path("a.pdf").read_bytes().startswith(b"%PDF") and b"/Type3" not in Path("a.pdf").read_bytes()


def test_a_users_axes_get_the_data_in_si_units_and_say_simulated(folder):
    ax = Figure().add_subplot()
    first, second = (labrc.open_run(folder / name) for name in ("0.h5", "2.h5"))
    assert first.plot(ax=ax, label="before") is ax.figure
    second.plot(ax=ax, label="after")
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), first.table("curve")["current"])
    assert ax.lines[0].get_color() != ax.lines[1].get_color() and legend_of(ax) == ["before", "after"]
    assert ax.get_ylabel() == "e3 current (nA)" and [text.get_text() for text in ax.texts] == ["simulated"]
    assert ax.yaxis.get_major_formatter().format_ticks([0.0, 2.5e-9]) == ["0.0", "2.5"]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("--out a.jpg", ".png, .pdf or .svg"),
        ("--out a.pdf --by stpo", "stop"),
        ("--out a.pdf --panel 9", "1: Sweep of e0"),
        ("--out a.pdf --y curent", "current"),
        ("--out a.pdf --width 3", "86mm"),
        ("--out a.pdf --label one", "Give one for each"),
    ],
)
def test_a_bad_request_is_refused_and_writes_nothing(folder, cli, words, said):
    assert said in cli("plot", folder, *words.split(), status=2).output
    assert not list(Path().glob("a.*"))


def test_a_run_that_does_not_fit_is_never_left_out_in_silence(folder):
    with pytest.raises(labrc.Refused, match="has no table with the columns"):
        labrc.plot([folder / "0.h5", recorded(())])
    with pytest.raises(labrc.Refused, match="holds a run"):
        labrc.plot(folder, Path("run.png").write_bytes(FORMAT_1.read_bytes()) and "run.png")


def test_a_plain_sweep_and_a_stepped_one_are_overlaid_in_either_order(folder):
    runs = [folder / "0.h5", labrc.run("iv-sweep", points=7, step_terminal="e1", steps="0, 0.5")]
    for each in (runs, runs[::-1]):
        groups = sorted(label.partition(", e1 voltage ")[2] for label in legend_of(labrc.plot(each).axes[0]))
        assert groups == ["", "0 V", "500 mV"]


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_run_with_no_readings_yet_says_so():
    with labrc.connect("sim-dnpu", out="empty.h5"):
        labrc.plot("empty.h5", "a.svg")
    assert "This run holds nothing to plot" in words_in("a.svg")


def test_old_runs_and_runs_with_no_plots_are_drawn():
    assert legend_of(labrc.plot(FORMAT_1).axes[0])
    assert recorded(()).plot().axes[0].get_ylabel().startswith("Drain current")


def test_the_main_panel_is_largest_and_one_thing_has_one_colour():
    plots = (
        Line("t", "x", ("b", "a"), labels={"a": "set"}),
        Line(
            "t",
            "x",
            "a",
            "kind",
            main=True,
            style="points",
            labels={"s": "set"},
            errors="b",
            fits="x",
            thresholds={"goal": 9.0},
            events={"onset": "onset", "never": "absent"},
        ),
        HeatMap("t", "x", "a", "b", square=True, over=Line("t", "x", "a", "kind", style="points", labels={"s": "set"})),
    )
    assert [plot_from_json(plot.to_json()) for plot in plots] == list(plots)
    table = {"x": [1.0, 2, 3], "a": [4.0, 5, 6], "b": [0.1, 0.2, 0.3], "kind": ["r", "s", "s"]}
    main, other, plane = recorded(plots, {"onset": 2.5}, t=table).plot().axes
    areas = [ax.get_window_extent().size.prod() for ax in (main, other, plane)]
    assert areas[0] > 2 * max(areas[1:]) and np.ptp(plane.get_window_extent().size) < 1
    drawn = [{line.get_label(): line for line in ax.lines} for ax in (main, other, plane)]
    assert len({lines["set"].get_color() for lines in drawn}) == 1
    assert legend_of(main) == ["r", "set", "goal", "onset", "standard deviation", "fit"]
    assert (drawn[0]["goal"].get_color(), drawn[0]["onset"].get_xdata()[0]) == (GUIDE, 2.5)
    np.testing.assert_allclose(main.collections[0].get_segments()[0], [[1, 3.9], [1, 4.1]])


def test_awkward_columns_are_drawn():
    table = {"nan": [np.nan] * 2, "zero": [0.0] * 2, "text": ["$a", "b$"], "vector": [[1.0, 2], [3, 4]], "one": [1, 1]}
    plots = [Line("t", name, name, log_x=True, log_y=True, arrows=True) for name in table]
    figure = recorded([*plots, HeatMap("t", "text", "one", "nan"), Confusion("t", "text", "one")], t=table).plot(
        "a.svg"
    )
    assert len(figure.axes) == 7 and {"$a", "Nothing to draw"} <= set(words_in("a.svg"))


@given(st.integers(1, 9), st.integers(0, 2**31), st.booleans(), st.booleans())
def test_thinning_keeps_real_points_and_the_extremes_of_every_stretch(pieces, seed, joined, log):
    rng = np.random.default_rng(seed)
    x, y = np.arange(1.0, 20_001), np.where(rng.random(20_000) < 0.01, np.nan, rng.normal(size=20_000))
    thinned = Thinned(1000, 100, (log, False), joined=joined)
    for part in np.array_split(np.arange(len(x)), pieces):
        thinned.extend(x[part], y[part])
    np.testing.assert_array_equal(thinned.y, y[thinned.x.astype(int) - 1])
    assert (np.nanmin(thinned.y), np.nanmax(thinned.y)) == (np.nanmin(y), np.nanmax(y))
    assert len(thinned.x) <= 1000 or not joined
    for row in rng.choice(np.flatnonzero(np.isfinite(y)), 10) if joined else ():
        near = thinned.y[np.abs(np.log(thinned.x / x[row])) < 0.4 if log else np.abs(thinned.x - x[row]) < 800]
        assert np.nanmin(near) <= y[row] <= np.nanmax(near)


def test_a_long_curve_keeps_its_spike_and_its_flag_in_memory_that_does_not_grow(monkeypatch):
    monkeypatch.setattr("labrc.figures.series.BLOCK_ROWS", 20_000)
    x, y = np.arange(1e6), np.zeros(1_000_000)
    y[654_321], y[123_457] = 1e-9, np.nan
    ax = Figure().add_subplot()
    tracemalloc.start()
    paint_lines(ax, LineSeries(Line("t", "x", "y")), Screen({"": Arrays({"x": x, "y": y}, {})}, {}))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    curve, crosses = ax.lines
    assert peak < x.nbytes and len(curve.get_xdata()) < 25_000
    assert curve.get_xdata()[np.nanargmax(curve.get_ydata())] == 654_321 and list(crosses.get_xdata()) == [123_457]


def test_things_in_one_panel_never_share_a_colour():
    palette = Palette()
    palette.colours(list("abcdefghijkl"))
    palette.colours(["m"])
    assert len(set(palette.colours(["a", "m"]).values())) == 2


def test_of_repeated_loops_only_the_strokes_that_show_are_painted():
    x = np.tile([0.0, 1, 2, 1], 50)
    beneath, above = x.copy(), x.copy()
    beneath[101] = 9.0
    (_, first), (_, last) = without_hidden([(x, beneath), (x, above)], (False, False))
    assert np.nanmax(first) == 9 and len(first) < 8 and len(last) < 8 and {0, 1, 2} <= set(last)


def test_a_long_time_axis_stays_in_seconds():
    assert prefixed(9e5, "s") == (1.0, "s") and prefixed(2e-12, "A/sqrt(Hz)") == (1e12, "pA/sqrt(Hz)")


def imported(name, text):
    Path(f"{name}.csv").write_text(text, encoding="utf-8")
    return labrc.import_files(f"{name}.csv", f"{name}.h5")[0]


def test_units_that_differ_by_a_prefix_are_converted_and_others_are_named():
    warm, cold = imported("warm", "V (mV),I (µA)\n100,1\n200,2\n"), imported("cold", "V (V),I (nA)\n0.1,3\n0.2,4\n")
    curves = [line.get_xydata() for line in labrc.plot([warm, cold], x="V", y="I").axes[0].lines]
    np.testing.assert_allclose(curves, [[[0.1, 1e-6], [0.2, 2e-6]], [[0.1, 3e-9], [0.2, 4e-9]]])
    with pytest.raises(labrc.Refused, match=r"has I in mV, but .* has I in µA"):
        labrc.plot([warm, imported("odd", "V (V),I (mV)\n0.1,3\n0.2,4\n")], x="V", y="I")


def test_numbers_within_labels_are_sorted_by_their_value(cli):
    Path("iv.csv").write_text("V (V),I (A)\n0,1\n1,2\n")
    labels = ["2.25nm", "2.5nm", "5nm", "10nm", "W2", "W10"]
    for label in labels:
        cli("import", "iv.csv", "--out", f"{label}.h5", "--meta", f"thick={label}")
    assert legend_of(labrc.plot(sorted(Path().glob("*.h5")), by="thick").axes[0]) == labels


def test_an_imported_curve_is_overlaid_with_a_measured_one_by_its_units(cli):
    Path("old.csv").write_text("U (mV),I (uA)\n-200,-40\n0,0\n200,40\n")
    Path("trace.csv").write_text("t (s),I (uA)\n0,1\n1,2\n2,3\n")
    for name in ("old", "trace"):
        cli("import", f"{name}.csv", "--out", f"{name}.h5")
    new = labrc.run("iv-sweep", points=5)
    for runs in (["old.h5", new], [new, "old.h5"]):
        curves = [line.get_xydata() for line in labrc.plot(runs).axes[0].lines if len(line.get_xydata()) == 3]
        np.testing.assert_allclose(curves[0], [[-0.2, -40e-6], [0, 0], [0.2, 40e-6]])
    with pytest.raises(labrc.Refused, match="has no table with the columns"):
        labrc.plot([new, "trace.h5"])
