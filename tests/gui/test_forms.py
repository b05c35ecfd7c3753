"""The form of the page Set up: lists, true defaults, refusals, folds, the environment, saved settings and help."""

from pathlib import Path

import pytest
from PyQt5.QtCore import Qt
from PyQt5.QtTest import QTest
from PyQt5.QtWidgets import QApplication, QInputDialog, QLineEdit

from labrc import registry
from labrc.batch import RunStep
from labrc.procedure import find_procedure, parameters_of, rare_parameters
from labrc_gui import checks
from labrc_gui.form import Form


def choose(desk, picker, *names):
    picker.setFocus()
    QTest.keyClick(picker, Qt.Key_Down)
    for name in names:
        popup, before = picker.list.popup(), picker.text()
        assert popup.isVisible()
        desk.select(popup, list(picker.names).index(name))
        desk.until(lambda before=before: picker.text() != before)
    picker.list.popup().hide()
    desk.focus()


def choose_saved(desk, *texts):
    menu = desk.setup.saved.menu()
    menu.aboutToShow.emit()
    for text in texts:
        (action,) = [each for each in menu.actions() if each.text() == text]
        menu = action.menu() or action.trigger()
    desk.settle()


def verdict_on(run, bench, keys=None, **parameters):
    if bench in registry.entries("templates"):
        Path("lab.toml").write_text(registry.read_toml("templates", bench), encoding="utf-8")
        bench = "lab.toml"
    return checks.check(RunStep(run=run, bench=bench, parameters=parameters, **keys or {}))


def test_terminals_are_chosen_from_lists_and_empty_inputs_show_what_the_run_takes(desk):
    desk.set_up("iv-sweep", "sim-sefet")
    fields = desk.setup.form.fields
    shown = [fields[name].input.placeholderText() for name in ("start", "stop", "integration")]
    assert shown == ["-1 V", "1 V", "20 ms"] and fields["stop"].suffix.text() == "V"
    assert fields["terminal"].input.names["gate"] == "-5 V to 5 V, reads current"
    choose(desk, fields["terminal"].input, "drain")
    choose(desk, fields["read"].input, "gate", "drain", "gate")
    choose(desk, fields["hold"].input, "gate")
    QTest.keyClicks(fields["hold"].input, "500 mV")
    desk.settle()
    parameters = desk.setup.accepted.entry.step.parameters
    assert parameters == {"terminal": "drain", "read": ["drain"], "hold": {"gate": 0.5}}


def test_all_bad_inputs_are_marked_at_once_also_those_that_were_folded_away(desk):
    desk.set_up("iv-sweep", "sim-cryostat")
    form, settings = desk.setup.form, desk.setup.settings
    rare = form.fields["integration"].input
    assert not rare.isVisible() and not settings.seed.isVisible()
    desk.click(form.fold)
    typed = {rare: "soon", form.fields["stop"].input: 9, settings.set_points["T"]: "500 K", settings.seed: "x"}
    for line, text in (typed | {form.fields["points"].input: 11}).items():
        desk.type(line, text)
    desk.click(form.fold)
    desk.settle()
    marked = {line for line in desk.setup.findChildren(QLineEdit) if line.property("refused") and line.isVisible()}
    assert marked == set(typed) and not form.fields["loops"].input.isVisible()
    assert form.fields["start"].input.placeholderText() == "-1 V" and not desk.setup.run.isEnabled()


@pytest.mark.parametrize(
    ("run", "bench", "parameters", "culprits"),
    [
        ("iv-sweep", "sim-dnpu", {"start": "5", "stop": "5", "points": "x", "cycles": "1"}, "start stop points"),
        ("iv-sweep", "sim-dnpu", {"terminal": "e1", "read": "e77", "stop": "9", "dwell": "1us"}, "read stop dwell"),
        ("iv-sweep", "sim-dnpu", {"step_terminal": "e99", "steps": "0.1,0.2"}, "step_terminal"),
        ("iv-sweep", "sim-dnpu", {"step_terminal": "e1", "steps": "0,7,8", "hold": "e5=9"}, "steps hold"),
        ("iv-sweep", "sim-dnpu", {"loops": "x", "high": "0.5"}, "loops"),
        ("iv-sweep", "sim-dnpu", {"hold": "e0=0.1"}, "hold"),
        ("iv-sweep", "sim-rram", {"compliance": "1", "positive_compliance": "1", "integration": "1"},
         "compliance positive_compliance"),
        ("iv-sweep", "sim-dnpu-network", {"bench_device": "b", "terminal": "a_e0"}, "terminal"),
        ("log-environment", "sim-dipstick", {"until": "X<3", "duration": "5"}, "until"),
        ("forming", "memristor", {}, "stop compliance"),
        ("switching", "memristor", {"set_voltage": "500", "reset_voltage": "-1", "set_compliance": "1"},
         "set_voltage set_compliance reset_compliance"),
    ],
)  # fmt: skip
def test_the_right_inputs_are_blamed_and_no_others(run, bench, parameters, culprits):
    assert set(verdict_on(run, bench, **parameters).faults) == set(culprits.split())


def test_defaults_that_a_bench_cannot_take_are_blamed():
    text = registry.read_toml("benches", "sim-sefet").replace("range = [-5.0, 5.0]", "range = [-3.5, 3.5]")
    Path("narrow.toml").write_text(text, encoding="utf-8")
    assert set(verdict_on("transfer", "narrow.toml", points="11").faults) == {"stop", "gate_voltages"}


def test_hardware_is_shown_no_level_of_the_simulated_device(qtbot):
    form = Form(find_procedure("forming"))
    form.show_verdict(verdict_on("forming", "memristor"))
    shown = {name: form.fields[name].input.placeholderText() for name in ("stop", "threshold", "terminal")}
    assert shown == {"stop": "needed", "threshold": "automatic", "terminal": "top"}
    assert "Give “End of the ramp”, “Compliance”." in form.fields["compliance"].remark.text()


@pytest.mark.parametrize("name", registry.entries("procedures"))
def test_every_procedure_says_which_terminals_it_takes_and_typing_its_defaults_changes_no_level(name):
    procedure = find_procedure(name)
    declared, verdict = parameters_of(procedure), verdict_on(name, procedure.default_bench, {"seed": 1})
    assert rare_parameters(procedure) - {"integration", "current_range"} <= declared.keys()
    terminals = {"terminal", "terminals", "gate_terminal", "drain_terminal", "read"} & declared.keys()
    typed = {key: verdict.defaults[key] for key in terminals & verdict.defaults.keys()}
    typed = {key: ",".join(value) if isinstance(value, list) else value for key, value in typed.items()}
    again = verdict_on(name, procedure.default_bench, {"seed": 1}, **typed)
    assert again.estimate.spans == verdict.estimate.spans


def test_the_environment_the_device_and_own_facts_reach_the_command(desk):
    desk.set_up("monitor", "sim-cryostat")
    settings = desk.setup.settings
    desk.type(settings.set_points["T"], "80 K")
    desk.type(settings.when, "T<90")
    desk.type(settings.meta, 'wafer=W12, by="A, b=c" length=2e-6')
    desk.click(desk.setup.copy)
    desk.settle()
    step = desk.setup.accepted.entry.step
    assert (step.set, step.when, step.meta) == ({"T": 80}, "T<90", {"wafer": "W12", "by": "A, b=c", "length": 2e-6})
    assert "--set T=80.0" in QApplication.clipboard().text() and not settings.device.isVisible()
    desk.set_up("monitor", "sim-dnpu-network")
    desk.pick(settings.device, "c")
    desk.settle()
    step = desk.setup.accepted.entry.step
    assert (step.set, step.when, step.parameters) == ({}, "", {"bench_device": "c"})
    assert {name[0] for name in desk.setup.form.fields["read"].input.names} == {"c"}


def test_settings_are_saved_under_a_name_for_the_next_window(open_desk):
    desk = open_desk()
    desk.set_up("iv-sweep", "sim-cryostat", stop="300 mV")
    desk.type(desk.setup.settings.set_points["T"], 100)
    choose_saved(desk, "&Save these settings as…")
    dialog = desk.window.findChild(QInputDialog)
    assert not dialog.isModal()
    desk.type(dialog.findChild(QLineEdit), "cold & small")
    QTest.keyClick(dialog, Qt.Key_Return)
    desk.focus()
    desk.click(desk.setup.reset)
    desk.settle()
    assert not desk.setup.accepted.entry.step.details
    desk.close()
    desk = open_desk()
    desk.settle()
    choose_saved(desk, "cold && small")
    assert desk.setup.accepted.entry.step.details == "stop = 0.3, T = 100.0"
    desk.set_up("iv-sweep", "sim-sefet")
    choose_saved(desk, "cold && small")
    assert "without the set point of T" in desk.window.statusBar().currentMessage()
    choose_saved(desk, "&Delete", "cold && small")
    assert not desk.setup.saved.saved


def test_f1_opens_the_page_of_the_procedure_and_its_docstring_stays_text(desk):
    desk.set_up("monitor")
    desk.key(Qt.Key_F1)
    page = desk.setup.page_of_help.page
    assert page.isVisible() and "Time between readings" in page.toPlainText() and "drift" in page.toPlainText()
    Path("own.py").write_text('import labrc\nclass Own(labrc.Procedure):\n    "Keeps <b>I</b> low."\n')
    desk.setup.procedures.add_file("own.py")
    desk.settle()
    assert "Keeps <b>I</b> low." in page.toPlainText()
