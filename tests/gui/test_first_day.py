"""A new operator's first day, with clicks and keys alone: from the first start to a PDF of ten curves."""

import re
import zlib
from pathlib import Path

from PyQt5.QtCore import Qt
from PyQt5.QtTest import QTest
from PyQt5.QtWidgets import QFileDialog, QLineEdit

from labrc.bench import BenchFile
from labrc_gui.hand import sound

DEVICES, KELVINS, POINTS = ("D1", "D2", "D3", "D4", "D5"), (295, 290), 21


def click_tab(desk, page):
    tabs = desk.window.tabs
    QTest.mouseClick(tabs, Qt.LeftButton, pos=tabs.tabRect(desk.window.pages.indexOf(page)).center())


def set_up_a_bench(desk):
    page = desk.window.bench
    assert page.chooser.isVisible() and "B2902A" in page.chooser.list.currentItem().text()
    desk.tick(page.chooser.thermostat)
    desk.click(page.chooser.next)
    desk.settle()
    desk.type(desk.bench_form("terminals", "top").entries["compliance"].lines[0], "800 uA")
    desk.click(page.editor.check)
    desk.until(lambda: "found." in page.overview.findings.toPlainText())
    assert page.overview.findings.toPlainText().startswith("No problem found.")
    assert (desk.window.banner.word.text(), desk.window.banner.bench.text()) == ("EMULATED", "my-bench")
    file = BenchFile.load("my-bench.toml")
    assert (
        file.wirings["default"]["top"].compliance == 800e-6 and "# V. Nothing outside it is ever applied" in file.text
    )


def land_a_probe(desk, heard):
    page = desk.window.by_hand
    desk.click(desk.window.bench.overview.land)
    desk.click(page.land)
    desk.until(lambda: page.display.lamp.text() == "OPEN")
    desk.click(page.probe)
    desk.until(lambda: page.display.lamp.text() == "CONTACT")
    desk.click(page.finish)
    assert desk.finish().status == "finished" and heard == [True]


def measure_the_devices(desk):
    click_tab(desk, desk.setup)
    desk.settle()
    assert desk.setup.title.text() == "iv-sweep" and desk.setup.accepted
    desk.type(desk.setup.form.fields["start"].input, "-800 mV")
    desk.type(desk.setup.form.fields["stop"].input, "800 mV")
    desk.type(desk.setup.form.fields["points"].input, POINTS)
    dialog, request = desk.open_batch(), desk.window.request
    desk.type(dialog.vary.devices, "D1..D5")
    desk.type(dialog.vary.set_points["T"].listed, ", ".join(map(str, KELVINS)))
    desk.click(dialog.run)
    desk.until(lambda: desk.dispatcher.current)
    desk.focus()
    for device in DEVICES:
        desk.until(lambda device=device: request.isVisible() and f"Move the probes to {device}" in request.text.text())
        desk.click(request.done)
    desk.finish()
    assert desk.window.queue.batch.tally.text() == "Devices: 5 pass  ·  10 of 10 runs measured"


def save_the_overlay(desk, path):
    view = desk.window.past.view
    desk.click(desk.window.controls.overlay)
    desk.until(lambda: len(view.runs) == 10)
    measured = {(run.meta["device"], round(run.environment["T"].mean)) for run in view.runs.values()}
    assert measured == {(device, kelvin) for device in DEVICES for kelvin in KELVINS}
    desk.click(view.picture.save)
    (dialog,) = [each for each in view.findChildren(QFileDialog) if each.isVisible()]
    desk.type(name := dialog.findChild(QLineEdit, "fileNameEdit"), path.absolute().with_suffix(""))
    QTest.keyClick(name, Qt.Key_Return)
    desk.until(lambda: view.picture.worker.idle)


def texts_and_lines_in(pdf):
    """Each text on the first page, and each line as its points. Matplotlib writes a text a letter at a time."""
    page = zlib.decompress(re.search(rb"stream\n(.*?)\nendstream", pdf, re.DOTALL)[1]).decode("latin-1")
    texts = ["".join(re.findall(r"\x00\\?(.)", text)) for text in re.findall(r"BT\n(.*?)\nET", page, re.DOTALL)]
    return texts, [tuple(line.splitlines()) for line in re.findall(r"[-\d. ]+ m\n(?:[-\d. ]+ l\n)+", page)]


def test_from_the_first_start_to_a_pdf_of_five_devices_at_two_temperatures(desk, monkeypatch):
    monkeypatch.setattr(sound, "chirp", (heard := []).append)
    set_up_a_bench(desk)
    land_a_probe(desk, heard)
    measure_the_devices(desk)
    save_the_overlay(desk, path := Path("overlay.pdf"))

    texts, lines = texts_and_lines_in(path.read_bytes())
    labels = [text for text in texts if re.match(r"D\d", text)]
    assert sorted(labels) == sorted(f"{device}, {kelvin} K" for device in DEVICES for kelvin in KELVINS)
    assert len({line for line in lines if len(line) == POINTS}) == 10
    assert any("simulated" in text for text in texts) and desk.window.notice.isHidden()
