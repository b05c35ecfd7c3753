"""The page of the bench: who holds its outputs, and its acceptance test."""

import json
import select
import socket
from pathlib import Path

from PyQt5.QtCore import Qt

from labrc import registry
from labrc_gui import checks


def test_outputs_that_another_program_holds_are_not_said_to_be_at_rest(desk, hardware):
    page = desk.window.bench.overview
    desk.window.choice.choose(hardware)
    desk.page(1)
    desk.settle()
    assert page.table.levels["gate"].text().startswith("rest")
    ownership = checks.ownership_of(desk.window.choice.file, emulate=False)
    ownership.sign("night.py", wiring="default")
    desk.until(page.elsewhere.isVisible)
    assert "night.py" in page.elsewhere.text() and page.table.levels["gate"].text() == "unknown"
    ownership.update(failure="The cable is out.")
    desk.until(lambda: "The cable is out." in page.elsewhere.text())
    ownership.update(wiring=None, failure=None)
    desk.until(page.elsewhere.isHidden)
    assert page.table.levels["gate"].text().startswith("rest")


def press_acceptance(desk, bench, resistor):
    page = desk.window.bench.overview
    desk.window.choice.choose(bench)
    desk.page(1)
    desk.settle()
    desk.type(page.resistor, resistor)
    desk.click(page.accept)
    return page


def test_the_acceptance_test_shows_what_is_wrong_and_keeps_its_report(desk):
    desk.set_up("monitor", "sim-sefet")
    desk.setup.settings.sim.setText("fault=open")
    page = press_acceptance(desk, "sim-sefet", "300k")
    desk.finish()
    (report,) = Path().glob("sim-sefet-check-*.json")
    assert page.findings.toPlainText().startswith(f"1 problem found. The report is saved as {report.absolute()}.")
    assert json.loads(report.read_bytes())["resistor"]["ohms"] == 300_000
    assert desk.window.notice.text.text().startswith("acceptance test failed")


def test_on_hardware_the_acceptance_test_has_the_sample_taken_out_before_it_opens_an_instrument(desk):
    with socket.create_server(("127.0.0.1", 0)) as instrument:
        address = f"TCPIP0::127.0.0.1::{instrument.getsockname()[1]}::SOCKET"
        text = registry.read_toml("templates", "b2902a").replace("<VISA address of the B2902A>", address)
        Path("lab.toml").write_text(text, encoding="utf-8")
        page = press_acceptance(desk, Path("lab.toml"), "1k")
        desk.until(lambda: desk.window.request.isVisible() or not desk.dispatcher.current)
        assert "Take the sample out" in desk.window.request.text.text() and "hardware" in page.check.text()
        desk.key(Qt.Key_F12)
        desk.finish()
        assert desk.dispatcher.done[-1].status == "aborted" and not select.select([instrument], [], [], 0)[0]
