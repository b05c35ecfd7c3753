"""The page By hand, and the run behind it."""

import json
import math
import os
from pathlib import Path

import numpy as np
import pytest
from PyQt5.QtCore import Qt

import labrc
from labrc import registry
from labrc.batch import Ask
from labrc.bench import Control
from labrc.hardware.emulation import read_trace
from labrc.procedure import Job
from labrc.procedure.runner import Runner
from labrc_gui.by_hand import ByHand
from labrc_gui.dispatcher import Entry
from labrc_gui.hand import presence, sound
from labrc_gui.hand.contact import ContactJudge, landing_level

TOP = {"source": "top", "meter": "top"}


def bench_file(template="memristor", *changes):
    text = registry.read_toml("templates", template)
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    Path("bench.toml").write_text(text, encoding="utf-8")
    return Path("bench.toml")


def open_page(desk, bench, emulate=False):
    desk.window.choice.set_emulate(emulate)
    desk.window.choice.choose(bench)
    desk.settle()
    desk.window.turn_to(desk.window.by_hand)
    return desk.window.by_hand


def enter(desk, name, text):
    desk.type(desk.window.by_hand.lines.inputs[name], text)
    desk.key(Qt.Key_Return)


def steered(bench, *instructions, readings=3, **settings):
    """The run in this process, with so many readings after each instruction."""
    window, control, count = presence.Presence(), Control(), 0
    left = [json.dumps(each) for each in (*instructions, {"finish": True})]
    control.instructions.put(left.pop(0))

    def on_record(_table, _row):
        nonlocal count
        window.show_life()
        if (count := count + 1) % readings == 0:
            control.instructions.put(left.pop(0))

    job = Job(ByHand, {"window": window.token}, bench=bench, seed=1, **settings)
    try:
        return Runner(job, control=control, on_record=on_record).execute()
    finally:
        window.end()


def test_a_newcomer_lands_a_probe_on_an_emulated_b2902a_and_changes_the_level_in_one_run(desk, monkeypatch):
    heard = []
    monkeypatch.setattr(sound, "chirp", heard.append)
    page = open_page(desk, bench_file(), emulate=True)
    desk.click(page.land)
    desk.until(lambda: page.display.lamp.text() == "OPEN")
    assert page.lines.held["top"].text() == "100 mV" and page.probe.text() == "Lo&wer the probe" and not heard
    desk.click(page.probe)
    desk.until(lambda: page.display.lamp.text() == "CONTACT")
    assert heard == [True] and page.display.reading.value.text().endswith("pA")
    assert page.display.resistance.value.text().endswith("Ω") and len(page.display.curve.getData()[0]) > 3

    for text, why in (("4.5", "outside the range of terminal 'top'"), ("0,5", "decimal point"), ("1 mA", "in V")):
        enter(desk, "top", text)
        assert why in page.refusal.text() and page.lines.inputs["top"].property("refused")
    enter(desk, "top", "300 mV")
    desk.until(lambda: page.lines.held["top"].text() == "300 mV")
    assert not page.refusal.isVisible()

    desk.key(Qt.Key_F8)
    desk.until(lambda: page.lines.held["top"].text() == "rest" and not page.lines.isEnabled())
    desk.until(lambda: read_trace("bench.toml")["top"][1][-1] == 0)
    desk.key(Qt.Key_F8)
    desk.until(lambda: page.lines.held["top"].text() == "300 mV")
    desk.until(lambda: read_trace("bench.toml")["top"][1][-1] > 0)
    desk.key(Qt.Key_Escape)
    run = desk.finish()
    assert run.status == "aborted" and list(Path("by-hand").glob("*.h5")) == [run.path.relative_to(Path.cwd())]
    assert [each.details.get("levels") for each in run.events if each.kind in ("hold", "rest")] == [
        {"top": 0.1},
        {"top": 0.3},
        None,
    ]
    levels = read_trace("bench.toml")["top"][1]
    assert levels[np.append(True, np.diff(levels) != 0)] == pytest.approx([0, 0.1, 0.3, 0, 0.3, 0])
    assert page.display.reading.value.text() == "\N{EN DASH}"


def test_the_temperature_is_set_while_the_queue_asks_and_the_queue_then_asks_again(desk):
    page = open_page(desk, "sim-cryostat")
    desk.dispatcher.set_pending([Entry(Ask(ask="Move the probes."))])
    desk.dispatcher.set_going(True)
    enter(desk, "T", "20")
    desk.until(lambda: "allows 77 to 320 K" in page.refusal.text())
    assert not desk.dispatcher.prompt
    enter(desk, "T", "290 K")
    desk.until(lambda: page.lines.held["T"].text() == "290 K" and page.lines.readings["T"].text().endswith(" K"))
    desk.click(page.finish)
    desk.until(lambda: desk.dispatcher.prompt)
    assert page.steering.entry.status == "finished" and desk.dispatcher.prompt["text"] == "Move the probes."


@pytest.mark.parametrize("how", ["closed", "killed"])
def test_levels_do_not_outlast_the_window(desk, how):
    page = open_page(desk, "sim-dnpu")
    enter(desk, "e0", "0.2")
    desk.until(lambda: page.lines.held["e0"].text() == "200 mV")
    desk.window.close() if how == "closed" else page.steering.let_go()  # as the system does for a dead process
    run = desk.finish()
    assert run.status == "aborted" and desk.window.isVisible() == (how == "killed")
    assert how == "closed" or "window has gone" in run.cause


def test_a_frozen_window_is_noticed(monkeypatch):
    window = presence.Presence()
    lookout = presence.Lookout(window.token)
    assert not lookout.why_unseen()
    later = presence.time.monotonic() + presence.FROZEN_SECONDS + 1
    monkeypatch.setattr(presence.time, "monotonic", lambda: later)
    assert "has not responded" in lookout.why_unseen()
    os.utime(lookout._path, (1, 1))
    assert not lookout.why_unseen()
    window.end()


def test_the_run_itself_refuses_a_level_and_keeps_the_held_one():
    run = steered("sim-rram", TOP | {"levels": {"top": 0.2}}, {"levels": {"top": 9}})
    assert set(run.table("trace")["voltage"]) == {0.2} and "refused" in [event.kind for event in run.events]


def test_it_reads_less_often_once_nothing_has_happened_for_long(monkeypatch):
    monkeypatch.setattr("labrc_gui.by_hand.QUIET_SECONDS", 0.15)
    monkeypatch.setattr("labrc_gui.by_hand.QUIET_INTERVAL", 0.2)
    times = steered("sim-rram", TOP, {"levels": {"top": 0.1}}).table("trace")["time"]
    assert np.diff(times) == pytest.approx([0.1, 0.2, 0.1, 0.1, 0.2])


def test_a_device_feels_nothing_while_the_probes_are_lifted():
    high = {"lifted": True, "levels": {"top": 5.0}}
    trace = steered("sim-rram", TOP | high, {"levels": {"top": 0.1}}, {"lifted": False}, readings=6).table("trace")
    assert np.abs(trace["current"]).max() < 1e-9 and list(trace["contact"][[11, -1]]) == [0, 1]


def test_a_current_source_is_open_at_its_compliance_and_a_voltage_source_in_contact():
    forced = ("range = [-4.0, 4.0]", 'force = "current"\nrange = [-1e-3, 1e-3]'), ("= 2e-3", "= 2.0")
    settings = {"emulate": True, "sim": {"fault": "ohmic"}}
    run = steered(
        bench_file("memristor", *forced), TOP | {"lifted": True, "levels": {"top": 1e-6}}, {"lifted": False}, **settings
    )
    trace = run.table("trace")
    assert list(trace["limited"][[2, 5]]) == [True, False] and list(trace["contact"][[2, 5]]) == [0, 1]
    assert trace["resistance"][-1] == pytest.approx(20e3, rel=0.05)
    trace = steered("sim-rram", TOP | {"levels": {"top": 0.1}}, sim={"fault": "short"}).table("trace")
    assert trace["limited"][-1] and trace["contact"][-1] == 1 and math.isnan(trace["resistance"][-1])


def test_max_away_brings_the_level_to_rest_and_a_trip_ends_the_run():
    limited = bench_file("memristor", ("rest = 0.0", "max_away = 1.3\ntrip_current = 1e-5\nrest = 0.0"))
    run = steered(limited, TOP | {"levels": {"top": 0.1}}, readings=8, emulate=True)
    assert list(run.table("trace")["voltage"][[0, -1]]) == [0.1, 0] and run.status == "finished"
    with pytest.raises(labrc.Tripped):
        steered(limited, TOP | {"levels": {"top": 1.0}}, emulate=True, sim={"fault": "ohmic"})


def test_contact_needs_two_readings_and_is_lost_only_well_above_the_threshold():
    judge, seen = ContactJudge(), []
    judge.threshold = 100
    for ohms in (900, 900, 50, 900, 50, 50, 150, 150, 900, 900, 150, math.nan):
        judge.take(ohms)
        seen.append(judge.closed)
    assert seen == [None, False, False, False, False, True, True, True, True, False, False, None]


def test_a_noisy_meter_is_not_taken_for_contact():
    judge, seen = ContactJudge(), []
    currents = np.repeat([0.0, 90e-9, 0.0], 300) + np.random.default_rng(0).normal(0, 10e-9, 900)
    for amperes in currents.tolist():
        judge.take(abs(0.1 / amperes), amperes)
        seen.append(judge.closed)
    assert not any(seen[:300]) and all(seen[303:600]) and not any(seen[603:])


@pytest.mark.parametrize(
    ("keys", "level"),
    [
        ({"range": (-4, 4)}, 0.1),
        ({"range": (-0.2, 0.2)}, 0.02),
        ({"range": (-4, 0)}, -0.1),
        ({"range": (-4, 4), "probe": 0.01}, 0.01),
        ({"range": (-1e-3, 1e-3), "force": "current", "compliance": 1.0}, 1e-6),
    ],
)
def test_the_level_for_landing_is_small(keys, level):
    assert landing_level(labrc.Terminal(instrument="smu", drive=True, slew="step", **keys)) == pytest.approx(level)


def test_a_ramp_can_be_started_without_waiting_and_real_probes_cannot_be_lifted():
    with labrc.open_bench("sim-cryostat") as bench:
        bench.start_ramp(T=280)
        assert bench.seconds < 2
        bench.wait(600)
        assert bench.read("T") == pytest.approx(280, abs=0.1)
    with pytest.raises(labrc.Refused, match="only be moved by hand"):
        labrc.open_bench(
            bench_file("memristor", ("<VISA address of the B2902A>", "GPIB0::23::INSTR"))
        ).rack.lift_probes(True)


def test_other_pages_say_why_nothing_can_start_and_offer_to_finish(desk):
    page, strip = open_page(desk, "sim-rram"), desk.window.held_by_hand
    enter(desk, "top", "0.1")
    desk.until(lambda: page.steering.state)
    assert strip.isHidden()
    desk.window.turn_to(desk.window.setup)
    assert strip.isVisible()
    strip.finish.click()
    desk.until(strip.isHidden)
    assert desk.window.dispatcher.done[-1].status == "finished"
