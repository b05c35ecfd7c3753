import os
import shutil
import subprocess
import sys
from pathlib import Path

import joblib
import pytest
from hypothesis import settings

from labrc_gui.start import locate_fonts

locate_fonts()  # pytest-qt starts Qt by itself
os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
os.environ.setdefault("PYTEST_QT_API", "pyqt5")
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):  # the tests already run side by side
    os.environ.setdefault(variable, "1")
if "LABRC_DATA" in os.environ:
    os.environ["LABRC_DATA"] = str(Path(os.environ["LABRC_DATA"]).resolve())

settings.register_profile("labrc", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("labrc")

# In another process, since Qt ends the one in which it cannot start.
PROBE = "from PyQt5.QtWidgets import QApplication; QApplication([])"
HAS_QT = subprocess.run([sys.executable, "-c", PROBE], capture_output=True).returncode == 0
NO_QT = "Qt cannot start, so the window is not tested. Install libgl1, libglib2.0-0 and libfontconfig1."
pytest_plugins = ["pytestqt.plugin"] if HAS_QT else []
collect_ignore = [] if HAS_QT else ["gui"]


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """For `-n auto`. The tests wait on real clocks a fifth of the time, so one more worker keeps the cores busy."""
    return joblib.cpu_count() + 1


def pytest_collection_modifyitems(config, items):
    """A test that has no meaning on this system is deselected, so that a skip always means something untested."""
    foreign = {"posix": os.name != "posix", "linux": sys.platform != "linux", "windows": os.name != "nt"}
    left_out = [item for item in items if any(foreign.get(mark.name) for mark in item.iter_markers())]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]


def pytest_terminal_summary(terminalreporter):
    if not HAS_QT:
        terminalreporter.write_line(NO_QT)


def pytest_sessionfinish(session):
    """CI installs everything, so a skip there means that something went untested."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("LABRC_NO_SKIPS") and reporter and (reporter.stats.get("skipped") or not HAS_QT):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(autouse=True)
def own_folders(tmp_path, tmp_path_factory, monkeypatch):
    """Each test works in its own folder, and never sees the user's locks or settings."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LABRC_HOME", str(home := tmp_path_factory.mktemp("home")))
    yield
    shutil.rmtree(home, ignore_errors=True)  # a guardian that is still trying to park leaves once its note is gone


@pytest.fixture
def needs_qt():
    if not HAS_QT:
        pytest.skip(NO_QT)


@pytest.fixture
def dataset():
    """The path of a public data set's file or folder, or a skip."""

    def find(name):
        path = Path(os.environ.get("LABRC_DATA", "")) / name
        if "LABRC_DATA" not in os.environ or not path.exists():
            pytest.skip(f"needs {name} in the folder that LABRC_DATA names")
        return path

    return find


@pytest.fixture
def cli():
    """Run a labrc command in this process, and require its exit status."""
    from click.testing import CliRunner

    from labrc.cli import cli as group

    def invoke(*words, status=0, input=None):
        result = CliRunner().invoke(group, [str(word) for word in words], input=input, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke
