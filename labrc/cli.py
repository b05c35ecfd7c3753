"""The `labrc` command: finds its subcommands by entry point, and turns errors into exit statuses."""

from __future__ import annotations

import io
import sys
from typing import Any

import click

from labrc import registry
from labrc.errors import ABORTED, FAILED, REFUSED, LabrcError, Refused, explain


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(registry.entries("commands"))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        try:
            command: click.Command = registry.load("commands", cmd_name)
        except Refused as refusal:
            if cmd_name not in registry.entries("commands"):
                raise
            message = str(refusal)

            def broken(**_: Any) -> None:
                raise Refused(message)

            return click.Command(cmd_name, callback=broken, help=message)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (LabrcError, OSError, KeyboardInterrupt) as error:
            status = (
                ABORTED if isinstance(error, KeyboardInterrupt) else REFUSED if isinstance(error, Refused) else FAILED
            )
            click.echo(f"labrc: {explain(error)}", err=True)
            ctx.exit(status)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="labrc")
def cli() -> None:
    """Instrument control and acquisition for computing with physical devices.

    Exit status: 0 finished, 1 failed, 2 refused before any output was applied, 130 aborted.
    """


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a redirected Windows console cannot spell every unit
            stream.reconfigure(errors="backslashreplace")
    cli(prog_name="labrc", windows_expand_args=False)
