"""What is asked about the cables, and when."""

import os
import sys
from pathlib import Path

import pytest

import labrc
from labrc import registry
from labrc.bench.cabling import cabling
from labrc.bench.control import ask_at_terminal
from labrc.shot.terminal import Terminal

DRIVER_IS_MISSING = "NI-DAQmx is not installed"
RUN = ("run", "iv-sweep", "--bench", "lab.toml", "--points", 3)


@pytest.fixture
def installed(monkeypatch):
    """The template as hardware, whose driver is never reached."""
    Path("lab.toml").write_text(registry.read_toml("templates", "dnpu"), encoding="utf-8")
    state = {"installed": True}

    def check(_driver):
        if not state["installed"]:
            raise labrc.InstrumentError(DRIVER_IS_MISSING)

    def reach(access, _wiring):
        check(None)
        raise labrc.InstrumentError("Opened.")

    monkeypatch.setattr(registry.load("instruments", "cdaq"), "check_installed", check, raising=False)
    monkeypatch.setattr("labrc.bench.access.Access.open", reach)
    return state


def test_a_script_states_the_wiring_and_is_still_asked_for_another(cli, installed):
    assert "--cabled direct" in cli(*RUN, status=2).stderr
    cli(*RUN, "--cabled", "direct", "--dry-run")
    assert "Nobody is there" in cli(*RUN, status=2).stderr
    assert "Did you mean 'direct'" in cli(*RUN, "--cabled", "diret", status=2).stderr
    assert "Opened." in cli(*RUN, "--cabled", "direct", status=2).stderr
    assert "Move these cables" in cli(*RUN, "--cabled", "direct", "--wiring", "fixed", status=2).stderr


def test_a_missing_driver_is_reported_before_anyone_is_asked(cli, installed):
    installed["installed"] = False
    Path("chip.csv").write_text("device\nA1\n")
    Path("queue.toml").write_text('[[step]]\nask = "Move on."\n[[step]]\nrun = "iv-sweep"\nbench = "lab.toml"\n')
    chip = ("sweep", *RUN[1:], "--devices", "chip.csv")
    for words in (RUN, chip, (*chip, "--cabled", "direct"), ("queue", "queue.toml")):
        said = cli(*words, input="\n\n", status=1 if "queue" in words else 2).stderr
        assert DRIVER_IS_MISSING in said
        assert "Press Enter" not in said


@pytest.mark.posix
def test_an_enter_that_was_typed_ahead_answers_nothing(monkeypatch):
    keyboard, terminal = os.openpty()

    class Screen:
        def write(self, text):
            if "Press Enter" in text:
                os.write(keyboard, b"now\n")

        def flush(self):
            pass

    with os.fdopen(terminal) as stdin, os.fdopen(keyboard, "wb"):
        os.write(keyboard, b"\n")
        monkeypatch.setattr(sys, "stdin", stdin)
        monkeypatch.setattr(sys, "stderr", Screen())
        assert ask_at_terminal("Move the probes.") == "now"


@pytest.mark.parametrize(
    ("change", "line"), [({"instrument": "b"}, "top: from a 1 to b 1"), ({"meter": "b"}, "from 1 to 1 (read by b)")]
)
def test_a_move_to_the_same_channel_of_another_instrument_is_listed(change, line):
    old = Terminal.parse({"instrument": "a", "drive": 1, "read": 1, "range": [-1, 1], "slew": "step"}, "top")
    assert line in cabling({"top": old}, {"top": old.model_copy(update=change)}, "other")
