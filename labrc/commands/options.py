"""Flags that several commands share, and flags made from a procedure's parameters."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from labrc.common.typed_values import parse_sim_value
from labrc.errors import Refused, unknown

if TYPE_CHECKING:
    from labrc.runfile.run import Run

# For a command whose other flags are those of a procedure.
WITH_PARAMETERS = {"ignore_unknown_options": True, "allow_extra_args": True}
# Flags of any run on a bench. They go among the parameters, so that a procedure's own of the same name comes first.
RUN_FLAGS = {
    "hold": "Levels to hold for the whole run, as in gate=0.3,e5=-200mV.",
    "set": "Set points of the environment, as in T=80. The run begins once they are stable.",
    "when": 'A condition on the environment, as in "T<78". The run waits for it at rest.',
}


def _parse_sim(_context: click.Context, _option: click.Parameter, pairs: Sequence[str]) -> dict[str, Any]:
    for pair in pairs:
        if "=" not in pair:
            raise Refused(f"--sim takes NAME=VALUE, as in --sim noise=0.03, not {pair!r}.")
    return {
        name.strip().replace("-", "_"): parse_sim_value(text) for name, _, text in (p.partition("=") for p in pairs)
    }


def _check_picture(_context: click.Context, _option: click.Parameter, path: str | None) -> Path | None:
    from labrc.runfile.paths import check_figure_path

    return check_figure_path(path) if path else None


bench_option = click.option("--bench", metavar="NAME|FILE", help="A simulated bench or a bench file.")
out_option = click.option(
    "--out", metavar="FILE", help="The new run file, or a folder for it.  [default: named by the time]"
)
sim_option = click.option(
    "--sim",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_parse_sim,
    help="A setting of the simulated device: seed, noise, fault or a model parameter.",
)
meta_option = click.option(
    "--meta", multiple=True, metavar="KEY=VALUE", help="A fact of your own to store with the run. Repeat it for more."
)
emulate_option = click.option("--emulate", is_flag=True, help="Run a hardware bench file on emulators.")
plot_option = click.option(
    "--plot", metavar="FILE.png", callback=_check_picture, help="Draw the run's plots as .png, .pdf or .svg."
)
procedure_option = click.option("--procedure", metavar="FILE.py", help="The procedure, if it is not an installed one.")
remote_option = click.option(
    "--remote", is_flag=True, help="Take the operator's answers from the GUI, not the terminal."
)


def flag_of(name: str, taken: Collection[str] = ()) -> str:
    """The flag of a parameter. If the command has `taken` that flag for itself, it becomes --parameter-NAME."""
    flag = "--" + name.replace("_", "-")
    return f"--parameter-{flag[2:]}" if flag in taken else flag


def own_flags(command: click.Command) -> list[str]:
    """The long flags of a command itself, as opposed to those of a procedure's parameters."""
    return [flag for option in command.params for flag in option.opts if flag.startswith("--")]


def parse_parameters(context: click.Context, procedure: type, words: Sequence[str]) -> dict[str, str]:
    """The parameters among `words`, still as text. `--name` alone is true, and `--no-name` false."""
    from pymeasure.experiment import BooleanParameter

    from labrc.procedure.parameters import LevelsParameter, NamesParameter, parameters_of

    declared, taken = parameters_of(procedure), own_flags(context.command)
    names = {flag_of(name, taken): name for name in declared}
    switches = {flag for flag, name in names.items() if isinstance(declared[name], BooleanParameter)}
    for name in (*RUN_FLAGS, "device", "bench_device"):
        names.setdefault(flag_of(name), name)
    given, rest = dict[str, str](), list(words)
    while rest:
        flag, equals, value = rest.pop(0).partition("=")
        if not flag.startswith("--"):
            raise Refused(f"{flag!r} has no flag before it. Write parameters as --name VALUE; --help lists them.")
        flag = flag.replace("_", "-")
        if flag not in names and not equals and (positive := flag.replace("--no-", "--", 1)) in switches:
            flag, equals, value = positive, "=", "false"
        if flag not in names:
            raise unknown("parameter", flag, [*names, *taken])
        if not equals and rest and not rest[0].startswith("--"):
            value = rest.pop(0)
        elif not equals and flag in switches:
            value = "true"
        elif not equals:
            raise Refused(f"{flag} needs a value.", parameter=names[flag])
        # A list of terminals adds up over several flags, since dropping one would leave it at rest, or unread.
        is_list = isinstance(declared.get(name := names[flag], LevelsParameter("")), LevelsParameter | NamesParameter)
        if name in ("device", "bench_device") and name not in declared and given.get(name, value) != value:
            raise Refused(f"A run works on one device. For several, use `labrc sweep --vary {name}=A,B`.")
        between = " and " if name == "when" and name not in declared else ","
        given[name] = f"{given[name]}{between}{value}" if is_list and given.get(name) and value else value
    return given


def parameter_help(procedure: type, taken: Collection[str] = ()) -> list[tuple[str, str]]:
    """Each parameter's flag, and what it means."""
    from labrc.procedure.device_choice import device_flag
    from labrc.procedure.parameters import describe_allowed, parameters_of, value_as_text
    from labrc.procedure.procedure import Procedure

    rows = []
    for name, parameter in parameters_of(procedure).items():
        default = f"  [default: {text}]" if (text := value_as_text(parameter.default)) else ""
        about = f" {parameter.description.rstrip('.')}." if parameter.description else ""
        rows.append((flag_of(name, taken), f"{parameter.name}: {describe_allowed(parameter)}.{about}{default}"))
    if issubclass(procedure, Procedure):
        rows.append((device_flag(procedure), "The device to work on, if the bench file names several."))
        rows += [(f"--{name}", about) for name, about in RUN_FLAGS.items() if name not in parameters_of(procedure)]
    return rows


def save_picture(run: Run, path: Path) -> None:
    """Draw a run's plots into a PNG, PDF or SVG file."""
    run.plot(path, width="double", dpi=200)
    click.echo(f"Picture saved as {path}", err=True)
