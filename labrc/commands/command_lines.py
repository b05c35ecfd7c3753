"""Runs as command lines, for a new process or for the user to paste."""

from __future__ import annotations

import json
import shlex
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

from labrc.batch.queue.steps import RunStep


def command_line(arguments: Sequence[str]) -> str:
    """`labrc` with these arguments, quoted so that it can be pasted into this system's shell."""
    return (subprocess.list2cmdline if sys.platform == "win32" else shlex.join)(["labrc", *arguments])


def _sim_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _meta_text(value: Any) -> str:
    """A fact's value as it is typed after --meta. Text that would be read as a number is put in quotes."""
    from labrc.common.meta import meta_value

    return f'"{value}"' if isinstance(value, str) and meta_value(value) != value else str(value)


def run_arguments(step: RunStep) -> list[str]:
    """A run of a queue as the arguments of `labrc`, apart from --out."""
    # Only now, so that the window starts without click and PyMeasure.
    from labrc.commands import options, run
    from labrc.procedure.parameters import value_as_text

    taken = options.own_flags(run.command)
    flags: list[tuple[str, Any]] = [("--bench", step.bench), ("--wiring", step.wiring), ("--seed", step.seed)]
    flags += [("--sim", f"{name}={_sim_text(value)}") for name, value in step.sim.items()]
    flags += [(options.flag_of(name, taken), value) for name, value in step.parameters.items()]
    flags += [(f"--{name}", value) for name, value in step.waits.items()]
    flags += [("--meta", f"{name}={_meta_text(value)}") for name, value in step.meta.items()]
    flags += [("--sample", step.sample or None), ("--note", step.note or None), ("--pace", step.pace)]
    words = ["run", step.run, *["--emulate"] * step.emulate]
    for flag, text in ((flag, value_as_text(value)) for flag, value in flags if value is not None):
        words += [f"{flag}={text}"] if text[:1] in ("", "-") else [flag, text]
    return words
