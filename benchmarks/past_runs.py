"""How quickly the page Past runs answers, in CPU time: `python benchmarks/past_runs.py [RUNS]`.

The index is filled with variations of one real run's entry, so reading the files for the first time is not measured.
"""

import copy
import os
import random
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch


@contextmanager
def timed(what):
    began = time.process_time()
    yield
    app.processEvents()
    print(f"{what:<34}{time.process_time() - began:6.2f} s")


def answered():
    while not (window.checker.idle and window.reader.idle):
        app.processEvents()
        time.sleep(0.02)


def varied(entry):
    entry = copy.deepcopy(entry)
    entry["parameters"]["stop"] = random.random()
    entry["sample"], entry["started"] = f"S{random.randrange(50)}", f"2026-01-{random.randint(10, 28)}T10:00:00+00:00"
    return entry, True


with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
    os.environ.update(LABRC_HOME=str(Path(scratch, "home")), QT_QPA_PLATFORM="offscreen")
    import labrc
    from labrc.runfile import index
    from labrc_gui.start import application
    from labrc_gui.window import Window

    tree = Path(scratch, "runs")
    model = index.entry_of(labrc.run("iv-sweep", bench="sim-sefet", out=Path(scratch, "model.h5")))
    for number in range(int(sys.argv[1]) if sys.argv[1:] else 10_000):
        (folder := tree / str(number // 100)).mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.h5").touch()
    with patch.object(index, "_read", lambda _path: varied(model)):
        index.list_runs(tree)
    app, window = application(screen=False), Window()
    page = window.past
    window.show()
    answered()
    page.browse(tree)
    with timed("List the tree"):
        window.turn_to(page)
        answered()
    print(page.place.text())
    with timed("Sort by a parameter"):
        page.list.header().sectionClicked.emit(page.list.rows.names.index("stop"))
    with timed("Search for stop>500 mV"):
        page.filters.text.setText("stop>500 mV")
        answered()
    with timed("Select all that were found"):
        page.list.selectAll()
    window.close()
