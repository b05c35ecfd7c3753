"""Running the points of a sweep: one at a time, on every core, or on a Dask cluster.

Each way yields the points as they end, with "" for one that finished and otherwise the cause.
"""

from __future__ import annotations

import itertools
import logging
import tempfile
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from labrc.batch.sweeps.folder import SweepFolder
from labrc.batch.sweeps.grid import SweepPoint
from labrc.batch.sweeps.set_points import LastEnvironment
from labrc.bench.control import Control
from labrc.errors import LabrcError, Refused, explain
from labrc.procedure.job import Job
from labrc.procedure.runner import Runner
from labrc.runfile.paths import sidecar_path

log = logging.getLogger(__name__)

Outcomes = Generator[tuple[SweepPoint, str], None, None]
OnRun = Callable[[SweepPoint, Path, bool], None]
CONNECT_SECONDS = 10


def cause_of(error: BaseException | None) -> str:
    return "" if error is None else explain(error) or type(error).__name__


def _refuse_to_ask(text: str) -> str:
    raise LabrcError(f"Nobody is at a worker to answer: {text} Run the sweep with --jobs 1.")


def _one_thread() -> AbstractContextManager[object]:
    """Limit linear algebra to one thread, since the last digits of a simulation's sums depend on the threads."""
    import scipy.linalg  # noqa: F401 (a library is limited only if it is loaded)
    from threadpoolctl import threadpool_limits

    limited: AbstractContextManager[object] = threadpool_limits(1)
    return limited


def _simulate(point: SweepPoint, path: Path) -> tuple[SweepPoint, str]:
    return point, cause_of(InTurn(Control(_refuse_to_ask), simulated=True).run(point.job, path))


@dataclass
class InTurn:
    """Carries out runs one after another in this process. Each finds the environment where the last one left it.

    on_run: hears of each run that is about to begin: its point, its path, and whether it is only a contact check.
    """

    control: Control
    simulated: bool
    environment: LastEnvironment = field(default_factory=LastEnvironment)
    slow_motion: float | None = None
    on_run: OnRun = lambda point, path, is_contact_check: None
    _label: str = ""
    _job: Job | None = None

    @property
    def has_begun(self) -> bool:
        return self._job is not None

    def status(self) -> str:
        """The point that is under way, and what it is waiting for. Safe from any thread."""
        waiting = self._job.bench.session.waiting() if self._job else ""
        return ": ".join(filter(None, (self._label, waiting)))

    def measure(self, point: SweepPoint, folder: SweepFolder) -> BaseException | None:
        self._label = point.label
        self.on_run(point, path := folder.new_path(point), False)
        return self.run(point.job, path)

    def run(self, job: Callable[..., Job], path: Path) -> BaseException | None:
        """Make a job and carry it out. It gives the error that ended it, if any, and raises only for a stop."""
        self.control.checkpoint()
        try:
            with _one_thread() if self.simulated else nullcontext():
                self._job = job(**self.environment.keywords)
                Runner(self._job, path, control=self.control, slow_motion=self.slow_motion).execute()
        except (Exception, SystemExit) as error:
            self.control.forget_failure()  # whether a trip ends the whole sweep is for the caller to say
            return error
        finally:
            self.environment.follow(path)
        return None

    def each(self, points: Iterable[SweepPoint], folder: SweepFolder, *, past_failures: bool) -> Outcomes:
        """Measure the points in turn, and stop at the first that fails unless `past_failures` is true.

        A failure on instruments may be a trip, so there nothing more goes to the sample until someone has looked.
        """
        for point in points:
            yield point, (cause := cause_of(self.measure(point, folder)))
            if cause and not past_failures:
                return


def on_cores(points: Sequence[SweepPoint], folder: SweepFolder, jobs: int) -> Outcomes:
    """Run simulated points in `jobs` processes at once.

    A worker that dies takes the pool with it. The points then under way are run singly, to find the one to blame.
    """
    from joblib import Parallel, delayed

    left = {point.name: point for point in points}

    def share_out(some: list[SweepPoint]) -> Outcomes:
        pool = Parallel(jobs, return_as="generator_unordered", batch_size=1)
        with closing(pool(delayed(_simulate)(point, folder.new_path(point)) for point in some)) as outcomes:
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


def on_cluster(points: Sequence[SweepPoint], folder: SweepFolder, address: str) -> Outcomes:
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
            """Send more points to the cluster.

            Only a few are out at a time, so that finished files do not fill the workers' memory.
            """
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
                path = folder.new_path(point)
                partial = path.with_suffix(".part")
                partial.write_bytes(data)
                partial.rename(path)
            yield point, cause
            try:
                top_up()
            except (OSError, RuntimeError) as error:
                log.warning("The scheduler at %s is gone: %s", address, error)
                return
