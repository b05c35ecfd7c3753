"""`labrc analyse` and `labrc.analyse`, on runs of the procedures and on other programs' files."""

import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import labrc
from labrc.analysis import neurosim_curve
from labrc.cli import cli
from labrc.common import strict_json
from labrc.files.importing.importer import import_file
from labrc.files.importing.roles import ColumnFlags
from support.cells import loops


def imported(name, header, *columns, footer="", flags=None, **labels):
    lines = [header] * bool(header) + [",".join(map(str, row)) for row in zip(*columns, strict=True)]
    Path(f"{name}.csv").write_text("\n".join([*lines, footer]), encoding="utf-8")
    return str(import_file(f"{name}.csv", f"{name}.h5", flags, **labels).path)


def command(*words, status=0):
    result = CliRunner().invoke(cli, list(words), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return json.loads(result.stdout) if "--json" in words and not status else result.output


@pytest.mark.parametrize(
    ("procedure", "analysis", "parameters"),
    [
        ("switching", "switching", {"read_voltage": 0.1, "set_method": "knee"}),
        ("endurance", "switching", {}),
        ("retention", "retention", {}),
        ("plasticity", "plasticity", {}),
        ("ppf", "plasticity", {}),
        ("stdp", "stdp", {}),
        ("transfer", "transfer", {"channel_width": "1 mm", "channel_length": 1e-5, "gate_capacitance": 0.01}),
    ],
)
def test_a_run_gets_the_results_and_the_plots_of_its_procedure(procedure, analysis, parameters):
    run = labrc.run(procedure, out="run.h5", seed=1, **labrc.registry.load("procedures", procedure).quick | parameters)
    before = run.path.read_bytes()
    again = labrc.analyse(analysis, "run.h5")
    assert again.simulated
    assert len(again.results) > 5
    assert strict_json(again.results) == strict_json({name: run.results[name] for name in again.results})
    assert again.plots == [plot for plot in run.plots if run.table(plot.table_name).rows]
    for plot in again.plots:
        for column in plot.columns:
            np.testing.assert_array_equal(*(each.table(plot.table_name)[column] for each in (again, run)))
    assert run.path.read_bytes() == before


V, I = loops(4, compliance=1e-4)  # noqa: E741
TIME = np.arange(len(V)) / 10
LAYOUTS = {
    "units": ("t (s),U (mV),I (µA)", TIME, V * 1e3, I * 1e6),
    "no units": ("Current,Voltage", I, V),
    "no headings": ("", I, V),
    "no headings, with a time": ("", TIME, V, I),
    "Clarius": ("Time,BI,BV,AI,AV", TIME, -I, 0 * V, np.abs(I), V),
    "EasyEXPERT": ("V1,I1,V2,I2", 0 * V, 0 * I, V, I),
    "an error column": ("V,I error (A),I (A)", V, 0 * I + 1e-9, I),
    "a column for each cycle": ("V,I1,I2,I3,I4", V[:300], *I.reshape(4, -1)),
    "SET beside RESET": (
        "Vset,Iset,Vreset,Ireset",
        *(each.reshape(4, 2, -1)[:, k].ravel() for k in (0, 1) for each in (V, I)),
    ),
    "overflows": ("V,I", V, np.where(I >= 1e-4, 9.9e37, I)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_columns_of_an_imported_file_are_found_unaided(layout):
    results = command("analyse", "switching", imported("cell", *LAYOUTS[layout]), "--json")
    assert [results[name] for name in ("v_set", "v_reset", "r_high", "r_low", "cycles")] == pytest.approx(
        [0.91, -0.7, 1e5, 5e3, 4], rel=0.015
    )
    assert "Median" in results["methods"]["v_set"]


def test_read_currents_with_their_voltage_are_endurance_and_not_loops():
    path = imported("wear", "V_read,I_LRS,I_HRS", [0.2] * 20, [2e-5] * 20, [2e-6] * 20)
    results = command("analyse", "switching", path, "--json")
    assert (results["analysis"], results["r_high"]) == ("endurance", pytest.approx(1e5))


def test_columns_that_cannot_be_told_are_named_by_the_user():
    path = imported("cell", "a,b,c", TIME, V, I)
    assert "--column voltage=NAME --column current=NAME" in command("analyse", "switching", path, status=2)
    assert (
        command("analyse", "switching", path, "--column", "voltage=b", "--column", "current=3", "--json")["cycles"] == 4
    )
    told = imported("told", "a,b,c", TIME, V, I, flags=ColumnFlags(drive=("top=b",), read=("top=c",)))
    assert labrc.analyse("switching", told).results["cycles"] == 4


@pytest.mark.parametrize(
    ("fault", "verdict"), [("none", "switching"), ("open", "open"), ("short", "short"), ("ohmic", "no switching")]
)
def test_the_loops_of_any_procedure_get_their_verdict(fault, verdict):
    levels = {"loops": 2, "high": 1.5, "low": -1.5, "positive_compliance": 3e-4}
    run = labrc.run("iv-sweep", bench="sim-rram", sim={"formed": True, "fault": fault}, seed=0, **levels)
    assert labrc.analyse("switching", run).results["verdict"] == verdict


def test_a_forming_ramp_sets_at_the_forming_voltage():
    run = labrc.run("forming", seed=0)
    assert labrc.analyse("switching", run).results["v_set"] == pytest.approx(run.results["v_form"], abs=0.05)


def test_many_runs_give_the_statistics_from_device_to_device():
    Path("chip").mkdir()
    for name, sample, v_set in (("a1", "A", 0.79), ("a2", "A", 0.79), ("b", "B", 0.89), ("c", "", 1.19)):
        imported(f"chip/{name}", "V,I", *loops(3, v_set=v_set, compliance=1e-4), sample=sample)
    imported("chip/dead", "V,I", V, 0 * V)
    imported("chip/notes", "x,y", [1, 2], [3, 4])
    results = command("analyse", "switching", "chip", "--json", "--out", "chip/all.h5")
    assert (results["devices"], results["verdicts"], results["left_out"]) == (4, {"switching": 3, "open": 1}, ["notes"])
    assert results["v_set"] == pytest.approx(0.9)
    assert results["device_to_device"]["v_set"]["sd"] == pytest.approx(np.std([0.8, 0.9, 1.2], ddof=1))
    assert [run["run"] for run in results["runs"]] == ["a1", "a2", "b", "c", "dead"]
    assert labrc.open_run("chip/all.h5").table("devices")["device"].tolist() == ["A", "B", "c", "dead"]
    assert command("analyse", "switching", "chip", "--json", "--by", "run")["devices"] == 5
    assert "From device to device" in command("analyse", "switching", "chip/a*.h5", "chip/b.h5")


def test_a_file_with_a_device_column_is_many_devices():
    voltage, current = np.concatenate([loops(2, r_low=ohms) for ohms in (2e3, 4e3, 9e3)], axis=1)
    path = imported("chip", "device,V,I", np.repeat(["x", "y", "z"], 600), voltage, current)
    assert labrc.analyse("switching", path).table("devices")["r_low"] == pytest.approx([2e3, 4e3, 9e3])


def test_a_chips_folder_is_analysed_and_plotted():
    Path("chip.csv").write_text("device,sim.fault\nA,none\nB,open\nC,none\nD,none\n")
    command(
        "sweep", "switching", "--cycles", "3", "--step", "0.05", "--devices", "chip.csv", "--jobs", "1", "--out", "chip"
    )
    results = command("analyse", "switching", "chip", "--json", "--plot", "chip.png")
    assert (results["verdicts"], results["cycles"], results["simulated"]) == ({"switching": 3, "open": 1}, 9, True)
    assert Path("chip.png").stat().st_size > 20_000


@pytest.mark.parametrize(
    ("header", "scales", "settings"),
    [
        ("", (1, 1), {}),
        ("cycle,LRS (kΩ),HRS (Mohm)", (1e-3, 1e-6), {}),
        ("n,R1,R2", (1, 1), {}),
        ("cycle,I_on,I_off", None, {"read_voltage": "200 mV"}),
    ],
)
def test_imported_endurance(header, scales, settings):
    cycle = np.arange(1, 101)
    low, high = 1e4 + cycle % 3, np.where(cycle < 80, 1e5, 1.1e4) + cycle % 2
    columns = (low * scales[0], high * scales[1]) if scales else (0.2 / low, 0.2 / high)
    results = labrc.analyse("switching", imported("wear", header, 10 * cycle, *columns), **settings).results
    assert (results["endurance"], results["r_low"], results["share_read"]) == pytest.approx((800, 1e4, 0.1), rel=1e-3)


X = np.linspace(0, 1, 41)
UP, DOWN = (1e-6 + 9e-6 * neurosim_curve(x, bend) for x, bend in ((X, 1 / 0.4992), (1 - X, -1 / 1.2517)))
BOTH, SIGNS = np.r_[UP, DOWN[1:]], np.repeat([0, 1, -1], [1, 40, 40])
TRAINS = {
    "two columns": ("", UP, DOWN),
    "named columns": ("pulse,depression (µS),potentiation (µS)", range(41), DOWN * 1e6, UP * 1e6),
    "one column": ("pulse,G (S)", range(81), BOTH),
    "resistances": ("Pulse voltage (V),R (ohm)", -2 * SIGNS, 1 / BOTH),
    "words": ("phase,Current (A)", np.array(["read", "LTP", "LTD"])[SIGNS], 0.1 * BOTH),
    "pulses and reads": ("V,I", np.c_[2 * SIGNS, 0 * BOTH + 0.1].ravel(), np.c_[SIGNS * 1e-3, 0.1 * BOTH].ravel()),
}


@pytest.mark.parametrize("layout", TRAINS)
def test_imported_potentiation_and_depression(layout):
    results = labrc.analyse("plasticity", imported("synapse", *TRAINS[layout])).results
    assert (results["nonlinearity_up"], results["nonlinearity_down"]) == pytest.approx((2.4, -1), abs=0.005)


def test_retention_takes_the_temperatures_from_the_files_or_from_the_user():
    time, paths = np.geomspace(1, 1e7, 50), []
    for celsius in (125, 150, 175):
        ohms = 1e3 * (1 + time / (1e-9 * np.exp(1.1 / (8.617333e-5 * (celsius + 273.15)))))
        paths.append(
            imported(celsius, f"# Temperature = {celsius} C\nt (h),LRS,HRS", time / 3600, ohms, 0 * ohms + 1e6)
        )
    stated = command("analyse", "retention", *paths, "--json")
    assert stated["activation_energy"] == pytest.approx(1.1, rel=0.01)
    assert list(stated["survived_seconds"]) == ["HRS (398 K)", "HRS (423 K)", "HRS (448 K)"]
    assert "device_to_device" not in stated
    told = labrc.analyse("retention", paths, temperature=[398.15, "150C", "175 °C"], use_temperature="125C").results
    assert told["extrapolated_seconds"] == pytest.approx(stated["failure_seconds"]["LRS (398 K)"], rel=0.01)


def test_the_geometry_may_stand_in_the_file():
    gate = np.linspace(0, 5, 51)
    path = imported("fet", "GateV,DrainI", gate, 1e-6 * (gate - 1).clip(0) + 1e-12, footer="V_DS = 0.1\nWidth/um = 100")
    results = command("analyse", "transfer", path, "--channel-length", "10um", "--gate-capacitance", "1e-3", "--json")
    assert (results["threshold"], results["mobility"]) == pytest.approx((1, 1e-3))


@pytest.mark.parametrize("empty", [0, 20, 51, 101])
def test_an_empty_cell_does_not_join_the_curves_of_several_drain_voltages(empty):
    gate, drain = np.tile(np.linspace(0, 5, 51), 3), np.repeat([0.1, 0.5, 1.0], 51)
    current = 1e-5 * drain * (gate - 1).clip(0) + 1e-12
    path = imported("fet", "GateV,DrainV,DrainI", gate, [*drain[:empty], "", *drain[empty + 1 :]], current)
    assert labrc.analyse("transfer", path).results["transconductance"] == pytest.approx(1e-6)
    assert labrc.analyse("transfer", path, drain_voltage=0.5).results["transconductance"] == pytest.approx(5e-6)


KELVIN, BIAS = np.linspace(80, 290, 8), np.linspace(-0.5, 0.5, 21)
MOTT = 1e-3 * np.exp(-((3e5 / KELVIN) ** (1 / 3)))
CONDUCTION = {
    "curves": ("T,V,I", KELVIN.repeat(21), np.tile(BIAS, 8), np.outer(MOTT, BIAS).ravel()),
    "resistances": ("Temperature (°C),R (kohm)", KELVIN - 273.15, 1e-3 / MOTT),
    "one bias": ("t (s),T (K),V (V),I (A)", range(8), KELVIN, [0.1] * 8, 0.1 * MOTT),
    "currents alone": ("T_K,I_A", KELVIN, -0.1 * MOTT),
}


@pytest.mark.parametrize("layout", [*CONDUCTION, "a file for each"])
def test_imported_conduction(layout):
    if layout in CONDUCTION:
        words = [imported("film", *CONDUCTION[layout])]
    else:
        words = [imported(number, "V,I", BIAS, each * BIAS) for number, each in enumerate(MOTT)]
        assert "Give --temperature" in command("analyse", "conduction", *words, status=2)
        words += ["--temperature", ",".join(map(str, KELVIN))]
    results = command("analyse", "conduction", *words, "--json")
    assert (results["verdict"], results["exponent"]) == ("Mott 2D", pytest.approx(1 / 3, abs=0.002))


def test_conduction_takes_the_temperature_from_the_environment():
    runs = [labrc.run("iv-sweep", bench="sim-cryostat", set={"T": kelvin}, seed=0) for kelvin in (290, 260, 230, 200)]
    points = labrc.analyse("conduction", runs).table("points")
    assert points["temperature"] == pytest.approx([200, 230, 260, 290], abs=0.3)
    cooled = labrc.run("monitor", bench="sim-dipstick", hold="e0=0.3", duration=1500, interval=10, seed=0)
    assert labrc.analyse("conduction", cooled).results["temperature_range"] == pytest.approx([147, 293], abs=6)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["swiching", "cell.h5"], "Did you mean 'switching'"),
        (["switching", "cell.csv"], "labrc import"),
        (["switching", "absent.h5"], "no run file"),
        (["switching", "empty"], "no run to analyse"),
        (["transfer", "cell.h5"], "--column gate=NAME"),
        (["plasticity", "cell.h5"], "the voltage is swept"),
        (["switching", "cell.h5", "--tolerance", "3"], "has no use for tolerance"),
        (["switching", "cell.h5", "--min-window", "3"], "has no use for min_window"),
        (["switching", "cell.h5", "--read-voltage", "1 A"], "read_voltage cannot be"),
        (["switching", "cell.h5", "--column", "voltage=X"], "no column 'X'"),
        (["switching", "cell.h5", "--column", "volts=V"], "Did you mean 'voltage'"),
        (["switching", "cell.h5", "--by", "wafer"], "named 'wafer'"),
        (["switching", "cell.h5", "--out", "cell.h5"], "exists"),
        (["conduction", "cell.h5", "--temperature", "80,90"], "2 temperatures for 1 run"),
        (["conduction", "cell.h5", "--temperature", "-5"], "kelvin above 0"),
        (["conduction", "cell.h5", "--temperature", "80"], "three temperatures"),
    ],
)
def test_a_mistake_is_refused_with_its_remedy(words, message):
    imported("cell", "V,I", V, I)
    Path("empty").mkdir()
    assert message in command("analyse", *words, status=2)
