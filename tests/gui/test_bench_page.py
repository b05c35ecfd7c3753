"""The page of the bench, with no run process."""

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
