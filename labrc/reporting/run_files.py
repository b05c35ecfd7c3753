"""The runs that a user means by some files, patterns and folders."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path

from labrc.errors import Refused
from labrc.runfile.run import Run


def gather_runs(given: Iterable[str | Path | Run]) -> list[tuple[Run, bool]]:
    """Each run once, and whether the user named it. One that was resumed or tried again gives way to the later."""
    found: dict[object, tuple[Run, bool]] = {}
    for each in given:
        for run, is_named in [(each, True)] if isinstance(each, Run) else _runs_at(Path(each)):
            found.setdefault(run.path.resolve(), (run, is_named))
    sources = [run.facts.get("source") or {} for run, _ in found.values()]
    resumed = {source.get("id") for source in sources if source.get("relation") == "resume"}
    finished = [_request(run) for run, _ in found.values() if run.status == "finished"]
    runs = [
        (run, is_named)
        for run, is_named in found.values()
        if run.facts.get("id", "") not in resumed and (run.status == "finished" or _request(run) not in finished)
    ]
    if not runs:
        raise Refused("There is no run to analyse. Give run files, or a folder that holds some.")
    return runs


def _runs_at(path: Path) -> Iterator[tuple[Run, bool]]:
    is_pattern = not path.exists() and set(str(path)) & set("*?")  # Windows leaves patterns to the program
    if is_pattern and (matches := sorted(Path(path.anchor).glob(str(path.relative_to(path.anchor))))):
        for match in matches:
            yield from _runs_at(match)
    elif path.is_dir():
        yield from _runs_in(path)
    elif (run := Run(path, follow=False)).procedure == "sweep":
        files = [path.parent / name for name in run.table("points")["file"] if name]
        yield from ((Run(file, follow=False), False) for file in files)
    elif not _is_summary(run):
        yield run, True


def _runs_in(folder: Path) -> Iterator[tuple[Run, bool]]:
    if (summary := folder / "sweep.h5").is_file() and Run(summary, follow=False).status != "aborted":
        yield from _runs_at(summary)
        return
    for path in sorted(folder.iterdir()):
        if path.is_dir() and not path.is_symlink():
            yield from _runs_in(path)
        elif path.suffix == ".h5" and not _is_summary(run := Run(path, follow=False)):
            yield run, False


def _is_summary(run: Run) -> bool:
    """Whether it was made from other runs, and has no readings of its own."""
    return run.procedure == "sweep" or run.procedure.startswith("analyse ")


def _request(run: Run) -> list[object]:
    """What was asked of a run, which is the same for each try at one point of a sweep."""
    return [
        run.facts.get(name) for name in ("procedure", "parameters", "set", "when", "sample", "device", "meta", "seed")
    ]
