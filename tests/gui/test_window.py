"""The window as a whole, with no run process."""

from PyQt5.QtCore import Qt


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
    window.bench.overview.emulate.setChecked(True)
    desk.settle()
    assert window.banner.word.text() == "EMULATED" and desk.setup.accepted.entry.step.emulate
    assert len(launched) == 1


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


def test_it_fits_a_full_hd_screen_at_200_percent_and_tab_reaches_every_input(desk):
    desk.set_up("iv-sweep")
    least = desk.window.pages.minimumSizeHint()
    assert least.width() <= 940 and least.height() <= 400
    reached = []
    for _ in range(80):
        desk.key(Qt.Key_Tab)
        reached.append(desk.window.focusWidget())
    inputs = [field.input for field in desk.setup.form.fields.values() if field.input.isVisible()]
    start = reached.index(inputs[0])
    assert reached[start : start + len(inputs)] == inputs
    assert {desk.setup.run, desk.setup.procedures, desk.window.controls.stop} <= set(reached)
