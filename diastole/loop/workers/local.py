"""Workers on this machine's cores.

`concurrent.futures` would lose every running evaluation when one worker dies, leave its workers
behind when the parent is killed, and import the user's script again in each of them.
"""

import contextlib
import gc
import os
import queue
import signal
import subprocess
import sys
import threading
import traceback
from collections import Counter, deque
from multiprocessing import connection

from diastole.loop.records import Crash, Outcome, Request
from diastole.loop.workers import shipping
from diastole.loop.workers.base import Evaluators, Log

ATTEMPTS = 3
"""An evaluation that ends this many workers is recorded as a failure."""
_GRACE_SECONDS = 5
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
"""The compiler remembers much and leaves hardly any cycles, so looking for them rarely pays."""


class _Worker:
    def __init__(self, packed: bytes) -> None:
        self.pipe, theirs = connection.Pipe()
        self.requests: deque[Request] = deque()
        self.served: Counter[str] = Counter()
        """How many requests it has had for each workload."""
        self.packed: bytes | None = packed
        """Held until the worker asks for it, so that workers start side by side."""
        paths = os.pathsep.join(path or os.getcwd() for path in sys.path)
        threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                env={**os.environ, **threads, "PYTHONPATH": paths},
                process_group=0,  # Ctrl-C reaches the parent alone, which then stops its workers.
            )

    def send(self, message: object) -> None:
        with contextlib.suppress(OSError):  # A dead worker is noticed when its pipe is read.
            self.pipe.send(message)

    def stop(self) -> int:
        """End the worker and whatever it started. Returns its exit code."""
        self.pipe.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(_GRACE_SECONDS)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        return self.process.wait()


class LocalWorkers:
    """Up to `jobs` processes, started when there is work for them."""

    def __init__(self, evaluators: Evaluators, jobs: int, log: Log) -> None:
        self.jobs = jobs
        self._packed = shipping.pack(evaluators)
        self._log = log
        self._workers: list[_Worker] = []
        self._queue: deque[Request] = deque()
        self._deaths: Counter[Request] = Counter()

    def submit(self, request: Request) -> None:
        self._queue.append(request)
        self._dispatch()

    def collect(self, *, wait: bool) -> tuple[Request, Outcome] | None:
        by_pipe = {worker.pipe: worker for worker in self._workers}
        while ready := connection.wait(by_pipe, timeout=1 if wait else 0):
            worker = next(worker for pipe, worker in by_pipe.items() if pipe in ready)
            try:
                message = worker.pipe.recv()
            except (EOFError, OSError):
                return self._replace(worker)
            if isinstance(message, BaseException):
                raise message
            if isinstance(message, str):
                self._log(message)
            elif message is None:
                for item in (worker.packed, *worker.requests):
                    worker.send(item)
                worker.packed = None
            else:
                request = worker.requests.popleft()
                self._dispatch()
                return request, message
        return None

    def close(self) -> None:
        for worker in self._workers:
            worker.pipe.close()
        while self._workers:
            self._workers.pop().stop()

    def _dispatch(self) -> None:
        while self._queue:
            if len(self._workers) < self.jobs and all(w.requests for w in self._workers):
                self._workers.append(_Worker(self._packed))
            worker = min(self._workers, key=lambda worker: len(worker.requests))
            # One compile waits at each worker, to run while the parent is busy with a proposal.
            # A run on RTL is too long to wait behind.
            if len(worker.requests) > 1:
                return
            request = self._next_for(worker)
            if worker.requests and (request.rtl_version or worker.requests[0].rtl_version):
                return
            self._queue.remove(request)
            worker.requests.append(request)
            worker.served[request.workload_key] += 1
            if worker.packed is None:
                worker.send(request)

    def _next_for(self, worker: _Worker) -> Request:
        """The first for the workload that is most its own, since its compiler knows that best."""
        if self._queue[0].rtl_version:
            return self._queue[0]
        firsts = {request.workload_key: request for request in reversed(self._queue)}

        def share(key: str) -> float:
            return (1 + worker.served[key]) / sum(1 + each.served[key] for each in self._workers)

        return firsts[max(firsts, key=share)]

    def _replace(self, worker: _Worker) -> tuple[Request, Outcome] | None:
        self._workers.remove(worker)
        ending = f"A worker died with exit code {worker.stop()}"
        given_up = None
        if worker.requests:
            running = worker.requests[0]
            self._deaths[running] += 1
            if self._deaths[running] >= ATTEMPTS:
                crash = Crash(f"{ending}, {ATTEMPTS} times over.", retry=True)
                given_up = worker.requests.popleft(), crash
        self._log(f"{ending}. Another takes its place.")
        self._queue.extendleft(reversed(worker.requests))
        self._dispatch()
        return given_up


def _serve(pipe: connection.Connection) -> None:
    """A worker's life: announce itself, receive the evaluators, then answer requests."""
    inbox: queue.SimpleQueue[Request] = queue.SimpleQueue()

    def listen() -> None:
        # The pipe closes when the parent ends, even by `kill -9`. The interrupt unwinds the
        # evaluation, which stops any simulator that it started.
        with contextlib.suppress(EOFError, OSError):
            while True:
                inbox.put(pipe.recv())
        signal.pthread_kill(main_thread, signal.SIGINT)

    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    main_thread = threading.get_ident()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    pipe.send(None)
    packed = pipe.recv()
    threading.Thread(target=listen, daemon=True).start()
    while True:
        request = inbox.get()
        try:
            answer = shipping.unpack(packed)[request.workload_key](request, pipe.send)
        except Exception as error:  # The parent raises it again.
            error.add_note(f"In a worker:\n{traceback.format_exc()}")
            pipe.send(error)
        else:
            pipe.send(answer)


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt, EOFError, ConnectionError):
        try:
            _serve(connection.Connection(int(sys.argv[1])))
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
