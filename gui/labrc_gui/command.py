"""The two ways to open the window: the command `labrc gui`, and the program that the desktop shortcut starts."""

from __future__ import annotations

import os
import signal
import sys
from pathlib import Path

import click


@click.command()
@click.argument("path", metavar="[RUN.h5]", required=False, type=click.Path(path_type=Path))
@click.option("--shortcut", is_flag=True, help="Only put a shortcut to the window on the desktop.")
def command(path: Path | None, shortcut: bool) -> None:
    """Open the window: set up, queue, watch and stop runs. With RUN.h5, show that run, or follow it as it goes."""
    if shortcut:
        from labrc_gui.shortcut import make_shortcut

        return click.echo(f"Made {make_shortcut()}")
    return open_window(path)


def open_window(path: Path | None = None) -> None:
    """Show the window, with this run in it, and return when it is closed."""
    from labrc.runfile import open_run
    from labrc_gui.start import application

    run = open_run(path.absolute(), repair=False) if path else None
    app = application(screen=True)
    from labrc_gui.look import set_colours_and_font, set_style_sheet
    from labrc_gui.window import Window

    set_colours_and_font(app)
    window = Window()
    set_style_sheet(app)
    sys.excepthook = window.report_error  # or PyQt would abort, and take the Stop button with it
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends the window alone
    if run:
        window.open(run)
    window.present()
    app.exec()


def open_from_the_desktop() -> None:
    """Open the window with no terminal. It works in the folder `labrc` among the user's documents."""
    import platformdirs

    from labrc.common import state_folder

    folder = platformdirs.user_documents_path() / "labrc"
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    if sys.stderr is None:  # as in every Windows program that has no console
        state_folder().mkdir(parents=True, exist_ok=True)
        sys.stdout = sys.stderr = (state_folder() / "window.log").open("w", encoding="utf-8", buffering=1)
    open_window()
