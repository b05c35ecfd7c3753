"""The pages, with no run process."""

from pathlib import Path

import h5py
import numpy as np
import pytest
from PyQt5.QtCore import Qt
from PyQt5.QtGui import QImage

import labrc
from labrc import registry
from labrc.batch.queue.file import read_queue
from labrc.batch.queue.steps import Repeat, RunStep, Wait
from labrc_gui import checks
from labrc_gui.activity import Activity
from labrc_gui.dispatcher import Entry
from labrc_gui.ranges import RangeDialog, spaced


@pytest.fixture
def launched(monkeypatch):
    """The arguments of each run that the window starts. It ends as its note says, and with no note goes on."""
    runs = []

    class Pretence(Activity):
        def poll(self):
            self.status = "aborted" if self.stopping else self.outcome
            return bool(self.status)

    def launch(path, arguments):
        runs.append(arguments)
        activity = Pretence(path)
        activity.outcome = arguments[arguments.index("--note") + 1] if "--note" in arguments else ""
        return activity

    monkeypatch.setattr(Activity, "launch", launch)
    return runs


@pytest.fixture
def hardware():
    (path := Path("lab.toml").absolute()).write_text(registry.read_toml("templates", "sefet"), encoding="utf-8")
    return path


def listed(desk):
    return [desk.setup.procedures.item(row).text() for row in range(desk.setup.procedures.count())]


@pytest.mark.parametrize(
    ("inputs", "culprit", "words"),
    [
        ({"points": 21, "stop": 5, "cycles": 1}, "stop", "outside the range of terminal 'e0'"),
        ({"points": "2.5"}, "points", "whole number"),
        ({"points": 21, "terminal": "e99"}, "terminal", "no terminal 'e99'"),
        ({"start": "__import__('os')"}, "start", "First level cannot be"),
    ],
)
def test_a_refusal_stands_beside_its_input_and_nothing_starts(desk, launched, inputs, culprit, words):
    desk.set_up("iv-sweep", **inputs)
    remarks = {name: field.remark.text() for name, field in desk.setup.form.fields.items() if field.remark.isVisible()}
    assert list(remarks) == [culprit] and words in remarks[culprit]
    desk.key(Qt.Key_F5)
    desk.settle()
    assert not launched and not desk.setup.run.isEnabled() and not desk.setup.preview.panels
    desk.click(desk.setup.reset)
    desk.settle()
    assert desk.setup.run.isEnabled() and desk.setup.preview.panels


def test_run_pressed_before_the_check_is_back_uses_what_was_typed(desk, launched):
    desk.set_up("iv-sweep")
    desk.type(desk.setup.form.fields["stop"].input, 9)
    desk.key(Qt.Key_F5)
    desk.settle()
    assert not launched
    desk.type(desk.setup.form.fields["stop"].input, 0.25)
    desk.run()
    assert launched[0][launched[0].index("--stop") + 1] == "0.25"


def test_only_procedures_that_fit_are_listed_and_each_gets_a_form(desk):
    for bench, own, foreign in (("sim-pani", "pani-train", "dnpu-gate"), ("sim-dnpu", "dnpu-gate", "pani-train")):
        desk.set_up("monitor", bench)
        assert own in listed(desk) and foreign not in listed(desk)
    desk.setup.procedures.show_everything(True)
    assert set(listed(desk)) == set(registry.entries("procedures"))
    for name in listed(desk):
        desk.set_up(name)
        assert desk.setup.form.fields and not desk.setup.form.changes
        assert desk.setup.accepted or desk.setup.refusal.isVisible()


@pytest.mark.parametrize(
    ("made_for", "terminal", "model", "fit"),
    [
        (None, "gate", "sefet", "MADE_FOR_IT"),
        (None, "e0", "sefet", "NO"),
        ("dnpu", "gate", "sefet", "NO"),
        ("dnpu", "gate", "surrogate", "YES"),
        ("dnpu", "gate", "", "YES"),
    ],
)
def test_a_fit_follows_from_what_a_procedure_declares_and_needs(hardware, made_for, terminal, model, fit):
    Path("own.py").write_text(
        f"import labrc\nclass Own(labrc.Procedure):\n    default_bench, made_for = 'sim-sefet', {made_for!r}\n"
        f"    def plan(self): return labrc.Plan(labrc.plateaus({{{terminal!r}: 0.1}}, 0.1, 'drain'))\n"
    )
    step = RunStep(run=str(Path("own.py").absolute()), bench=str(hardware))
    assert checks.offer(step, model).fit.name == fit


def test_a_second_run_is_turned_down_in_words(desk, launched):
    desk.set_up("iv-sweep")
    desk.run()
    desk.page(2)
    desk.key(Qt.Key_F5)
    desk.settle()
    assert len(launched) == 1 and "Another run" in desk.window.statusBar().currentMessage()
    desk.click(desk.setup.add)
    desk.settle()
    assert "goes on by itself" in desk.window.statusBar().currentMessage()


def test_a_queued_simulation_whose_file_became_hardware_is_not_run(desk, launched, hardware):
    desk.dispatcher.set_pending([Entry(RunStep(run="monitor", bench=str(hardware)), "simulated") for _ in range(2)])
    desk.dispatcher.set_going(True)
    assert not launched and len(desk.dispatcher.pending) == 1 and "now hardware" in desk.window.notice.text.text()


def test_outputs_that_another_program_holds_are_not_said_to_be_at_rest(desk, hardware):
    page = desk.window.bench
    desk.window.choice.choose(hardware)
    desk.page(1)
    desk.settle()
    assert page.hold.text().endswith("on hardware") and page.table.levels["gate"].text().startswith("rest")
    ownership = checks.ownership_of(desk.window.choice.file, emulate=False)
    ownership.sign("night.py", wiring="default")
    desk.until(page.elsewhere.isVisible)
    assert "night.py" in page.elsewhere.text() and page.table.levels["gate"].text() == "unknown"
    ownership.update(failure="The cable is out.")
    desk.until(lambda: "The cable is out." in page.elsewhere.text())
    ownership.update(wiring=None, failure=None)
    desk.until(page.elsewhere.isHidden)
    assert page.table.levels["gate"].text().startswith("rest")


def test_an_overlay_tells_simulation_from_measurement_and_names_what_it_leaves_out(desk):
    labrc.run("monitor", bench="sim-sefet", duration=1, out="other.h5")
    for name in ("model.h5", "real.h5"):
        labrc.run("iv-sweep", bench="sim-sefet", sample="A", points=5, out=name)
    with h5py.File("real.h5", "r+") as file:
        file.attrs.update(simulated="false")
    page = desk.window.past
    desk.page(5)
    desk.settle()
    desk.select(page.list, 1)
    desk.settle()
    assert page.caption.text() == "iv-sweep on sim-sefet (simulated), sample A"
    desk.select(page.list, 0, 1)
    desk.settle()
    assert list(page.view.runs) == ["measured", "simulated"] and page.remark.isHidden()
    desk.select(page.list, 0, 2)
    desk.settle()
    assert "Not drawn: monitor" in page.remark.text()


def test_stop_stays_on_a_small_screen_at_200_percent(desk):
    desk.set_up("iv-sweep")
    desk.window.resize(683, 384)
    desk.settle()
    stop = desk.window.controls.stop
    assert desk.window.height() == 384 and stop.mapTo(desk.window, stop.rect().center()).x() < 683


def test_hardware_cannot_be_taken_for_a_simulation(desk, launched, hardware):
    window = desk.window
    desk.set_up("transfer", "sim-sefet")
    desk.run()
    desk.page(2)
    window.choice.choose(hardware)
    desk.set_up("transfer")
    assert window.banner.word.text() == "SIMULATED" and window.second_banner.isVisible()
    assert window.second_banner.word.text().endswith("HARDWARE")
    desk.click(desk.setup.add)
    desk.settle()
    assert not desk.dispatcher.going and "hardware" in window.queue.go.text()
    desk.key(Qt.Key_F12)
    desk.finish()
    assert window.banner.word.text() == "HARDWARE" and desk.setup.run.text() == "&Run on hardware"
    window.bench.emulate.setChecked(True)
    desk.settle()
    assert window.banner.word.text() == "EMULATED" and desk.setup.accepted.entry.step.emulate
    assert len(launched) == 1


def test_a_simulated_bench_file_that_became_hardware_is_not_run(desk, launched, hardware):
    text = hardware.read_text(encoding="utf-8")
    hardware.write_text(registry.read_toml("benches", "sim-sefet"), encoding="utf-8")
    desk.window.choice.choose(hardware)
    desk.set_up("transfer")
    hardware.write_text(text, encoding="utf-8")
    desk.key(Qt.Key_F5)
    desk.settle()
    assert not launched and desk.window.banner.word.text() == "HARDWARE"


def test_a_queue_is_built_reordered_saved_and_loaded(desk, launched):
    page = desk.window.queue
    desk.set_up("iv-sweep", points=11)
    desk.type(desk.setup.settings.note, "finished")
    desk.click(desk.setup.add_range)
    dialog = desk.window.findChild(RangeDialog)
    desk.pick(dialog.parameter, "Last level (V or A)")
    dialog.count.setValue(3)
    for last in ("3", "0.3"):
        desk.type(dialog.first, "0.1")
        desk.type(dialog.last, last)
        desk.click(dialog.add)
        desk.settle()
        assert len(desk.dispatcher.pending) == 3 or "stop = 1.55" in dialog.remark.text()
    desk.focus()
    desk.page(3)
    desk.select(page.list, 2)
    desk.key(Qt.Key_Up, Qt.ControlModifier)
    desk.select(page.list, 0)
    desk.key(Qt.Key_Delete)
    page.seconds.setValue(0)
    desk.click(page.wait)
    desk.select(page.list, 1, 2)
    desk.click(page.repeat)
    desk.click(page.save)
    desk.answer_dialog(Path("night.toml"))
    first, second, *rest = read_queue(Path("night.toml"))
    assert [first.parameters, second.parameters] == [{"points": 11, "stop": 0.3}, {"points": 11, "stop": 0.2}]
    assert rest == [Wait(wait=0), Repeat(repeat=2, steps=2)]

    desk.dispatcher.set_pending([])
    page.load(Path("night.toml"))
    desk.settle()
    assert not launched
    desk.click(page.go)
    desk.until(lambda: not desk.dispatcher.going)
    assert [words[words.index("--stop") + 1] for words in launched] == ["0.3", "0.2", "0.2"]
    assert [entry.status for entry in desk.dispatcher.done] == ["finished"] * 5


@pytest.mark.parametrize(
    ("kind", "outcome", "runs"),
    [("simulated", "failed", 2), ("simulated", "aborted", 1)]
    + [("hardware", outcome, 1) for outcome in ("failed", "aborted", "refused", "interrupted")]
    + [("own", "failed", 1), ("hardware", "finished", 2)],
)
def test_the_queue_waits_after_a_mishap_on_hardware(desk, launched, kind, outcome, runs):
    desk.dispatcher.set_pending([Entry(RunStep(run="monitor", note=note), kind) for note in (outcome, "finished")])
    desk.dispatcher.set_going(True)
    desk.until(lambda: not desk.dispatcher.going)
    assert len(launched) == runs and len(desk.dispatcher.pending) == 2 - runs


def test_settings_layout_and_queue_come_back_but_a_second_window_gets_no_queue(open_desk):
    desk = open_desk()
    desk.set_up("monitor", "sim-sefet", "Real time", duration=3)
    desk.type(desk.setup.settings.sample, "C2")
    desk.click(desk.setup.add)
    desk.settle()
    splitter = desk.setup.layout().itemAt(0).widget()
    splitter.setSizes([350, 400, 580])
    sizes = splitter.sizes()
    second = open_desk()
    assert not second.dispatcher.pending
    second.close()
    desk.close()

    desk = open_desk()
    desk.settle()
    step = desk.setup.accepted.entry.step
    assert (step.run, step.bench, step.parameters, step.sample, step.pace) == (
        "monitor",
        "sim-sefet",
        {"duration": 3},
        "C2",
        1,
    )
    assert [entry.step for entry in desk.dispatcher.pending] == [step] and not desk.dispatcher.going
    assert desk.setup.layout().itemAt(0).widget().sizes() == sizes


def test_past_runs_are_filtered_overlaid_exported_and_set_up_again(desk):
    for sample, stop in (("A", 0.5), ("B", 0.5), ("A", 1.0)):
        labrc.run("iv-sweep", bench="sim-sefet", sample=sample, stop=stop, points=5)
    Path("foreign.h5").write_text("not a run")
    page = desk.window.past
    desk.page(5)
    desk.settle()
    assert len(page.list.rows.items) == 3
    desk.pick(page.sample, "A")
    desk.select(page.list, 0, 1)
    desk.settle()
    assert {curve.label.split(",")[0] for curve in page.view.board.panels[0].item.curves} == {"stop 1.0", "stop 0.5"}
    desk.click(page.picture)
    desk.answer_dialog(Path("both.png"))
    assert QImage("both.png").width() > 600

    desk.select(page.list, 1)
    desk.settle()
    page.csv.menu().actions()[0].trigger()
    desk.answer_dialog(Path("curve.csv"))
    desk.settle()
    assert np.loadtxt("curve.csv", delimiter=",", skiprows=1)[-1, 0] == 0.5
    Path("mine.csv").write_text("my notes")
    page.csv.menu().actions()[0].trigger()
    desk.answer_dialog(Path("mine.csv"))
    desk.settle()
    assert Path("mine.csv").read_text() == "my notes"
    assert "already exists" in page.remark.text()
    assert not page.resume.isEnabled()
    desk.click(page.settings)
    desk.settle()
    step = desk.setup.accepted.entry.step
    assert (step.run, step.bench, step.parameters) == ("iv-sweep", "sim-sefet", {"stop": 0.5, "points": 5})


def test_a_run_file_makes_the_window_execute_no_code(desk, launched):
    source = "import labrc, pathlib\npathlib.Path('loaded').touch()\nfrom labrc_procedures.monitor import Monitor\n"
    Path("own.py").write_text(
        source + "class Own(Monitor):\n    def execute(self):\n        raise labrc.Aborted('x')\n"
    )
    with pytest.raises(labrc.Aborted):
        labrc.run("own.py", out="own.h5")
    Path("loaded").unlink()
    desk.window.open(labrc.open_run(Path("own.h5").absolute()))
    desk.settle()
    for each in (desk.window.past.settings, desk.window.past.resume):
        desk.click(each)
        desk.settle()
        assert "Open that file" in desk.window.past.remark.text()
    assert not Path("loaded").exists() and not launched


def test_it_fits_a_full_hd_screen_at_200_percent_and_tab_reaches_every_input(desk):
    desk.set_up("iv-sweep")
    least = desk.window.pages.minimumSizeHint()
    assert least.width() <= 940 and least.height() <= 400
    reached = []
    for _ in range(80):
        desk.key(Qt.Key_Tab)
        reached.append(desk.window.focusWidget())
    inputs = [field.input for field in desk.setup.form.fields.values()]
    start = reached.index(inputs[0])
    assert reached[start : start + len(inputs)] == inputs
    assert {desk.setup.run, desk.setup.procedures, desk.window.controls.stop} <= set(reached)


def test_ranges_have_no_stray_digits():
    assert spaced("-0.3", "0.3", 7, log=False, whole=False) == [-0.3, -0.2, -0.1, 0.0, 0.1, 0.2, 0.3]
    assert spaced("1e-15", "1", 2, log=True, whole=False) == [1e-15, 1.0]
    assert spaced("1", "3", 9, log=False, whole=True) == [1, 2, 3]
    for first, log in (("0", True), ("1,5", False), ("inf", False)):
        with pytest.raises(labrc.Refused):
            spaced(first, "2", 3, log=log, whole=False)


def test_a_hardware_run_resumes_only_on_the_bench_that_is_chosen(desk, launched, hardware):
    with pytest.raises(labrc.LabrcError):
        labrc.run("monitor", bench=hardware, emulate=True, sim={"fault": "short"}, hold="gate=4", out="cut.h5")
    with h5py.File("cut.h5", "r+") as file:
        file.attrs.update(simulated="false", emulated="false")
    page = desk.window.past
    desk.window.open(labrc.open_run(Path("cut.h5").absolute()))
    desk.settle()
    desk.click(page.resume)
    assert "Choose its bench file first" in page.remark.text() and not launched
    desk.window.choice.choose(hardware)
    desk.settle()
    page.insist.setChecked(True)
    desk.click(page.resume)
    assert launched[0][2:7] == ["resume", str(Path("cut.h5").absolute()), "--insist", "--bench", str(hardware)]
    assert desk.window.banner.word.text() == "HARDWARE"
