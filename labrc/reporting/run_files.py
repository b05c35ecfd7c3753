"""The runs that a user means by some files, patterns and folders."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from labrc.errors import Refused
from labrc.runfile.paths import EARLIER_SUMMARIES
from labrc.runfile.run import Run


class GivenRuns:
    """The runs to analyse, found from the runs, files, patterns and folders that the user gave.

    `runs` has each once, in the order given. One that was resumed or tried again gives way to the later.

    named:        the paths of those that the user named, as opposed to those that were found in a folder.
    bad_contacts: the devices of a chip that were never measured, each with "open" or "short" and the cause.
    """

    def __init__(self, given: Iterable[str | Path | Run]) -> None:
        self.named: set[Path] = set()
        self.bad_contacts: dict[str, tuple[str, str]] = {}
        self._found: dict[object, Run] = {}
        for each in given:
            if isinstance(each, Run):
                self._add_run(each, is_named=True)
            else:
                self._add_path(Path(each))
        sources = [run.facts.get("source") or {} for run in self._found.values()]
        resumed = {source.get("id") for source in sources if source.get("relation") == "resume"}
        finished = [_request(run) for run in self._found.values() if run.status == "finished"]
        self.runs = [
            run
            for run in self._found.values()
            if run.facts.get("id", "") not in resumed and (run.status == "finished" or _request(run) not in finished)
        ]
        if not self.runs:
            raise Refused("There is no run to analyse. Give run files with readings, or a folder that holds some.")

    def _add_path(self, path: Path) -> None:
        is_pattern = not path.exists() and set(str(path)) & set("*?")  # Windows leaves patterns to the program
        if is_pattern and (matches := sorted(Path(path.anchor).glob(str(path.relative_to(path.anchor))))):
            for match in matches:
                self._add_path(match)
        elif path.is_dir():
            self._add_folder(path)
        else:
            self._add_run(Run(path, follow=False), is_named=True)

    def _add_folder(self, folder: Path) -> None:
        if (path := folder / "sweep.h5").is_file() and (sweep := Run(path, follow=False)).status == "finished":
            self._add_run(sweep)
            return
        for path in sorted(folder.iterdir()):
            if path.is_dir() and not path.is_symlink() and path.name != EARLIER_SUMMARIES:
                self._add_folder(path)
            elif path.suffix == ".h5":
                self._add_run(Run(path, follow=False))

    def _add_run(self, run: Run, *, is_named: bool = False) -> None:
        if run.procedure == "sweep":
            points = run.table("points")
            for row, (file, status, cause) in enumerate(
                zip(points["file"], points["status"], points["cause"], strict=True)
            ):
                if status in ("open", "short"):
                    self.bad_contacts[str(points["device"][row])] = status, cause
                elif file:
                    self._add_run(Run(run.path.parent / file, follow=False))
        elif not run.procedure.startswith("analyse "):
            self._found.setdefault((run.path.resolve(), run.facts.get("id")), run)
            self.named |= {run.path} if is_named else set()


def _request(run: Run) -> list[object]:
    """What was asked of a run, which is the same for each try at one point of a sweep."""
    keys = ("procedure", "parameters", "set", "when", "sample", "device", "meta", "seed")
    return [run.facts.get(key) for key in keys]
