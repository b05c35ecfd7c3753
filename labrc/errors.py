"""The errors that a user meets. Each message names the cause and the remedy."""

from __future__ import annotations

import difflib
import errno
from collections.abc import Iterable, Mapping

FAILED, REFUSED, ABORTED = 1, 2, 130  # the exit statuses of a command


class LabrcError(Exception):
    """Something went wrong that the message explains without a traceback."""


class Refused(LabrcError, ValueError):
    """A request was turned down before it reached the device.

    `parameter` names the procedure's input to blame, where there is one.
    """

    def __init__(self, message: str, *, parameter: str | None = None) -> None:
        super().__init__(message)
        self.parameter = parameter


class NotGiven(Refused):
    """Inputs that have no default, or none that is safe here, and that the user has to give.

    `examples` has each of them, with a value for a simulated device or None. They are never to be applied.
    """

    def __init__(self, message: str, examples: Mapping[str, object] | None = None) -> None:
        self.examples = examples or {}
        super().__init__(message, parameter=next(iter(self.examples), None))


class LargerDefaults(NotGiven):
    """Defaults that are larger than the levels that the user typed."""


class OutOfRange(Refused):
    """A `level` outside its terminal's range. `nearest` is the end of the range that it has passed."""

    level = nearest = 0.0


class WrongWiring(Refused):
    """The terminals are not wired as the request needs. Another wiring of the same bench may be."""


class Unknown(Refused):
    """A name that is not there. `kind` says of what, such as "terminal"."""

    kind = ""


class InstrumentError(LabrcError):
    """An instrument failed or cannot be reached."""


class Tripped(LabrcError):
    """A reading passed a trip limit of the bench file."""


class EnvironmentFailed(LabrcError):
    """The environment is not as the run needs it: a sensor has died, or a set point or a condition does not come."""


class EnvironmentTripped(EnvironmentFailed, Tripped):
    """The same, found while the run was measuring. It ends the run as any trip does."""


class Overdue(LabrcError):
    """The program stood still while an output was away from rest."""


class DeviceChanged(LabrcError):
    """The device is no longer what it was. A resume measures again all that came after bench second `sound_until`."""

    def __init__(self, message: str, *, sound_until: float = 0.0) -> None:
        super().__init__(message)
        self.sound_until = sound_until


class Aborted(KeyboardInterrupt):
    """The operator stopped the run. A KeyboardInterrupt, so that `except Exception` cannot swallow it."""


def unknown(kind: str, name: str, known: Iterable[str], *, parameter: str | None = None) -> Refused:
    """The refusal of a misspelt name, with the nearest right one."""
    names = {option.casefold(): option for option in known}
    near = difflib.get_close_matches(name.casefold(), names, n=1)
    choices = f"Choose from: {', '.join(names.values())}." if names else "Check the name."
    hint = f"Did you mean {names[near[0]]!r}?" if near else choices
    refusal = Unknown(f"There is no {kind} {name!r}. {hint}", parameter=parameter)
    refusal.kind = kind
    return refusal


def is_misfit(refusal: Refused) -> bool:
    """Whether it is about which terminals there are, so that another wiring or bench might do."""
    return isinstance(refusal, WrongWiring) or (isinstance(refusal, Unknown) and refusal.kind == "terminal")


def status_after(error: BaseException | None) -> str:
    """The status of a run that has ended with this error, or with none."""
    return "finished" if error is None else "aborted" if isinstance(error, KeyboardInterrupt) else "failed"


def explain(error: BaseException) -> str:
    """One line for a run file or a terminal."""
    if isinstance(error, LabrcError | Aborted):
        return str(error)
    if isinstance(error, KeyboardInterrupt):
        return "Stopped by Ctrl-C."
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EFBIG):
        return f"{error}. Free some space; `labrc resume` then carries a run on."
    return f"{type(error).__name__}: {error}"
