"""Loading a user's procedure file without running the measurement or opening the window that it may end with.

Many PyMeasure files start a Worker or a window with no `if __name__ == "__main__":` above it. While such a file loads,
each call that would do so stops the loading instead. This guards against an oversight, not against hostile code.
"""

from __future__ import annotations

import ast
import builtins
import hashlib
import importlib.util
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from pymeasure import experiment

from labrc.errors import Refused, explain

_QT = ("PyQt5", "PyQt6", "PySide2", "PySide6")
# The module, class and method at which a script begins, and what it does there.
_BEGINNINGS = (
    ("pymeasure.experiment.workers", "Worker", "__init__", "starts a Worker"),
    ("labrc.procedure.runner", "Runner", "__init__", "starts a run"),
    ("labrc.bench.bench", "Bench", "open", "opens a bench"),
    ("labrc.bench.notebook", "ConnectedBench", "__init__", "connects to a bench"),
    ("tkinter", "Tk", "__init__", "opens a window"),
    *((f"{qt}.QtCore", "QCoreApplication", "__init__", "starts a Qt application") for qt in _QT),
    *((f"{qt}.QtWidgets", "QWidget", "__init__", "opens a window") for qt in _QT),
)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_GUARD = 'Put the lines that do so under `if __name__ == "__main__":`, at the end of their file.'
_one_at_a_time = threading.RLock()


class _ScriptBegins(BaseException):
    """Stops the loading of a file. It is no `Exception`, so the file's own `except Exception` lets it through."""


def load_module(path: Path) -> ModuleType:
    """The module in a file, loaded up to the point at which it would begin to measure, or `Refused`."""
    whole = path.resolve()
    if (folder := str(whole.parent)) not in sys.path:
        sys.path.append(folder)  # for the modules beside it, as when it is run as a script
    stops: list[_ScriptBegins] = []
    module = None
    try:
        # From the source each time: cached bytecode would miss an edit made within the same second.
        tree = ast.parse(path.read_bytes(), str(whole))
        with suppress(_ScriptBegins), _one_at_a_time, _stopping_scripts(stops):
            name = ".".join([*_package_of(whole), f"labrc_user_{_digest(whole)}"])
            module = _new_module(name, whole)
            exec(compile(tree, str(whole), "exec", dont_inherit=True), vars(module))
    except SystemExit as error:
        raise Refused(f"{path} exits while it loads. {_GUARD}") from error
    except Exception as error:
        if not stops:
            raise Refused(f"{path} does not load: {explain(error)}. Correct it and try again.") from error
    if stops:
        _check_nothing_is_missing(path, tree, module, *stops[0].args)
    assert module
    return module


def procedures_in(module: ModuleType) -> dict[str, type]:
    """The procedure classes that a module defines itself."""
    return {
        name: value
        for name, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, experiment.Procedure) and value.__module__ == module.__name__
    }


def _digest(path: Path) -> str:
    return hashlib.sha256(bytes(path)).hexdigest()[:12]


def _new_module(name: str, path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, path, submodule_search_locations=None)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    return module


def _package_of(path: Path) -> list[str]:
    """The parts of the name of the package that holds a file, which is made importable. Empty if there is none."""
    folders = []
    for folder in path.parents:
        if not (folder / "__init__.py").is_file():
            break
        folders.append(folder)
    if not folders:
        return []
    top = folders.pop()
    if str(top.parent) not in sys.path:
        sys.path.append(str(top.parent))
    importlib.invalidate_caches()
    name, found = top.name, None
    with suppress(ValueError):  # a module that has no spec
        found = importlib.util.find_spec(name) if name.isidentifier() else None
    if not (found and found.origin and Path(found.origin).resolve() == top / "__init__.py"):
        # Another package has its name. Under a name of its own, its relative imports still reach the right files.
        name = f"labrc_user_{_digest(top)}"
        spec = importlib.util.spec_from_file_location(name, top / "__init__.py")
        assert spec and spec.loader
        package = sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(package)
    return [name, *(folder.name for folder in reversed(folders))]


@contextmanager
def _stopping_scripts(stops: list[_ScriptBegins]) -> Iterator[None]:
    """Within the block, make each call that would begin a measurement or open a window raise `_ScriptBegins`.

    This holds only in the calling thread, and also for the packages that the file has yet to import. Each exception is
    added to `stops`.
    """
    thread, waiting = threading.current_thread(), list(_BEGINNINGS)

    def stop(deed: str, *_: Any, **__: Any) -> None:
        stops.append(_ScriptBegins(deed, traceback.extract_stack()))
        raise stops[-1]

    def precede(owner: Any, method: str, action: Callable[..., None]) -> None:
        original = getattr(owner, method)

        def replacement(*arguments: Any, **keywords: Any) -> Any:
            # PyQt makes a placeholder application, `qApp`, while it is imported.
            by_an_import = sys._getframe(1).f_code.co_filename.startswith("<frozen importlib")
            if threading.current_thread() is thread and not by_an_import:
                action(*arguments, **keywords)
            return original(*arguments, **keywords)

        patches.enter_context(_replaced(owner, method, replacement))

    def before_results(_results: Any, procedure: Any = None, data_filename: Any = "", **_: Any) -> None:
        if not (isinstance(data_filename, str | Path) and Path(data_filename).exists()):  # reading one is harmless
            stop("starts a results file")

    def before_procedure(procedure: Any, *_: Any, **__: Any) -> None:
        for method in ("startup", "execute", "shutdown"):
            patches.enter_context(_replaced(procedure, method, partial(stop, "runs a procedure")))

    def patch_what_is_imported() -> None:
        for beginning in list(waiting):
            module, kind, method, deed = beginning
            if owner := getattr(sys.modules.get(module), kind, None):
                waiting.remove(beginning)
                precede(owner, method, partial(stop, deed))

    def import_and_patch(real_import: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        module = real_import(*arguments, **keywords)
        if threading.current_thread() is thread:
            patch_what_is_imported()
        return module

    with ExitStack() as patches:
        precede(experiment.Results, "__init__", before_results)
        precede(experiment.Procedure, "__init__", before_procedure)
        patch_what_is_imported()
        patches.callback(waiting.clear)  # a module that has kept one of the replacements must patch nothing later
        # `labrc.run` and the like are imported on first use, through `import_module` and with no import statement.
        for owner, name in ((builtins, "__import__"), (importlib, "import_module")):
            patches.enter_context(_replaced(owner, name, partial(import_and_patch, vars(owner)[name])))
        yield


@contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Set an attribute of `owner` within the block, and put it back as it was afterwards."""
    own = vars(owner).get(name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if own is None:
            delattr(owner, name)
        else:
            setattr(owner, name, own)


def _check_nothing_is_missing(
    path: Path, tree: ast.Module, module: ModuleType | None, deed: str, stack: traceback.StackSummary
) -> None:
    """Refuse a file whose procedure may depend on the lines that were not run."""
    line = next((frame.lineno for frame in stack if frame.filename == str(path.resolve())), None)
    if not (line and module):
        raise Refused(f"The package of {path} {deed} as it loads. {_GUARD}")
    skipped = [node for node in tree.body if (node.end_lineno or 0) >= line]
    defined = [node for node in tree.body if node not in skipped and isinstance(node, _DEFINITIONS)]
    # The procedures, and the names that they use, directly or through the file's other classes and functions.
    used = set(procedures_in(module))
    while not (more := {name for node in defined if node.name in used for name in _names_in(node)}) <= used:
        used |= more
    left_out = (node for statement in skipped for node in ast.walk(statement))
    if not used or any(_may_be_needed(node, used) for node in left_out):
        raise Refused(f"Line {line} of {path} {deed} as it loads, before all of the procedure is defined. {_GUARD}")


def _may_be_needed(node: ast.AST, used: set[str]) -> bool:
    """Whether a piece of code that was not run may matter to the procedure.

    It may if it defines another procedure, or sets a name in `used`, as `STEP = 2` and `Count.step = 2` do.
    """
    if isinstance(node, ast.ClassDef) and any("Procedure" in ast.unparse(base) for base in node.bases):
        return True
    if isinstance(node, _DEFINITIONS):
        return node.name in used or any(_names_in(base) & used for base in getattr(node, "bases", ()))
    if isinstance(node, ast.alias):
        return node.name == "*" or (node.asname or node.name.partition(".")[0]) in used
    return isinstance(getattr(node, "ctx", None), ast.Store | ast.Del) and bool(_names_in(node) & used)


def _names_in(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
