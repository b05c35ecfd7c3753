"""Write the reference pages that come from the code: `python docs/generate.py`. A test checks that they are current."""

from __future__ import annotations

import inspect
import json
import runpy
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

import click
from pydantic import BaseModel

from labrc import Terminal, registry
from labrc.bench import BenchFile
from labrc.cli import cli
from labrc.commands.reference import markdown_table, procedure_page
from labrc.hardware.emulation import Emulation, EmulationSettings
from labrc.instrument.environment import Quantity, SimulatedQuantity
from labrc_sim.device import DeviceSettings

FOLDER = Path(__file__).parent / "reference"
NOTICE = "<!-- Written by docs/generate.py. Change the code, and run that. -->"
EMULATED = {  # for each heading, a template and its instruments
    "cDAQ and DAQ cards": ("dnpu", None),
    "Keysight B2900": ("b2902a", None),
    "Keithley 2400": ("keithley2400", None),
    "Keithley 2450": ("keithley2450", None),
    "Keithley 2600B": ("keithley2600", None),
    "PXIe SMUs and the commutator's card": ("pani", None),
    "Lake Shore 335 and 336": ("cryostat", ["cryostat"]),
}


def own(group: str) -> list[str]:
    """The members that come with labrc, whatever else is installed."""
    return sorted(name for name, entry in registry.entries(group).items() if entry.dist and entry.dist.name == "labrc")


def commands() -> Iterator[str]:
    yield "# Commands"
    yield inspect.cleandoc(cli.help or "")
    for name in own("commands"):
        yield from usage(f"labrc {name}", registry.load("commands", name))


def usage(words: str, command: click.Command) -> Iterator[str]:
    if isinstance(command, click.Group):
        for name, inner in command.commands.items():
            yield from usage(f"{words} {name}", inner)
        return
    context = click.Context(command)
    arguments = [
        each.metavar or each.human_readable_name for each in command.params if isinstance(each, click.Argument)
    ]
    yield f"## {words}"
    yield f"`{' '.join([words, *arguments])}`"
    yield inspect.cleandoc(command.help or "").replace("\b\n", "")
    records = filter(None, (each.get_help_record(context) for each in command.params if isinstance(each, click.Option)))
    yield markdown_table(("Flag", "Meaning"), ((f"`{flag}`", about) for flag, about in records))


def procedures() -> Iterator[str]:
    yield "# Procedures"
    yield "Each runs with no flags on its simulated bench. In Python a flag `--a-b` is the keyword `a_b`."
    for name in own("procedures"):
        yield procedure_page(name, registry.load("procedures", name))


def keys(model: type[BaseModel], inherited: Collection[str] = ()) -> str:
    def default(field) -> str:
        value = None if field.is_required() else field.get_default(call_default_factory=True)
        return "" if value is None else f"`{json.dumps(value, default=str)}`"

    fields = {name: field for name, field in model.model_fields.items() if name not in inherited}
    return markdown_table(
        ("Key", "Default", "Meaning"), ((f"`{n}`", default(f), f.description or "") for n, f in fields.items())
    )


def bench_keys() -> Iterator[str]:
    yield "# Keys of a bench file\n\n[Bench files](bench-file.md) says how the tables fit together. Units are SI."
    yield "## Any terminal"
    yield keys(Terminal)
    for name in own("instruments"):
        driver = registry.load("instruments", name)
        yield f"## Driver `{name}`"
        yield keys(driver.Settings)
        if extra := keys(driver.Terminal, Terminal.model_fields):
            yield f"Its terminals also take:\n\n{extra}"
    yield "## Any quantity of the environment"
    yield keys(Quantity, ["simulated"])
    yield "Its table `simulated` takes:"
    yield keys(SimulatedQuantity)
    for name in sorted(set(own("environment")) - set(own("instruments"))):
        driver = registry.load("environment", name)
        yield f"## Driver `{name}`"
        yield keys(driver.Settings)
        if extra := keys(driver.Quantity, Quantity.model_fields):
            yield f"Its quantities also take:\n\n{extra}"
    yield "## Any device model"
    yield keys(DeviceSettings)
    yield "Under `--emulate` it also takes:"
    yield keys(EmulationSettings)
    for name in own("devices"):
        yield f"## Device model `{name}`"
        yield keys(registry.load("devices", name).Settings, DeviceSettings.model_fields)


def assumptions() -> Iterator[str]:
    yield "# What the emulators assume"
    yield (
        "Where a maker's manual is silent, the emulator takes the less convenient reading. The drivers work either "
        "way. `--sim rule_out=NAME` turns one assumption round, and `rule_out=all` all of them. "
        "[The acceptance test](../how-to/acceptance.md) finds which of them hold on your instruments."
    )
    for heading, (template, instruments) in EMULATED.items():
        emulation = Emulation(BenchFile(registry.read_toml("templates", template), template))
        with tempfile.TemporaryDirectory() as folder, emulation.running(Path(folder), instruments):
            rows = [(f"`{name}`", statement) for name, statement in emulation.assumptions.items()]
        yield f"## {heading}"
        yield markdown_table(("Name", "Assumption"), rows)


def pages() -> dict[Path, str]:
    made = {"commands.md": commands(), "procedures.md": procedures(), "bench-keys.md": bench_keys()}
    made["assumptions.md"] = assumptions()
    made["python.md"] = runpy.run_path(str(FOLDER.with_name("python_reference.py")))["python_names"]()
    return {FOLDER / name: "\n\n".join([NOTICE, *filter(None, parts)]) + "\n" for name, parts in made.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8", newline="\n")
