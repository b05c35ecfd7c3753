"""Setting up a bench in the window, with clicks and keys. No test here looks for real instruments."""

import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
import pyvisa
from PyQt5.QtCore import Qt
from PyQt5.QtTest import QTest
from PyQt5.QtWidgets import QMenu

from labrc import registry
from labrc.bench import BenchFile


def edit(desk, path):
    desk.window.choice.choose(path)
    desk.page(1)
    desk.settle()
    desk.click(desk.window.bench.overview.edit)
    desk.settle()
    return desk.window.bench.editor


def fill(desk, *place, **texts):
    form = desk.bench_form(*place) if place else desk.window.bench.editor.form
    for key, text in texts.items():
        for line, part in zip(form.entries[key].lines, text if isinstance(text, tuple) else [text], strict=True):
            desk.type(line, part)
    desk.settle()
    return form


def marks(form):
    return {key: entry.remark.text() for key, entry in form.entries.items() if entry.remark.isVisible()}


def press(desk, widget):
    desk.click(widget)
    desk.settle()


def answer(desk, word):
    box = desk.window.bench.editor.question
    assert not box.isModal()
    press(desk, next(each for each in box.buttons() if word in each.text()))
    desk.focus()


def add(desk, title):
    menu = desk.window.bench.editor.add.menu()
    next(each for each in [*menu.actions(), *menu.findChild(QMenu).actions()] if each.text() == title).trigger()
    desk.settle()


def test_a_bench_is_built_from_nothing(desk):
    page = desk.window.bench
    desk.select(page.chooser.list, page.chooser.list.count() - 1)
    press(desk, page.chooser.next)
    add(desk, "keithley2400")
    fill(desk, address="GPIB0::24::INSTR")
    add(desk, "Terminal")
    desk.type(page.editor.name, "pad")
    desk.key(Qt.Key_Return)
    desk.settle()
    assert set(marks(fill(desk, drive="1", read="1"))) == {"range", "slew"}
    assert not marks(fill(desk, range=("-500 mV", "1"), slew="step", compliance="10 uA"))
    press(desk, page.editor.save)
    pad = BenchFile.load("my-bench.toml").wirings["default"]["pad"]
    assert (pad.range, pad.compliance, desk.window.banner.word.text()) == ((-0.5, 1), 1e-5, "EMULATED")


def test_each_bad_field_is_marked_and_what_was_typed_outlasts_the_window(open_desk, hardware):
    desk, before = open_desk(), hardware.read_text()
    editor = edit(desk, hardware)
    form = fill(desk, "terminals", "drain", range=("1", "2"), compliance="1,5", settle="-1")
    assert set(marks(form)) == {"range", "compliance", "settle"} and "decimal point" in marks(form)["compliance"]
    assert desk.bench_form("instruments").place == ("instruments", "smu")
    press(desk, editor.save)
    assert editor.place == ("terminals", "drain") and hardware.read_text() == before
    desk.close()

    desk = open_desk()
    desk.settle()
    editor = desk.window.bench.editor
    assert editor.form.entries["compliance"].lines[0].text() == "1,5"
    press(desk, editor.cancel)
    answer(desk, "Discard")
    assert desk.window.bench.overview.isVisible() and hardware.read_text() == before


def test_a_tighter_limit_is_saved_in_its_line_and_a_looser_one_asks_first(desk, hardware):
    before = hardware.read_text()
    editor = edit(desk, hardware)
    fill(desk, "terminals", "gate", compliance="5 uA")
    press(desk, editor.save)
    assert hardware.read_text() == (tighter := before.replace("compliance = 10e-6", 'compliance = "5 uA"'))

    editor = edit(desk, hardware)
    fill(desk, "terminals", "gate", range=("-5", "6"))
    press(desk, editor.save)
    assert "gate: range from -5 V … 5 V to -5 V … 6 V" in editor.question.text()
    answer(desk, "Cancel")
    press(desk, editor.save)
    fill(desk, range=("-5", "60"))
    assert not editor.question and hardware.read_text() == tighter
    press(desk, editor.undo)
    fill(desk, range=("-5", "7"))
    press(desk, editor.save)
    answer(desk, "Loosen")
    assert desk.window.choice.file.wirings["default"]["gate"].range == (-5, 7)


def test_no_file_is_replaced_without_a_question(desk, hardware):
    editor = edit(desk, hardware)
    fill(desk, "terminals", "gate", compliance="5 uA")
    hardware.write_text(theirs := hardware.read_text() + "# a colleague's note\n")
    press(desk, editor.save)
    assert "changed by another program" in editor.question.text()
    answer(desk, "Cancel")
    Path("other.toml").write_text("# mine")
    for name, words in (("other", "already exists"), ("no/folder", "Cannot save")):
        desk.type(editor.file, name)
        press(desk, editor.save)
        assert words in (editor.question or editor.remark).text()
    desk.type(editor.file, "copy")
    press(desk, editor.save)
    assert (hardware.read_text(), Path("other.toml").read_text()) == (theirs, "# mine")
    assert Path(desk.window.choice.name).name == "copy.toml"


def test_a_file_that_is_not_toml_is_mended_as_text_and_keeps_its_line_endings(desk, hardware):
    good = "# 10 µA\n" + hardware.read_text()
    hardware.write_text(good.replace("timeout = 3.0", "timeout = 3,0"), encoding="cp1252", newline="\r\n")
    editor = edit(desk, hardware)
    assert editor.source.isVisible() and "decimal point" in editor.remark.text()
    editor.source.setPlainText(editor.source.toPlainText().replace("3,0", "3.0"))
    press(desk, editor.save)
    answer(desk, "Loosen")
    assert hardware.read_bytes() == good.replace("\n", "\r\n").encode()


@pytest.mark.parametrize("addresses", [("GPIB0::5::INSTR", "USB0::0x0957::0x8C18::MY1::INSTR"), ()])
def test_instruments_are_looked_for_only_when_asked(desk, hardware, monkeypatch, addresses):
    asked = []
    manager = SimpleNamespace(list_resources=lambda: asked.append(1) or addresses)
    monkeypatch.setattr(pyvisa, "ResourceManager", lambda _library="": manager)
    editor = edit(desk, hardware)
    assert not asked
    desk.click(editor.form.search["address"])
    desk.until(lambda: editor.searcher.idle)
    if addresses:
        found = editor.form.findChild(QMenu).actions()[1]
        assert found.text().endswith("Keysight")
        found.trigger()
        assert tomllib.loads(editor.draft.text)["instruments"]["smu"]["address"] == addresses[1]
    else:
        assert "None was found" in marks(editor.form)["address"]


def test_emulation_is_chosen_before_a_hardware_file_is_open(desk, hardware):
    window, words = desk.window, []
    press(desk, window.bench.chooser.leave)
    assert window.choice.name in registry.entries("benches")
    QTest.keyClick(window.bench.overview.emulate, Qt.Key_Space)
    window.choice.changed.connect(lambda: words.append(window.banner.word.text()))
    window.choice.choose(hardware)
    desk.settle()
    assert words[-1] == "EMULATED" and "HARDWARE" not in words
