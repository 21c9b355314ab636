"""Workers of a Dask scheduler. This process only connects out; it listens on no port."""

import time
import uuid
import warnings
from concurrent.futures import CancelledError
from typing import Any

from diastole.dsa.errors import UserError, install_command
from diastole.loop import versions
from diastole.loop.records import Crash, Outcome, Request
from diastole.loop.workers import shipping
from diastole.loop.workers.base import Evaluators, Log

CONNECT_SECONDS = 10
_QUIET_SECONDS = 30


class ClusterWorkers:
    """`jobs` defaults to the threads that the cluster has when the study starts."""

    def __init__(self, evaluators: Evaluators, address: str, jobs: int | None, log: Log) -> None:
        try:
            import distributed
        except ImportError as error:
            raise UserError(f"--scheduler needs Dask: {install_command('dask')}") from error
        self._dask: Any = distributed
        self._address = address
        self._log = log
        self._futures: dict[Any, Request] = {}
        self._source = versions.compiler_version(), versions.rtl_version()
        packed = shipping.pack(evaluators)
        try:
            self._client = self._dask.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise UserError(
                f"--scheduler {address}: cannot connect: {error}. "
                "Start `dask scheduler`, and give the address that it prints."
            ) from error
        with warnings.catch_warnings():
            # As a task, the bytes stay with the scheduler. Scattered, they would die with a worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            self._packed = self._client.submit(bytes, packed, key=f"workloads-{uuid.uuid4()}")
        self._checked_at = time.monotonic()
        self.jobs = jobs or max(1, self._threads())

    def submit(self, request: Request) -> None:
        future = self._client.submit(_evaluate, self._packed, self._source, request, pure=False)
        self._futures[future] = request

    def collect(self, *, wait: bool) -> tuple[Request, Outcome] | None:
        deadline = time.monotonic() + wait
        while not (future := next((each for each in self._futures if each.done()), None)):
            if self._client.status != "running":
                raise self._lost()
            if time.monotonic() >= deadline:
                if time.monotonic() > self._checked_at + _QUIET_SECONDS:
                    self._threads()
                return None
            time.sleep(0.005)
        request = self._futures.pop(future)
        try:
            return request, future.result()
        except self._dask.KilledWorker:
            return request, Crash("Every Dask worker that ran this evaluation died.", retry=True)
        except CancelledError as error:
            raise self._lost() from error

    def close(self) -> None:
        self._client.close()

    def _threads(self) -> int:
        self._checked_at = time.monotonic()
        try:
            threads: int = sum(self._client.nthreads().values())
        except OSError as error:
            raise self._lost() from error
        if not threads:
            self._log(f"Waiting for workers. Start some with `dask worker {self._address}`.")
        return threads

    def _lost(self) -> UserError:
        return UserError(
            f"--scheduler {self._address}: the connection is lost. Every finished evaluation is "
            "kept: start the scheduler again, and run the same command to resume."
        )


def _evaluate(packed: bytes, source: tuple[str, str], request: Request) -> Outcome:
    if source != (versions.compiler_version(), versions.rtl_version()):
        raise UserError(
            "A Dask worker runs another version of Diastole, whose scores would differ. "
            "Install this version on the workers, and restart them."
        )
    return shipping.unpack(packed)[request.workload_key](request, print)
