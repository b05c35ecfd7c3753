"""Running the points of a sweep: one at a time, on every core, or on a Dask cluster.

Each way yields the points as they end, with "" for one that finished and otherwise the cause.
"""

from __future__ import annotations

import itertools
import logging
import tempfile
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import closing, suppress
from pathlib import Path

from labrc.batch.sweeps.grid import SweepPoint
from labrc.bench.control import Control
from labrc.errors import LabrcError, Refused, explain
from labrc.procedure.runner import Runner
from labrc.runfile.paths import sidecar_path
from labrc.runfile.run import Run, open_run

log = logging.getLogger(__name__)

Outcomes = Generator[tuple[SweepPoint, str], None, None]
CONNECT_SECONDS = 10


def _attempts(folder: Path, point: SweepPoint) -> Iterator[Path]:
    """The file names for successive tries at a point. Each has its own, since no run is overwritten."""
    return (folder / f"{point.name}{f'-{number}' if number > 1 else ''}.h5" for number in itertools.count(1))


def _is_taken(path: Path) -> bool:
    return path.exists() or sidecar_path(path, "journal").exists()


def _new_path(folder: Path, point: SweepPoint) -> Path:
    return next(itertools.filterfalse(_is_taken, _attempts(folder, point)))


def latest_run(folder: Path, point: SweepPoint) -> Run | None:
    """The run that finished this point, else the last try that can be read."""
    run = None
    for path in itertools.takewhile(_is_taken, _attempts(folder, point)):
        with suppress(LabrcError, OSError):
            if (run := open_run(path, repair=False)).status == "finished":
                break
    return run


def _run(point: SweepPoint, path: Path, control: Control | None = None) -> str:
    try:
        Runner(point.job(), path, control=control or Control(_refuse_to_ask)).execute()
    except (Exception, SystemExit) as error:
        return explain(error) or type(error).__name__
    return ""


def _refuse_to_ask(text: str) -> str:
    raise LabrcError(f"Nobody is at a worker to answer: {text} Run the sweep with --jobs 1.")


def _simulate(point: SweepPoint, path: Path, control: Control | None = None) -> tuple[SweepPoint, str]:
    """Run a simulated point with one thread for linear algebra, since the last digits of a sum depend on threads."""
    import scipy.linalg  # noqa: F401 (a library is limited only if it is loaded)
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):
        return point, _run(point, path, control)


def on_hardware(points: Sequence[SweepPoint], folder: Path, control: Control) -> Outcomes:
    """Run the points one at a time on instruments, and stop at the first failure.

    That may be a trip, so nothing more goes to the sample until someone has looked.
    """
    from labrc.hardware.reservation import Reservation

    with Reservation(f"the sweep in {folder.parent}") as reservation:
        if (rack := points[0].job().bench.rack).has_hardware:
            reservation.add(rack.ownership())
        for point in points:
            control.checkpoint()
            yield point, (cause := _run(point, _new_path(folder, point), control))
            if cause:
                return


def in_turn(points: Sequence[SweepPoint], folder: Path, control: Control) -> Outcomes:
    """Run simulated points one at a time in this process, and carry on after a failure."""
    for point in points:
        control.checkpoint()
        yield _simulate(point, _new_path(folder, point), control)
        control.forget_failure()  # each point has a simulated device of its own, so a trip is that point's alone


def on_cores(points: Sequence[SweepPoint], folder: Path, jobs: int) -> Outcomes:
    """Run simulated points in `jobs` processes at once.

    A worker that dies takes the pool with it. The points then under way are run singly, to find the one to blame.
    """
    from joblib import Parallel, delayed

    left = {point.name: point for point in points}

    def share_out(some: list[SweepPoint]) -> Outcomes:
        pool = Parallel(jobs, return_as="generator_unordered", batch_size=1)
        with closing(pool(delayed(_simulate)(point, _new_path(folder, point)) for point in some)) as outcomes:
            for point, cause in outcomes:
                yield left.pop(point.name), cause

    while left:
        try:
            yield from share_out(list(left.values()))
        except BrokenExecutor:
            for point in list(left.values())[: 2 * jobs]:
                try:
                    yield from share_out([point])
                except BrokenExecutor:
                    yield left.pop(point.name), "Its worker process died, from a crash or for lack of memory."


def _simulate_on_cluster(point: SweepPoint) -> tuple[str, bytes]:
    """Run a point on a Dask worker. The run file travels back as bytes, so a worker needs no shared disk."""
    from distributed import get_worker

    with tempfile.TemporaryDirectory(dir=get_worker().local_directory) as scratch:
        path = Path(scratch) / "point.h5"
        _, cause = _simulate(point, path)
        if sidecar_path(path, "journal").exists():
            return cause or "The worker's disk is full.", b""
        return cause, path.read_bytes() if path.exists() else b""


def on_cluster(points: Sequence[SweepPoint], folder: Path, address: str) -> Outcomes:
    """Run simulated points on the Dask cluster at `address`. Dask gives the points of a lost worker to the others."""
    try:
        from distributed import Client, Future, as_completed
    except ImportError as error:
        raise Refused('--scheduler needs Dask. Install it with: pip install "labrc[dask]"') from error
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise Refused(f"No Dask scheduler answers at {address!r} ({error}). Check its address and port.") from error
    with client:
        if not client.nthreads():
            log.warning("The cluster at %s has no workers yet. The sweep waits for one.", address)
        waiting = iter(points)
        sent: dict[Future, SweepPoint] = {}
        ended = as_completed(loop=client.loop)

        def top_up() -> None:
            """Only a few points are out at a time, so that finished files do not fill the workers' memory."""
            room = 4 * max(sum(client.nthreads().values()), 2) - len(sent)
            for point in itertools.islice(waiting, max(room, 0)):
                future = client.submit(_simulate_on_cluster, point, pure=False)
                sent[future] = point
                ended.add(future)

        top_up()
        for future in ended:
            point = sent.pop(future)
            try:
                cause, data = future.result()
            except Exception as error:
                cause, data = explain(error), b""
            future.release()
            if data:
                path = _new_path(folder, point)
                partial = path.with_suffix(".part")
                partial.write_bytes(data)
                partial.rename(path)
            yield point, cause
            try:
                top_up()
            except (OSError, RuntimeError) as error:
                log.warning("The scheduler at %s is gone: %s", address, error)
                return
