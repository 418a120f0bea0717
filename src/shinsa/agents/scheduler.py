"""Runs an agent's code off the engine's event loop, on daemon threads that do not delay process exit.

Async code shares one event loop for the life of the process, as it would in a server, because its clients and locks are
bound to the loop that first used them. Synchronous code runs on a worker thread. After an agent blocks the shared loop,
each of its turns runs on a dedicated loop.
"""

import asyncio
import contextvars
import inspect
import os
import queue
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from shinsa.agents.base import AgentError, HarnessError
from shinsa.agents.failures import iter_causes
from shinsa.core import Message, describe_error

INLINE_VARIABLE = "SHINSA_INLINE_AGENT"
LOOP_BLOCKED_MESSAGE = Message("The turn timed out while another case blocked the agent's event loop.")
"""The CancelledError message of a turn that is cancelled while another job blocks its loop."""

_POLL_SECONDS = 0.1
_BLOCKED_POLL_COUNT = 3
_PING_TIMEOUT_SECONDS = 30
_MAX_DRAIN_ITERATIONS = 1000
_LOOP_AFFINITY_MESSAGES = ("to a different event loop", "attached to a different loop")
_THREAD_AFFINITY_MESSAGES = ("used in that same thread", "only works in main thread", "no running event loop")


class _DaemonThreadPool(ThreadPoolExecutor):
    """An unbounded pool of daemon threads. The standard pool joins at exit, so a hung tool would block Ctrl-C."""

    def __init__(self) -> None:
        super().__init__()
        self.idle_queues: list[queue.SimpleQueue[Any]] = []

    def submit[T](self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        try:
            work_queue = self.idle_queues.pop()
        except IndexError:
            work_queue = queue.SimpleQueue()
            threading.Thread(target=self._run_worker, args=(work_queue,), name="shinsa-agent", daemon=True).start()
        future: Future[T] = Future()
        work_queue.put((future, partial(fn, *args, **kwargs)))
        return future

    def _run_worker(self, work_queue: queue.SimpleQueue[Any]) -> None:
        while True:
            self._execute(*work_queue.get())
            self.idle_queues.append(work_queue)

    @staticmethod
    def _execute[T](future: Future[T], operation: Callable[[], T]) -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(operation())
            except BaseException as error:
                future.set_exception(error)


class _ScheduledJob:
    def __init__(self, scheduler: AgentScheduler) -> None:
        self.scheduler = scheduler
        self.start_claim = threading.Lock()
        """Acquired once: by the loop to start the job, or by the caller to withdraw it."""
        self.is_abandoned = False


_CURRENT_JOB: contextvars.ContextVar[_ScheduledJob | None] = contextvars.ContextVar("shinsa_job", default=None)


class _LoopThread:
    """An event loop on its own thread."""

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self.loop.set_default_executor(_thread_pool)
        self.loop.set_task_factory(self._create_task)
        self.jobs: set[_ScheduledJob] = set()
        self.is_blocked = False
        self._jobs_by_task: WeakKeyDictionary[Any, _ScheduledJob | None] = WeakKeyDictionary()
        self._start_lock = asyncio.Lock()
        self._ping_time: float | None = None
        self._last_poll_time = 0.0
        self._last_instruction = (0, 0)
        self._unchanged_poll_count = 0
        self._thread = threading.Thread(target=self._run_loop, name="shinsa-agent-loop", daemon=True)
        self._thread.start()

    @property
    def blocking_job(self) -> _ScheduledJob | None:
        task = asyncio.current_task(self.loop) if self.is_blocked else None
        return self._jobs_by_task.get(task) if task else None

    @property
    def is_unusable(self) -> bool:
        """Whether the loop is blocked by a job that its caller has abandoned."""
        return bool((blocking_job := self.blocking_job) and blocking_job.is_abandoned)

    async def run_job[T](self, job: _ScheduledJob, operation: Callable[[], Awaitable[T]]) -> T:
        # Drain the ready queue first, so that a job that blocks immediately does not stall runnable jobs.
        async with self._start_lock:
            for _ in range(_MAX_DRAIN_ITERATIONS):
                await asyncio.sleep(0)
                if not getattr(self.loop, "_ready", None):
                    break
        if not job.start_claim.acquire(blocking=False):
            raise asyncio.CancelledError
        _CURRENT_JOB.set(job)
        self._jobs_by_task[asyncio.current_task()] = job
        return await _await_trapping_exits(operation)

    def detect_blocking(self) -> None:
        """Sets `is_blocked` if the loop stays on one instruction. A busy loop, as in a long import, is not blocked."""
        now = time.monotonic()
        if now - self._last_poll_time < _POLL_SECONDS * 0.9:
            return
        self._last_poll_time = now
        if (ping_time := self._ping_time) is None:
            self._ping_time, self._unchanged_poll_count = now, 0
            self.loop.call_soon_threadsafe(self._acknowledge_ping)
        elif frame := sys._current_frames().get(self._thread.ident or 0):
            instruction = (id(frame.f_code), frame.f_lasti)
            is_unchanged = instruction == self._last_instruction and "importlib" not in frame.f_code.co_filename
            self._unchanged_poll_count = self._unchanged_poll_count + 1 if is_unchanged else 0
            self._last_instruction = instruction
            if self._unchanged_poll_count >= _BLOCKED_POLL_COUNT or now - ping_time > _PING_TIMEOUT_SECONDS:
                self.is_blocked = True

    def _acknowledge_ping(self) -> None:
        self._ping_time, self.is_blocked = None, False

    def _create_task(self, loop: asyncio.AbstractEventLoop, coroutine: Any, /, **options: Any) -> asyncio.Task[Any]:
        task: asyncio.Task[Any] = asyncio.Task(coroutine, loop=loop, **options)
        self._jobs_by_task[task] = _CURRENT_JOB.get()
        return task

    def _run_loop(self) -> None:
        asyncio.set_event_loop(self.loop)
        while True:
            # asyncio propagates these two out of `run_forever` after setting them on the task.
            with suppress(SystemExit, KeyboardInterrupt):
                self.loop.run_forever()


_thread_pool = _DaemonThreadPool()
_loop_threads: list[_LoopThread] = []
_loop_threads_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_loop_threads.clear)
    os.register_at_fork(after_in_child=_thread_pool.idle_queues.clear)


class AgentScheduler:
    """Schedules one agent's code on event-loop threads and worker threads."""

    def __init__(self) -> None:
        self._has_blocked_loop = False
        self._has_loop_affinity = False

    async def run[T](self, operation: Callable[[], Awaitable[T]]) -> T:
        if _is_inline():
            return await _await_trapping_exits(operation)
        job = _ScheduledJob(self)
        loop_thread, future = self._submit(job, operation)
        waiter = asyncio.wrap_future(future)
        try:
            while not (await asyncio.wait([waiter], timeout=_POLL_SECONDS))[0]:
                loop_thread.detect_blocking()
                if blocking_job := loop_thread.blocking_job:
                    blocking_job.scheduler._has_blocked_loop = True
                    should_move = self._needs_dedicated_loop or loop_thread.is_unusable
                    if should_move and job.start_claim.acquire(blocking=False):
                        break
            else:
                with self._translate_affinity_errors():
                    return waiter.result()
        except asyncio.CancelledError:
            if loop_thread.blocking_job not in (None, job):
                raise asyncio.CancelledError(LOOP_BLOCKED_MESSAGE) from None
            raise
        finally:
            job.is_abandoned = True
            waiter.cancel()
        return await self.run(operation)

    def wait_for[T](self, operation: Callable[[], Awaitable[T]]) -> T:
        """Runs `operation` and blocks until it returns, for a synchronous caller."""
        return self._submit(_ScheduledJob(self), operation)[1].result()

    async def run_blocking[T](self, operation: Callable[[], T]) -> T:
        """Runs `operation` on a worker thread, with the caller's context variables."""
        if _is_inline():
            return _call_trapping_exits(operation)
        context = contextvars.copy_context()
        with self._translate_affinity_errors():
            return await asyncio.wrap_future(_thread_pool.submit(context.run, _call_trapping_exits, operation))

    async def call(self, function: Callable[[], Any]) -> None:
        """Calls `function`, which may be sync or async."""
        if inspect.isawaitable(pending := await self.run_blocking(function)):
            await self.run(lambda: pending)

    @property
    def _needs_dedicated_loop(self) -> bool:
        return self._has_blocked_loop and not self._has_loop_affinity

    def _submit[T](self, job: _ScheduledJob, operation: Callable[[], Awaitable[T]]) -> tuple[_LoopThread, Future[T]]:
        with _loop_threads_lock:
            usable = (thread for thread in _loop_threads if not thread.is_unusable)
            loop_thread = next((thread for thread in usable if not (self._needs_dedicated_loop and thread.jobs)), None)
            if loop_thread is None:
                _loop_threads.append(loop_thread := _LoopThread())
            loop_thread.jobs.add(job)
        future = asyncio.run_coroutine_threadsafe(loop_thread.run_job(job, operation), loop_thread.loop)
        future.add_done_callback(lambda _: loop_thread.loop.call_soon_threadsafe(loop_thread.jobs.discard, job))
        return loop_thread, future

    @contextmanager
    def _translate_affinity_errors(self) -> Iterator[None]:
        """Converts thread and loop affinity errors to HarnessError, because the scheduler causes them."""
        try:
            yield
        except HarnessError:
            raise
        except Exception as error:
            text = " ".join(map(str, iter_causes(error)))
            is_loop_error = any(message in text for message in _LOOP_AFFINITY_MESSAGES)
            self._has_loop_affinity |= is_loop_error
            if is_loop_error or any(message in str(error) for message in _THREAD_AFFINITY_MESSAGES):
                raise HarnessError(
                    Message(
                        t"The agent uses an object that is bound to one thread or event loop "
                        t"({describe_error(error)}). Set {INLINE_VARIABLE}=1 to run it on the caller's thread and loop."
                    )
                ) from error
            raise


def _is_inline() -> bool:
    return os.environ.get(INLINE_VARIABLE, "0") not in ("", "0")


def _is_ctrl_c(error: BaseException) -> bool:
    return isinstance(error, KeyboardInterrupt) and threading.current_thread() is threading.main_thread()


def _call_trapping_exits[T](operation: Callable[[], T]) -> T:
    try:
        return operation()
    except (SystemExit, KeyboardInterrupt, StopIteration, asyncio.CancelledError) as error:
        if _is_ctrl_c(error):
            raise
        raise AgentError(describe_error(error)) from error


async def _await_trapping_exits[T](operation: Callable[[], Awaitable[T]]) -> T:
    """Converts an exit or cancellation that the agent raises to AgentError, so that it does not stop the run."""
    try:
        return await operation()
    except (SystemExit, KeyboardInterrupt, asyncio.CancelledError) as error:
        task = asyncio.current_task()
        if _is_ctrl_c(error) or (task and task.cancelling()):
            raise
        raise AgentError(describe_error(error)) from error
