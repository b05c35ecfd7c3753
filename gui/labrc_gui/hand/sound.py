"""A rising chirp for contact and a falling one for its loss, played by whatever the system already has."""

from __future__ import annotations

import shutil
import sys
import wave
from contextlib import suppress
from functools import cache

import numpy as np
from PyQt5.QtCore import QProcess
from PyQt5.QtWidgets import QApplication

from labrc.common import state_folder

_PLAYERS = ("paplay", "pw-play", "aplay", "afplay")
_RATE, _NOTE_SECONDS = 22_050, 0.07


@cache
def _sound_file(contact: bool) -> str:
    time = np.arange(round(_RATE * _NOTE_SECONDS)) / _RATE
    fade = np.sin(np.pi * time / _NOTE_SECONDS) ** 0.5
    notes = [fade * np.sin(2 * np.pi * hertz * time) for hertz in ((880, 1320) if contact else (440, 330))]
    path = str(state_folder() / ("contact.wav" if contact else "contact-lost.wav"))
    with wave.open(path, "wb") as file:
        file.setparams((1, 2, _RATE, 0, "NONE", ""))
        file.writeframes((16_000 * np.concatenate(notes)).astype("<i2").tobytes())
    return path


def chirp(contact: bool) -> None:
    """Start the sound for contact or for its loss, without waiting for it.

    Where there is no player, the system's bell rings.
    """
    with suppress(OSError, RuntimeError):
        if sys.platform == "win32":
            import winsound

            winsound.PlaySound(_sound_file(contact), winsound.SND_FILENAME | winsound.SND_ASYNC)
            return
        player = next(filter(None, map(shutil.which, _PLAYERS)), None)
        if player and QProcess.startDetached(player, [_sound_file(contact)]):
            return
    QApplication.beep()
