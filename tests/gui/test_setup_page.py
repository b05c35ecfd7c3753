"""The page on which a run is set up, with no run process."""

from pathlib import Path

import pytest
from PyQt5.QtCore import Qt

from labrc import registry
from labrc.batch.queue.steps import RunStep
from labrc_gui import checks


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


def test_a_simulated_bench_file_that_became_hardware_is_not_run(desk, launched, hardware):
    text = hardware.read_text(encoding="utf-8")
    hardware.write_text(registry.read_toml("benches", "sim-sefet"), encoding="utf-8")
    desk.window.choice.choose(hardware)
    desk.set_up("transfer")
    hardware.write_text(text, encoding="utf-8")
    desk.key(Qt.Key_F5)
    desk.settle()
    assert not launched and desk.window.banner.word.text() == "HARDWARE"
