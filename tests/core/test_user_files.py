"""Loading a procedure's file measures nothing and opens no window, whatever the file ends with."""

import builtins
import subprocess
import sys
from pathlib import Path

import pytest
from pymeasure.experiment import Worker

import labrc
from labrc import Refused
from labrc.procedure.catalogue import find_procedure

COUNT = """
from pathlib import Path
from pymeasure.experiment import IntegerParameter, Procedure, Results, Worker

class Count(Procedure):
    points = IntegerParameter("Points", default=2)
    DATA_COLUMNS = ["Index", "Voltage (V)"]

    def execute(self):
        Path("measured").touch()
        for n in range(self.points):
            self.emit("results", {"Index": n, "Voltage (V)": n * STEP})
"""
STEP = "STEP = 0.5\n"
WORKER = "worker = Worker(Results(Count(), 'own.csv'), port=None)\nworker.start()\nworker.join(3)\n"
SCRIPTS = {
    "worker": WORKER,
    "in a function": "def main():\n    try:\n        Worker(Results(Count(), 'own.csv')).start()\n"
    "    except Exception:\n        Path('own.csv').touch()\nmain()\n",
    "by hand": "Count().execute()\n",
    "labrc": "import labrc\nprint(labrc.run(Count).results)\n",
}


def voltages(path):
    return labrc.run(path).table("results")["Voltage (V)"].tolist()


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_script_with_no_guard_is_left_out(script, cli):
    Path("count.py").write_text(COUNT + STEP + SCRIPTS[script])
    before = builtins.__import__, Worker.__init__
    cli("run", "count.py", "--dry-run")
    assert [path.name for path in Path().iterdir()] == ["count.py"]
    assert (builtins.__import__, Worker.__init__) == before
    assert voltages("count.py") == [0, 0.5]


@pytest.mark.parametrize("text", [COUNT + WORKER + STEP, COUNT + STEP + WORKER + "Count.points = 3\n"], ids=len)
def test_it_is_refused_if_the_procedure_needs_what_follows_the_script(text):
    Path("count.py").write_text(text)
    with pytest.raises(Refused, match=r"Line 1\d of count.py .*__main__"):
        find_procedure("count.py")
    assert not Path("measured").exists()


def test_a_script_in_an_imported_file_is_refused():
    Path("unguarded_helper.py").write_text(COUNT + STEP + WORKER)
    Path("count.py").write_text("import unguarded_helper\n" + COUNT)
    with pytest.raises(Refused, match=r"Line 1 of count\.py"):
        find_procedure("count.py")
    assert not Path("measured").exists()


def test_a_file_that_exits_is_refused():
    Path("count.py").write_text(COUNT + "raise SystemExit(0)\n")
    with pytest.raises(Refused, match="exits while it loads"):
        find_procedure("count.py")


@pytest.mark.usefixtures("needs_qt")
def test_no_window_opens():
    window = "from PyQt5 import QtWidgets\napp = QtWidgets.QApplication([])\nQtWidgets.QWidget().show()\napp.exec()\n"
    Path("count.py").write_text(COUNT + STEP + window)
    subprocess.run([sys.executable, "-m", "labrc", "run", "count.py", "--out", "c.h5"], check=True, timeout=120)
    assert labrc.open_run("c.h5").table("results")["Voltage (V)"].tolist() == [0, 0.5]


@pytest.mark.parametrize(
    ("package", "line"),
    [
        ("lab_a", "from ..shared import STEP"),
        ("lab_b", "from lab_b.shared import STEP"),
        ("json", "from ..shared import STEP"),
        ("lab v1.2", "from ..shared import STEP"),
    ],
)
def test_a_procedure_inside_a_package_loads(package, line):
    Path(package, "inner").mkdir(parents=True)
    for name, text in {"__init__": "", "shared": STEP, "inner/__init__": "", "inner/count": line + COUNT}.items():
        Path(package, f"{name}.py").write_text(text)
    assert voltages(f"{package}/inner/count.py") == [0, 0.5]


@pytest.mark.parametrize(
    "script",
    [
        "labrc.run('iv-sweep', out='made.h5')",
        "labrc.connect('sim-dnpu', out='made.h5')",
        "with labrc.open_bench('sim-dnpu'):\n    Path('measured').touch()",
    ],
    ids=["run", "connect", "open_bench"],
)
def test_a_script_that_uses_labrc_is_left_out(script):
    """In a new process, where these names are imported only when the file reaches them."""
    Path("count.py").write_text(f"import labrc\n{COUNT}{STEP}{script}\n")
    load = "from labrc.procedure import find_procedure; find_procedure('count.py')"
    subprocess.run([sys.executable, "-c", load], check=True, timeout=120)
    assert [path.name for path in Path().iterdir()] == ["count.py"]
