"""Batches through the window, each in a process of its own."""

from pathlib import Path

from PyQt5.QtCore import Qt
from PyQt5.QtTest import QTest

import labrc
from labrc import registry
from labrc.batch import RunStep, SweepStep, Wait
from labrc_gui.checks import ownership_of
from labrc_gui.entry import Entry
from labrc_gui.step_checks import checked_entry


def asked(desk, words):
    desk.until(lambda: desk.window.request.isVisible() and words in desk.window.request.text.text())
    return desk.window.request


def test_a_queued_batch_fills_its_map_and_asks_for_the_probes_with_the_outputs_parked(desk):
    Path("lab.toml").write_text(registry.read_toml("templates", "memristor"), encoding="utf-8")
    window = desk.window
    window.choice.set_emulate(True)
    window.choice.choose(Path("lab.toml"))
    desk.set_up("iv-sweep", points=5)
    dialog = desk.open_batch()
    desk.type(dialog.vary.devices, "D1..D2")
    desk.click(dialog.add)
    desk.settle()
    desk.focus()
    desk.dispatcher.set_pending(
        [*desk.dispatcher.pending, Entry(Wait(wait=0))]
    )  # so that the window reserves the bench
    desk.click(window.queue.go)
    chip, instruments = window.queue.batch.map, ownership_of(window.choice.file, emulate=True)
    for number in (1, 2):
        asked(desk, f"The outputs are at rest. Move the probes to D{number}.")
        assert [chip.verdict(f"D{n}") for n in (1, 2)] == ["pass"] * (number - 1) + ["missing"] * (3 - number)
        assert chip.present == f"D{number}" and not any(note.get("wiring") for note in instruments.notes())
        desk.key(Qt.Key_F9)
    desk.until(lambda: not desk.dispatcher.going)
    assert [entry.status for entry in desk.dispatcher.done] == ["finished", "finished"]


def test_a_chip_goes_on_after_a_bad_contact_a_break_and_a_closed_window(open_desk):
    Path("chip.csv").write_text("device,sim.fault\nA1,\nA2,open\nA3,\n")
    step = SweepStep(run="iv-sweep", bench="sim-sefet", parameters={"points": 3}, devices="chip.csv", always_ask=True)
    desk = open_desk()
    desk.dispatcher.start(checked_entry(step.model_copy(update={"passes": "peak_current > 1 A"})))
    desk.click(asked(desk, "Move the probes to A1").done)
    asked(desk, "Move the probes to A2")
    process, desk.dispatcher.current, desk.dispatcher.activity = desk.dispatcher.activity.process, None, None
    desk.window.close()

    desk = open_desk()
    desk.page(3)
    dispatcher, page = desk.dispatcher, desk.window.queue
    desk.click(asked(desk, "Move the probes to A2").done)
    desk.click(asked(desk, "A2, seems open").others["skip"])
    desk.click(asked(desk, "Move the probes to A3").others["quit"])
    desk.finish()
    process.wait()
    assert page.batch.tally.text() == "Devices: 1 fail, 1 open, 1 to come  ·  1 of 3 runs measured"
    desk.close()

    desk = open_desk()
    desk.page(3)
    dispatcher, page = desk.dispatcher, desk.window.queue
    desk.until(lambda: page.batch.map.verdict("A2") == "open")
    assert page.resume.isVisible()
    QTest.mouseClick(page.batch.map, Qt.LeftButton, pos=page.batch.map.boxes()["A1"].center().toPoint())
    desk.click(page.batch.again)
    for device in ("A1", "A3"):
        desk.click(asked(desk, f"Move the probes to {device}").done)
    desk.finish()
    (batch,) = dispatcher.done
    assert labrc.open_run(batch.path / "sweep.h5").table("devices")["verdict"].tolist() == ["fail", "open", "fail"]
    assert batch.status == "finished" and len(list(batch.path.glob("points/*.h5"))) == 3


def test_a_batch_shows_its_temperature_pauses_and_lets_a_run_cut_in_while_it_asks(desk, monkeypatch):
    step = SweepStep(run="iv-sweep", bench="sim-cryostat", devices=["A1"], vary={"T": [200]}, always_ask=True, pace=1)
    dispatcher, window = desk.dispatcher, desk.window
    dispatcher.start(checked_entry(step.model_copy(update={"check_contact": False})))
    desk.page(3)
    desk.click(asked(desk, "Move the probes to A1").done)
    desk.until(lambda: "aiting for T = 200 K to be stable; T is " in window.queue.batch.state.text())
    desk.key(Qt.Key_F8)
    desk.until(lambda: "paused at rest" in window.controls.state.text())
    assert window.queue.list.rows.cells(dispatcher.current)[1] == window.queue.batch.runs.rows.cells(0)[1] == "paused"
    desk.key(Qt.Key_F12)
    desk.finish()
    folder = dispatcher.done[-1].path
    desk.click(window.queue.resume)
    asked(desk, "Move the probes to A1")

    started = []
    monkeypatch.setattr(dispatcher, "start", lambda entry, alone: started.append(entry))
    dispatcher.cut_in(landing := Entry(RunStep(run="monitor")))
    desk.finish()
    assert started == [landing] and [entry.resumes for entry in dispatcher.pending] == [folder]
