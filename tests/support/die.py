"""`python die.py N run ...` runs that labrc command, and is killed at shot N, after its first readings."""

import os
import signal
import sys

from labrc.cli import main
from labrc.runfile.recorder import FileRecorder

fatal, end_shot = int(sys.argv.pop(1)), FileRecorder.end_shot


def end_or_die(self, *arguments):
    if self.shots == fatal:
        os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
    end_shot(self, *arguments)


FileRecorder.end_shot = end_or_die
main()
