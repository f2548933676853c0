"""Where work runs: an elastic pool of threads, and event loops. Nothing here exists until it is needed."""

import _thread
import asyncio
import os
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from time import monotonic
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from actorgraph.logs import log

Job = Callable[[], object]
_T = TypeVar("_T")
_IDLE_SECONDS = 2.0
_RING_SECONDS = 0.1


def start_thread(name: str, body: Job, on_failure: Job = bool) -> None:
    """Start a daemon thread without waiting for it, as `Thread.start` would."""

    def start() -> None:
        try:
            threading.Thread(target=body, name=f"actorgraph-{name}", daemon=True).start()
        except RuntimeError:
            on_failure()

    _thread.start_new_thread(start, ())


def is_ctrl_c(error: BaseException) -> bool:
    """Only the main thread gets signals. Anywhere else, some code has merely raised the error."""
    return isinstance(error, KeyboardInterrupt) and threading.current_thread() is threading.main_thread()


def contained(job: Job) -> None:
    """Run a job on a shared thread, which must outlive whatever it raises."""
    try:
        job()
    except BaseException as error:
        if is_ctrl_c(error):
            raise
        log("error", "background job failed", exc_info=True)


class Pool:
    """Grows while jobs block and shrinks to nothing when idle. Nodes bound their own use of it.

    One worker is woken at a time, and wakes the next only if jobs are left: so quick jobs share a thread.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._jobs: deque[Job] = deque()
        self._idle: list[_thread.LockType] = []
        self._is_waking = False

    def submit(self, job: Job) -> None:
        self._jobs.append(job)
        if not self._is_waking:
            self._wake_one()

    def _wake_one(self) -> None:
        try:
            self._is_waking = True
            try:
                self._idle.pop().release()
            except IndexError:
                start_thread("worker", self._work, self._woke)
        except BaseException:  # Ctrl-C must not leave everyone waiting for a worker that never wakes.
            self._is_waking = False
            start_thread("worker", self._work, self._woke)
            raise

    def _woke(self) -> None:
        self._is_waking = False

    def _work(self) -> None:
        bell = _thread.allocate_lock()
        bell.acquire()
        while True:
            self._is_waking = False
            self._run_jobs()
            self._idle.append(bell)
            if self._jobs and not self._is_waking:
                self._wake_one()
            if not bell.acquire(timeout=_IDLE_SECONDS):
                try:
                    self._idle.remove(bell)
                except ValueError:  # Someone has just taken the bell, to ring it.
                    bell.acquire(timeout=_IDLE_SECONDS)
                else:
                    return

    def _run_jobs(self) -> None:
        while True:
            try:
                job = self._jobs.popleft()
            except IndexError:
                return
            if self._jobs and not self._is_waking:
                self._wake_one()
            contained(job)


class Doorbell:
    """Calls into an event loop from any thread. A burst of calls wakes the loop once."""

    def __init__(self) -> None:
        self._calls: deque[Job] = deque()
        self._rings_until = 0.0
        """A ring expires, since Ctrl-C can keep the loop from answering it."""

    def call(self, loop: asyncio.AbstractEventLoop, job: Job) -> None:
        if asyncio._get_running_loop() is loop:
            job()
            return
        self._calls.append(job)
        if (now := monotonic()) >= self._rings_until:
            try:
                self._rings_until = now + _RING_SECONDS
                loop.call_soon_threadsafe(self._answer)
            except RuntimeError:  # The loop is closed, and so is whatever waited on it.
                self._calls.clear()
                self._rings_until = 0.0
            except BaseException:
                loop.call_soon_threadsafe(self._answer)
                raise

    def _answer(self) -> None:
        try:
            self._rings_until = 0.0
            while self._calls:
                contained(self._calls.popleft())
        except KeyboardInterrupt:
            asyncio.get_running_loop().call_soon(self._answer)
            raise


pool = Pool()
_doorbells: WeakKeyDictionary[asyncio.AbstractEventLoop, Doorbell] = WeakKeyDictionary()
_kept_loops: dict[int, asyncio.AbstractEventLoop] = {}


def call_on(loop: asyncio.AbstractEventLoop, job: Job) -> None:
    """Run `job` on the loop's thread: now, if that is this one."""
    (_doorbells.get(loop) or _doorbells.setdefault(loop, Doorbell())).call(loop, job)


def kept_loop(depth: int) -> asyncio.AbstractEventLoop:
    """A loop that the runtime keeps. Code that blocks the one at `depth` uses the next."""
    if depth not in _kept_loops:
        loop = asyncio.new_event_loop()
        if _kept_loops.setdefault(depth, loop) is loop:
            start_thread(f"loop-{depth}", lambda: _keep_running(loop))
        else:
            loop.close()
    return _kept_loops[depth]


def free_depth(depth: int) -> int:
    """The first depth from `depth` on whose loop this thread is not, and so is not about to block."""
    running = asyncio._get_running_loop()
    if running is None:
        return depth
    return max(depth, next((each + 1 for each, loop in list(_kept_loops.items()) if loop is running), 0))


def _keep_running(loop: asyncio.AbstractEventLoop) -> None:
    while True:  # A task that a node spawned can stop a loop by raising SystemExit.
        contained(loop.run_forever)


def wait_on(loop: asyncio.AbstractEventLoop, awaitable: Awaitable[_T]) -> _T:
    """Block this thread while `loop` awaits."""

    async def outcome() -> _T:
        return await awaitable

    future = asyncio.run_coroutine_threadsafe(outcome(), loop)
    try:
        return future.result()
    finally:
        future.cancel()


async def off_loop(job: Callable[[], _T]) -> _T:
    """Await a blocking call, made on the pool."""
    loop = asyncio.get_running_loop()
    waiter = loop.create_future()
    outcome: Future[_T] = Future()

    def run() -> None:
        try:
            outcome.set_result(job())
        except BaseException as error:
            outcome.set_exception(error)
        call_on(loop, lambda: resolve(waiter))

    pool.submit(run)
    await waiter
    return outcome.result()


def resolve(waiter: asyncio.Future[Any]) -> None:
    if not waiter.done():
        waiter.set_result(None)


def release(lock: _thread.LockType) -> None:
    if lock.locked():
        with suppress(RuntimeError):  # Another thread has just rung it.
            lock.release()


def _forget_threads() -> None:
    pool.reset()
    _doorbells.clear()
    # Closing an inherited loop would unregister the parent's sockets from the selector that they share.
    _inherited.extend(_kept_loops.values())
    _kept_loops.clear()


_inherited: list[asyncio.AbstractEventLoop] = []
after_fork: list[Job] = [_forget_threads]
"""What a forked child runs, in order, since it inherits no thread."""

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: [job() for job in after_fork])
