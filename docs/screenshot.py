"""Regenerates docs/screenshot.png: the window after a simulated pulse stream. It needs no screen.

python docs/screenshot.py
"""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from labrc_gui.start import application


def take(path: Path) -> None:
    app = application(screen=False)
    from PyQt5.QtTest import QTest

    from labrc.batch.queue.steps import RunStep
    from labrc_gui import checks
    from labrc_gui.look import dress
    from labrc_gui.window import Window

    def until(condition: Callable[[], object]) -> None:
        while not condition():
            QTest.qWait(20)

    dress(app)
    window = Window()
    dispatcher = window.dispatcher
    window.resize(1280, 720)
    window.show()
    window.choice.choose("sim-sefet")
    window.turn_to(window.live)
    steps = [RunStep(run="pulse-stream", bench="sim-sefet", seed=seed, sample="A3") for seed in (1, 2, 3)]
    dispatcher.set_pending([checks.entry_for(step) for step in steps])
    dispatcher.set_going(True)
    dispatcher.set_going(False)
    until(lambda: dispatcher.done)
    QTest.qWait(500)
    window.grab().save(str(path), quality=0)
    window.close()


if __name__ == "__main__":
    picture = Path(__file__).absolute().with_suffix(".png")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["LABRC_HOME"] = folder
        take(picture)
