"""The worker processes of one service: more when it is CPU-bound, and a new one after a crash or a timeout."""

import asyncio
import math
import os
import threading
import weakref
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextvars import Context
from dataclasses import replace
from functools import cache
from typing import Any

from shinsa.core import InputError, Message, RunStopped, ShinsaError
from shinsa.core.messages import get_error_message
from shinsa.core.user_code import FileVersions, get_file_versions
from shinsa.workers.setup import WorkerSetup
from shinsa.workers.worker import Request, Worker, WorkerCrashed, WorkerTimedOut

SAMPLE_SECONDS = 0.05
MIN_BUSY_SECONDS = 0.3
"""How long every worker must be CPU-bound before another starts."""
_MIN_SAMPLED_REQUESTS = 8
_MULTI_CORE_CPU_SHARE = 1.5
_CONTENDED_TIMEOUT_SHARE = 0.1
_loop_lock = threading.RLock()

type TimeoutClassifier = Callable[[Any], tuple[bool, bool]]
"""Returns whether a result reports a timeout, and whether the service attributes it to another request."""


@cache
def _start_loop() -> asyncio.AbstractEventLoop:
    """Starts the loop that owns all workers. They outlive a caller's loop, and synchronous code calls them too."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="shinsa-workers", daemon=True).start()
    return loop


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_loop.cache_clear)


def submit[T](coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    """Schedules a coroutine of a WorkerPool, from any thread."""
    with _loop_lock:
        loop = _start_loop()
    return Context().run(asyncio.run_coroutine_threadsafe, coroutine, loop)


def wait_for_result[T](future: Future[T]) -> T:
    """Blocks until `future` is done. An interrupt cancels it."""
    try:
        return future.result()
    finally:
        future.cancel()


class WorkerPool:
    """Runs requests on workers. Pass its coroutines to `submit`. After `close`, a request starts a new worker."""

    def __init__(self, setup: WorkerSetup) -> None:
        self._setup = setup
        self.max_workers = os.process_cpu_count() or 1
        self.remaining_count = math.inf
        """The number of requests that the caller has yet to finish, if it is known."""
        self.failures: set[str] = set()
        """What happened to a worker, for each failure after which requests ran again."""
        self._workers: list[Worker] = []
        self._isolated_workers: set[Worker] = set()
        self._file_versions: FileVersions = {}
        self._start_task: asyncio.Task[None] | None = None
        self._monitor_task: asyncio.Task[None] | None = None
        self._changed = asyncio.Event()
        self._request_count = 0

    async def start(self) -> Any:
        """Starts the first worker, and returns its service's description. Raises InputError or WorkerCrashed."""
        self._workers.append(worker := await self._start_worker())
        return worker.description

    async def call(self, request: Request) -> Any:
        """Sends a request that only inspects the service to any worker."""
        return await (await self._acquire_worker(may_wait=False)).call(request)

    async def run(self, request: Request, classify: TimeoutClassifier) -> Any:
        """Returns the result of `request`. Raises WorkerCrashed or WorkerTimedOut only if the request is the cause.

        A request whose failure another may have caused runs again, alone in a new worker.
        """
        self._request_count += 1
        if self._monitor_task is None or self._monitor_task.done():
            self._monitor_task = asyncio.create_task(self._monitor_workers())
        try:
            worker = await self._acquire_worker(may_wait=True)
            try:
                result = await self._call_worker(worker, request, classify)
                has_timed_out, is_blocked = classify(result)
                is_contended = request.contended_seconds > (request.timeout or 0) * _CONTENDED_TIMEOUT_SHARE
                if not (has_timed_out and (is_blocked or is_contended)):
                    return result
                self.failures.add(Message("was blocked or busy until a timeout"))
            except WorkerTimedOut as error:
                if not request.has_shared_worker:
                    raise
                self.failures.add(get_error_message(error))
            except WorkerCrashed as error:
                # A thread that an earlier request started may have caused the crash.
                if worker.request_count == 1:
                    raise
                self.failures.add(get_error_message(error))
            return await self._run_in_isolation(replace(request), classify)
        finally:
            self._request_count -= 1
            self.remaining_count -= 1
            self._notify_waiters()

    async def close(self) -> None:
        tasks = [task for task in (self._start_task, self._monitor_task) if task]
        for task in tasks:
            task.cancel()
        workers, self._workers = [*self._workers, *self._isolated_workers], []
        self._start_task, self._file_versions = None, {}
        await asyncio.gather(*tasks, *(worker.stop() for worker in workers), return_exceptions=True)

    async def _call_worker(self, worker: Worker, request: Request, classify: TimeoutClassifier) -> Any:
        worker.request_count += 1
        try:
            result = await worker.call(request)
            worker.is_retired |= classify(result)[0]  # The code that timed out may still be running.
            return result
        finally:
            if worker.is_retired and not worker.requests and worker in self._workers:
                self._workers.remove(worker)
                await asyncio.shield(worker.stop())

    async def _run_in_isolation(self, request: Request, classify: TimeoutClassifier) -> Any:
        worker = await self._restart_worker()
        self._isolated_workers.add(worker)
        try:
            return await self._call_worker(worker, request, classify)
        finally:
            self._isolated_workers.discard(worker)
            if worker.is_retired or self._list_active_workers() or self._is_starting():
                await asyncio.shield(worker.stop())
            else:
                self._workers.append(worker)

    def _list_active_workers(self) -> list[Worker]:
        return [worker for worker in self._workers if not worker.is_retired]

    def _is_starting(self) -> bool:
        return self._start_task is not None and not self._start_task.done()

    def _notify_waiters(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def _acquire_worker(self, *, may_wait: bool) -> Worker:
        """Returns the least loaded worker. With `may_wait`, waits while it is saturated and another can still start."""
        while True:
            if workers := self._list_active_workers():
                worker = min(workers, key=lambda worker: (len(worker.requests), worker.is_saturated))
                if not (may_wait and worker.requests and worker.is_saturated and len(workers) < self.max_workers):
                    return worker
                await self._changed.wait()
            else:
                if not self._is_starting():
                    self._start_task = asyncio.create_task(self._add_worker())
                assert self._start_task
                await asyncio.shield(self._start_task)

    async def _start_worker(self) -> Worker:
        worker = Worker()
        await worker.start(self._setup)
        self._file_versions = self._file_versions or worker.file_versions
        return worker

    async def _restart_worker(self) -> Worker:
        """Raises RunStopped if the code has changed, so that one run never mixes two versions, or fails to load."""
        for file, version in get_file_versions(self._file_versions).items():
            if version != self._file_versions[file]:
                raise RunStopped(
                    Message(t"A new worker process is needed, but {file} has changed since the run started.")
                )
        try:
            return await self._start_worker()
        except WorkerCrashed as error:
            raise RunStopped(Message(t"A new worker process {error} while it was starting.")) from None
        except InputError as error:
            raise RunStopped(Message(t"A new worker process failed to start. {error}")) from None

    async def _add_worker(self) -> None:
        try:
            self._workers.append(await self._restart_worker())
        except ShinsaError:
            # The code may hold an exclusive resource, such as a port, so the existing workers continue alone.
            if not (workers := self._list_active_workers()):
                raise
            self.max_workers = len(workers)
        finally:
            self._notify_waiters()

    async def _monitor_workers(self) -> None:
        for worker in self._workers:
            worker.reset_usage()
        while self._request_count:
            await asyncio.sleep(SAMPLE_SECONDS)
            for worker in (*self._workers, *self._isolated_workers):
                worker.sample_usage(SAMPLE_SECONDS)
            self._scale_workers()
            self._notify_waiters()

    def _scale_workers(self) -> None:
        workers = self._list_active_workers()
        if self._is_starting() or not 0 < len(workers) < min(self.max_workers, self._request_count):
            return
        worker = workers[0]
        if any(other.busy_seconds < MIN_BUSY_SECONDS for other in workers):
            return
        # The first requests may be busy only with lazy imports.
        is_measured = worker.request_count >= _MIN_SAMPLED_REQUESTS or worker.busy_seconds > worker.load_seconds / 2
        remaining_seconds = self.remaining_count * worker.busy_seconds / max(1, worker.request_count)
        if not is_measured or remaining_seconds < worker.load_seconds * len(workers):
            return
        import psutil

        has_memory = psutil.virtual_memory().available > 2 * worker.get_memory_bytes()
        if has_memory and worker.cpu_share < _MULTI_CORE_CPU_SHARE and not worker.is_debugging:
            self._start_task = asyncio.create_task(self._add_worker())
        else:
            self.max_workers = len(workers)


class PoolHandle:
    """Starts a pool, and closes it when the handle is garbage-collected, as after an error before the run."""

    def __init__(self, setup: WorkerSetup) -> None:
        self.pool = pool = WorkerPool(setup)
        self._start_future = start_future = submit(pool.start())
        # At exit, the workers end because their sockets close.
        weakref.finalize(self, lambda: (start_future.cancel(), submit(pool.close()))).atexit = False

    def wait_for_description(self) -> Any:
        """Blocks until the first worker has loaded the service. Raises InputError or WorkerCrashed."""
        return wait_for_result(self._start_future)
