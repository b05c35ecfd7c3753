"""Imported tables whose other columns, units or flags must not change the figures."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

import labrc
from labrc import Refused

CYCLE, LOW, HIGH = np.arange(1, 101), np.full(100, 1e3), np.full(100, 1e5)
WORN = np.where(CYCLE < 60, HIGH, 1.1e3)
SECONDS = np.geomspace(1, 1e4, 40)
DECAY = 1e-4 * np.exp(-SECONDS / 2000)
KELVIN = np.linspace(300, 400, 8)
ACTIVATED = np.exp(-0.3 / 8.617333e-5 / KELVIN)
NUMBERS = itertools.count()


def imported(header, *columns, encoding="utf-8", **flags):
    rows = [",".join(map(str, row)) for row in itertools.zip_longest(*columns, fillvalue="")]
    (path := Path(f"{next(NUMBERS)}.csv")).write_text("\n".join([header, *rows]), encoding=encoding)
    return labrc.import_files(path, path.with_suffix(".h5"), **flags)[0]


def results(analysis, *table, **flags):
    return labrc.analyse(analysis, imported(*table, **flags)).results


def test_cells_that_have_not_worn_out_count_in_the_median_endurance():
    worn, sound = ([imported("cycle,R_LRS,R_HRS", CYCLE, LOW, high) for _ in range(2)] for high in (WORN, HIGH))
    mostly_sound = labrc.analyse("endurance", [worn[0], *sound]).results
    assert np.isnan(mostly_sound["endurance"]) and mostly_sound["endurance_at_least"] == 100
    mostly_worn = labrc.analyse("endurance", [*worn, sound[0]]).results
    assert mostly_worn["endurance"] == 60 and np.isnan(mostly_worn["endurance_at_least"])


@pytest.mark.parametrize(
    "table",
    [
        ("cycle,V_set (V),V_reset,R_LRS (ohm),R_HRS (ohm)", CYCLE, LOW * 1e-3, -LOW * 1e-3, LOW, WORN),
        ("cycle,G_high (S),G_low (S)", CYCLE, 1 / LOW, 1 / WORN),
    ],
)
def test_endurance_finds_the_two_states(table):
    found = results("endurance", *table)
    assert (found["endurance"], found["r_low"]) == pytest.approx((60, 1e3))


@pytest.mark.parametrize(
    "table",
    [
        ("T_K,time_s,G (S)", SECONDS * 0 + 400, SECONDS, DECAY),
        ("T/K,t/s,R/Ohm", SECONDS * 0 + 400, SECONDS, 1 / DECAY),
        ("t_HRS (s),R_HRS (ohm),t_LRS (s),R_LRS (ohm)", SECONDS / 10, SECONDS * 0 + 1e6, SECONDS, 1 / DECAY),
        ("time (s),G (S),in_compliance", SECONDS, DECAY, [False] * 40),
    ],
)
def test_retention_finds_its_times(table):
    assert results("retention", *table)["retention_seconds"] == pytest.approx(1386, rel=0.01)


def test_retention_takes_times_of_day():
    minutes = np.arange(40)
    found = results("retention", "time,G (S)", [f"14:{m:02}:00" for m in minutes], 1e-4 * 0.5 ** (minutes / 9.5))
    assert found["retention_seconds"] == pytest.approx(630, rel=0.02)


def test_retention_says_that_a_state_ends_in_compliance():
    late = (SECONDS > 500).astype(int)
    found = results("retention", "time (s),G (S),in_compliance", SECONDS, 1e-6 + late * 1e-3, late)
    assert found["retention_at_least"] < 500 and "may have failed" in found["reason"]


@pytest.mark.parametrize("heading", ["T (mK)", "T_mK"])
def test_millikelvin(heading):
    assert results("conduction", f"{heading},G (S)", KELVIN * 1e3, ACTIVATED)["activation_energy"] == pytest.approx(0.3)


def test_a_temperature_in_an_unknown_unit_is_refused():
    run = imported("T (°C),G (S)", KELVIN - 273.15, ACTIVATED, encoding="cp1252")
    with pytest.raises(Refused, match="--encoding"):
        labrc.analyse("conduction", run, columns={"temperature": "1"})


def test_a_device_with_too_few_temperatures_is_left_out_and_not_merged():
    devices = [("A", 1, 8), ("B", 2, 8), ("C", 30, 2)]
    runs = [imported("T (K),G (S)", KELVIN[:n], size * ACTIVATED[:n], sample=name) for name, size, n in devices]
    found = labrc.analyse("conduction", runs).results
    assert found["activation_energy"] == pytest.approx(0.3) and "three temperatures: C" in found["reason"]


def test_an_instruments_own_column_of_compliance_counts():
    table = KELVIN, KELVIN * 0 + 1, np.minimum(ACTIVATED, ACTIVATED[5]), [*"FFFFFFTT"]
    assert results("conduction", "T (K),V (V),I (A),Compliance", *table)["activation_energy"] == pytest.approx(0.3)


def test_a_duration_is_no_ratio():
    ms = np.geomspace(10, 1000, 12)
    found = results("ppf", "Interval (ms),Pulse duration (ms),PPF ratio", ms, ms * 0 + 5, 1 + np.exp(-ms / 100))
    assert found["tau_fast"] == pytest.approx(0.1)


@pytest.mark.parametrize("counter", ["idx", "Sample"])
def test_a_column_that_counts_the_rows_is_ignored(counter):
    volts = np.r_[0:40, 40:-40:-1, -40:1] / 20
    amperes = volts / np.where((np.arange(161) > 20) & (np.arange(161) <= 100), 1e3, 1e5)
    assert results("switching", f"{counter},Voltage (V),Current (A)", range(161), volts, amperes)["v_set"] == 1


def test_trains_of_pulses_may_differ_in_length_and_be_named_in_words():
    up, down = 1e-6 * (2 - np.exp(-np.arange(50) / 15)), 1e-6 * (1 + np.exp(-np.arange(30) / 10))
    assert results("plasticity", "LTP (S),LTD (S)", up, down)["pulses_down"] == 30
    assert results("plasticity", "direction,G (S)", ["pos"] * 50 + ["erase"] * 30, [*up, *down])["verdict"] == "plastic"
    with pytest.raises(Refused, match="cannot tell the direction 'back'"):
        results("plasticity", "direction,G (S)", ["up"] * 50 + ["back"] * 30, [*up, *down])


def test_a_width_with_no_unit_is_not_taken_for_metres():
    gate = np.linspace(0, 5, 51)
    run = imported("Width = 400\nVg (V),Id (A)", gate, 1e-6 * (gate - 1).clip(0) + 1e-12)
    with pytest.raises(Refused, match="needs channel_width"):
        labrc.analyse("transfer", run, drain_voltage=0.1, gate_capacitance=1e-4, channel_length="10um")


def test_an_overflow_is_flagged_in_any_unit_and_an_empty_label_begins_no_shot():
    table = "s,V,I (nA)", ["A", "", "A", "B", ""], range(5), [1, 2, 9.9e37, 4, 5]
    run = imported(*table, drive="a=V", read="a=I", shot="s")
    assert [shot.response.flags["a"].tolist() for shot in run.iter_shots()] == [[False, False, True], [False, False]]


def test_an_imported_curve_is_drawn_in_si_units():
    imported("V (mV),I (uA)", [0, 500, 1000], [0, 1, 2]).plot(ax=(axes := Figure().subplots()))
    assert axes.lines[0].get_xydata()[-1] == pytest.approx([1, 2e-6])
