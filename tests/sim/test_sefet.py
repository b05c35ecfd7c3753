"""The SE-FET model against the device figures in the text of Gaurav et al. (2022)."""

import numpy as np
import pytest

import labrc
from labrc_sim.devices.sefet import SolidElectrolyteFET, states
from labrc_sim.specimen import Specimen


def quiet(procedure, **parameters):
    return labrc.run(procedure, seed=0, sim={"noise": 0}, **parameters)


def currents(gate, drain=-1.0, seconds=1.0, device=0, **table):
    specimen, gate = Specimen({"model": "sefet", "noise": 0} | table, seed=0), np.array(gate, float)
    specimen.mount(device)
    levels = {"gate": gate, "drain": np.full(len(gate), drain)}
    return specimen.drive(levels, np.full(len(gate), seconds), np.ones(len(gate), bool), ["drain"])[1]["drain"]


def test_it_decays_in_11_s_and_a_negative_read_prolongs_that():
    run = quiet("retention", read_voltages="-1,-1.5,1")
    assert run.results["decay_seconds"] == pytest.approx(11, rel=0.02)
    usual, negative, positive = run.table("times")["decay_seconds"]
    assert positive < usual < negative


def test_the_pulse_trains_of_figure_2():
    run = quiet("pulse-train", frequencies="0.1,1", mixed="3,3,0.8,0,3")
    assert run.results["growth_per_pulse"] == pytest.approx({"0.1 Hz": 2.0, "1 Hz": 0.25}, rel=0.03)
    steps = np.diff(run.table("plasticity")["conductance"])
    assert (steps[:100] > 0).all() and (steps[100:] < 0).all()
    assert list(np.sign(np.diff(run.table("stream")["conductance"]))) == [1, 1, -1, -1, 1]
    trains = run.table("trains")
    steps = np.diff(trains["conductance"][trains["frequency"] == 1])
    assert steps[-1] > 0.1 * steps.max(), "it saturates within 50 pulses at 1 Hz"


def test_four_bits_span_60_microamperes_and_the_reset_clears_them():
    run = quiet("pulse-stream", repeats=1)
    assert -run.table("currents")["current"].min() == pytest.approx(60e-6, rel=0.02)
    assert -run.table("currents")["current"].max() < 1e-6
    assert 0 < run.results["reset_residue"] < 0.002


def test_devices_differ_by_seed_and_place_unless_the_spread_is_0():
    written = {(seed, n): currents([3], device=n, seed=seed)[0] for seed in range(20) for n in (0, 1)}
    assert len(set(written.values())) == 40
    assert 0.2 < np.log(-np.array(list(written.values()))).std() < 0.9
    assert currents([3], device=1, seed=7, spread=0)[0] == written[0, 0]


def test_a_pulse_varies_as_much_in_one_step_as_in_many():
    def scatter(pieces):
        device = Specimen({"model": "sefet"}, seed=pieces).device
        gate = np.tile([3.0] * pieces + [-5.0], 300)
        seconds, last = np.where(gate > 0, 1 / pieces, 1.0), np.roll(gate < 0, -1)
        written = device.respond({"gate": gate, "drain": 0 * gate - 1}, seconds, last)["drain"]
        return written.std() / -written.mean()

    assert [scatter(1), scatter(10)] == pytest.approx([0.025, 0.025], rel=0.15)


def test_the_opposite_polarity_is_the_mirror_image():
    assert currents([-3, 0, 2], drain=1.0, polarity=-1) == pytest.approx(-currents([3, 0, -2]))


def test_the_state_stays_between_0_and_1_under_any_drive():
    gate = np.array([200.0, -200.0, 200.0, 0.0])
    state = states(SolidElectrolyteFET.Settings(model="sefet"), gate, 0 * gate, np.array([1e6, 1e6, 0.0, 1.0]))
    assert state == pytest.approx([1, 0, 0, 0], abs=1e-9)
