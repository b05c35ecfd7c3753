"""Data that would give a plausible and wrong figure if they were taken at face value."""

from pathlib import Path

import numpy as np
import pytest

import labrc
from labrc import registry
from labrc.analysis import analyse_endurance, analyse_plasticity, analyse_switching, analyse_transfer
from labrc.files.importing.importer import import_file
from support.cells import loops


def imported(name, header, *columns):
    np.savetxt(f"{name}.csv", np.column_stack(columns), delimiter=",", header=header, comments="")
    return import_file(Path(f"{name}.csv"), f"{name}.h5").path


def test_the_off_current_is_no_less_than_the_gate_leakage():
    gate = np.linspace(0, 2, 81)
    current = 1e-3 / (1 + np.exp((1.5 - gate) / 0.05)) + 1e-11 + 1e-8 * np.abs(gate - 0.3)
    results = analyse_transfer(gate, current, np.full(81, 2e-8)).results
    assert results["on_off_ratio"] == pytest.approx(5e4, rel=0.01)
    assert "gate leakage" in results["reason"]


def test_devices_of_opposite_polarity_do_not_cancel():
    voltage, current = loops(3, compliance=1e-4)
    paths = [imported(n, "V,I", sign * voltage, sign * current) for n, sign in enumerate((-1, 1, 1, -1))]
    results = labrc.analyse("switching", paths).results
    assert (results["v_set"], results["v_reset"]) == pytest.approx((-0.91, 0.7), rel=0.02)
    assert results["device_to_device"]["v_set"]["sd"] < 0.01
    assert "both signs" in results["reason"]


def test_a_forming_run_is_no_switching_device():
    paths = [imported(name, "V,I", *loops(3, compliance=1e-4)) for name in "ab"]
    results = labrc.analyse("switching", labrc.run("forming", seed=0, out="formed.h5"), paths).results
    assert (results["devices"], results["left_out"]) == (2, ["formed"])


@pytest.mark.parametrize("fault", ["open", "short"])
@pytest.mark.parametrize("name", ["endurance", "plasticity", "retention"])
def test_a_run_keeps_its_verdict_on_the_contact(name, fault):
    quick = registry.load("procedures", name).quick | ({"read_voltages": "0.2"} if name == "retention" else {})
    run = labrc.run(name, bench="sim-rram", sim={"fault": fault}, seed=0, **quick)
    results = labrc.analyse(name, run).results
    assert (results["verdict"], results["reason"]) == (fault, run.results["reason"])


def test_the_cycles_after_a_probe_has_lifted_are_not_good():
    low, high = np.repeat([1e4, 2e9], [900, 100]), np.repeat([1e5, 2e10], [900, 100])
    results = analyse_endurance(low, high).results
    assert (results["verdict"], results["endurance_at_least"], results["failed_cycles"]) == ("open", 900, 100)
    assert analyse_endurance(low[900:], high[900:]).results["verdict"] == "no failure"


def test_the_noise_of_the_low_resistance_state_is_not_counted_as_states():
    direction = np.repeat([0, 1], [8, 50])
    conductance = np.repeat([2e-6, 4e-4], [8, 50])
    conductance *= np.random.default_rng(0).normal(1, 0.015, 58)
    assert 2 <= analyse_plasticity(conductance, direction).results["states"] <= 4


@pytest.mark.parametrize("baseline", [0, 100])
@pytest.mark.parametrize("amplitude", [150, 60, -40])
def test_ppf_in_percent_is_a_ratio_or_an_increase(amplitude, baseline):
    interval = np.geomspace(0.01, 1, 12)
    path = imported("pairs", "interval (s),PPF (%)", interval, baseline + amplitude * np.exp(-interval / 0.1))
    results = labrc.analyse("ppf", path).results
    assert (results["amplitude_fast"], results["tau_fast"]) == pytest.approx((amplitude / 100, 0.1), rel=0.01)
    assert f"taken as {'A2/A1' if baseline else '(A2 - A1)/A1'}" in results["reason"]


@pytest.mark.parametrize("compliance", [1e-4, 1.0])
@pytest.mark.parametrize("read", [0.2, 1.0])
def test_a_read_voltage_above_the_set_voltage_is_named(read, compliance):
    results = analyse_switching(*loops(3, compliance=compliance), read_voltage=read).results
    assert ("above the SET voltage" in results["reason"]) == (read == 1.0)
