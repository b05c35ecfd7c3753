"""Finding a procedure by its name or its file, and describing it."""

from __future__ import annotations

import hashlib
import inspect
import sys
from pathlib import Path

from pymeasure import experiment

from labrc import registry
from labrc.errors import Refused, unknown
from labrc.procedure.user_files import load_module, procedures_in


def find_procedure(procedure: str | Path | type) -> type:
    """An installed procedure by name, the one in `FILE.py` (or `FILE.py:Class`), or a class as it is."""
    if isinstance(procedure, type):
        if not issubclass(procedure, experiment.Procedure):
            raise Refused(f"{procedure.__name__} is not a procedure. Derive it from labrc.Procedure.")
        return procedure
    if not isinstance(procedure, str | Path):
        raise Refused("Give a procedure's name, file or class, with its parameters as keywords; not an instance.")
    stem, suffix, chosen = str(procedure).rpartition(".py")
    if suffix and chosen[:1] in ("", ":"):
        return _from_file(Path(stem + suffix), chosen[1:])
    found: type = registry.load("procedures", str(procedure))
    return found


def installed_name(procedure: type) -> str | None:
    """The name under which `labrc list` shows a procedure class, or None if it is not installed."""
    where = f"{procedure.__module__}:{procedure.__qualname__}"
    return next((name for name, entry in registry.entries("procedures").items() if entry.value == where), None)


def name_of(procedure: type) -> str:
    """The installed name of a procedure class, or else the name of the class."""
    return installed_name(procedure) or procedure.__name__


def procedure_summary(procedure: type) -> str:
    """The first line of a procedure's docstring."""
    return inspect.cleandoc(procedure.__doc__ or "").partition("\n")[0]


def _path_of(procedure: type) -> Path | None:
    path = getattr(sys.modules.get(procedure.__module__), "__file__", None)
    return Path(path).resolve() if path and path.endswith(".py") and Path(path).is_file() else None


def source_of(procedure: type) -> bytes | None:
    """The content of the file that defines a procedure class; None for a class typed into a notebook."""
    path = _path_of(procedure)
    return path.read_bytes() if path else None


def origin_of(procedure: type) -> dict[str, str | None]:
    """Where a procedure's code is and its checksum, for the run file. Nothing is ever imported from what this says."""
    installed, code = installed_name(procedure), source_of(procedure)
    return {
        "installed": installed,
        "class": procedure.__name__,
        "file": None if installed else str(_path_of(procedure) or "a notebook or prompt"),
        "sha256": hashlib.sha256(code).hexdigest() if code else None,
    }


def _from_file(path: Path, chosen: str) -> type:
    """Load a file and return its procedure named `chosen`, or else the only one that no other derives from."""
    if not path.is_file():
        raise unknown("procedure file", str(path), map(str, path.parent.glob("*.py")))
    classes = procedures_in(load_module(path))
    if chosen:
        if chosen not in classes:
            raise unknown(f"procedure in {path} named", chosen, classes)
        return classes[chosen]
    leaves = [value for value in classes.values() if not any(value in other.__mro__[1:] for other in classes.values())]
    if not leaves:
        raise Refused(f"{path} defines no procedure. It needs a class derived from labrc.Procedure or PyMeasure's.")
    if len(set(leaves)) > 1:
        raise Refused(f"{path} defines {', '.join(classes)}. Name one, as in {path}:{leaves[0].__name__}.")
    return leaves[0]
