"""The worker processes of `executor="process"`, shared by every node and made on demand.

Each is a loky executor of one process, because a death breaks a whole executor and must fail one call alone.
"""

import asyncio
import ctypes
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from copy import copy
from functools import partial
from importlib import import_module
from multiprocessing.connection import wait
from queue import SimpleQueue
from typing import Any

from actorgraph.actors.clock import Timer, system_clock
from actorgraph.actors.workers import after_fork, contained, pool, resolve, start_thread

_IDLE_SECONDS = 60.0
_START_SECONDS = 120.0
_PR_SET_PDEATHSIG = 1
_LEAK_LIMIT = "LOKY_MAX_MEMORY_LEAK_SIZE"


class Worker:
    """One process, used by one call at a time."""

    def __init__(self) -> None:
        self._executor: Any = None
        self._process: Any = None
        self._modules: set[str] = set()
        self._semaphores: list[Any] = []
        self.retirement: Timer | None = None

    def has_imported(self, module: str) -> bool:
        return module in self._modules

    @property
    def is_alive(self) -> bool:
        return not wait([self._process.sentinel], 0)

    async def until_dead_or(self, outcome: "asyncio.Future[Any]") -> None:
        """Return as soon as the process dies. loky reports that later, once it has the exit code."""
        loop, sentinel = asyncio.get_running_loop(), self._process.sentinel
        waiter = loop.create_future()
        outcome.add_done_callback(lambda _: resolve(waiter))
        with suppress(NotImplementedError):  # Windows' event loop cannot watch a process.
            loop.add_reader(sentinel, resolve, waiter)
            try:
                await waiter
            finally:
                loop.remove_reader(sentinel)

    async def prepare(self, module: str) -> None:
        """Start the process if need be, and import the node's module there."""
        try:
            async with asyncio.timeout(_START_SECONDS):
                if self._executor is None:
                    launched: Future[None] = Future()
                    _crew.on_lasting_thread(partial(self._launch, launched))
                    await asyncio.wrap_future(launched)
                await self.call((_import, module))
        except TimeoutError:
            raise TimeoutError(f"it had not imported {module!r} after {_START_SECONDS:g} s.") from None
        self._modules.add(module)

    def _launch(self, launched: Future[None]) -> None:
        if launched.set_running_or_notify_cancel():
            try:
                self._executor = self._make_executor()
                self._executor.submit(bool)  # The first call makes the process.
                _crew.enrol(self)
            except Exception as error:
                launched.set_exception(error)
            else:
                launched.set_result(None)

    def _make_executor(self) -> Any:
        import loky.backend

        context = copy(loky.backend.get_context())
        context.Process = partial(self._make_process, context.Process)
        context.Lock = partial(self._make_semaphore, context.Lock)
        context.BoundedSemaphore = partial(self._make_semaphore, context.BoundedSemaphore)
        # loky would take a model that a call has loaded for a leak, and replace the worker that holds it.
        env = {_LEAK_LIMIT: os.environ.get(_LEAK_LIMIT, "1e18")}
        return loky.ProcessPoolExecutor(1, context=context, initializer=_settle_in, initargs=(os.getpid(),), env=env)

    def _make_process(self, make: Callable[..., Any], **options: Any) -> Any:
        self._process = make(**options)
        return self._process

    def _make_semaphore(self, make: Callable[..., Any], *arguments: Any) -> Any:
        """Kept, or loky's daemon thread would free it, and exit could cut that short and report a leak."""
        self._semaphores.append(semaphore := make(*arguments))
        return semaphore

    def call(self, job: tuple[Any, ...]) -> "asyncio.Future[Any]":
        # Shielded, because loky's manager thread dies if it finds a future cancelled while it shuts down.
        outcome = asyncio.wrap_future(self._executor.submit(*job))
        shielded = asyncio.shield(outcome)
        for each in (outcome, shielded):  # Nobody reads the error of a call that was given up.
            each.add_done_callback(lambda done: done.cancelled() or done.exception())
        return shielded

    def kill(self) -> None:
        """Returns at once. It queues behind a launch, so that a process that is still being made is killed too."""
        _crew.on_lasting_thread(partial(pool.submit, self.stop))

    def stop(self) -> None:
        if (executor := self._executor) is not None:
            executor.shutdown(wait=True, kill_workers=True)
        _crew.everyone.discard(self)
        self._executor = None  # Its context refers back, and would keep the process's pipes open.


class _Crew:
    def __init__(self) -> None:
        self.idle: list[Worker] = []
        self.everyone: set[Worker] = set()
        self.last: list[Worker] = []
        """Those that were there at exit, whose semaphores are left for the main thread to remove."""
        self._jobs: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._has_thread = threading.Lock()
        self._has_exit_hook = False

    def on_lasting_thread(self, job: Callable[[], object]) -> None:
        """Linux sends the parent-death signal when the thread that made the process ends, so that one never does."""
        self._jobs.put(job)
        if self._has_thread.acquire(blocking=False):
            start_thread("processes", self._serve, self._has_thread.release)

    def _serve(self) -> None:
        while True:
            contained(self._jobs.get())

    def enrol(self, worker: Worker) -> None:
        self.everyone.add(worker)
        if not self._has_exit_hook:
            self._has_exit_hook = True
            # loky's hook waits for running calls. These hooks run newest first, and before those of `atexit`.
            threading._register_atexit(_stop_all)  # type: ignore[attr-defined]


_crew = _Crew()
_inherited: list[_Crew] = []


def take() -> Worker:
    """The most recently used idle worker, or a new one. Nodes bound how many they hold."""
    while True:
        try:
            worker = _crew.idle.pop()
        except IndexError:
            return Worker()
        if worker.retirement:
            worker.retirement.cancel()
        if worker.is_alive:
            return worker
        worker.kill()


def give_back(worker: Worker) -> None:
    worker.retirement = system_clock.call_at(system_clock.now() + _IDLE_SECONDS, partial(_retire, worker))
    _crew.idle.append(worker)


def _retire(worker: Worker) -> None:
    with suppress(ValueError):  # A call has just taken it.
        _crew.idle.remove(worker)
        worker.kill()


def _stop_all() -> None:
    _crew.last = list(_crew.everyone)
    for worker in _crew.last:
        worker.stop()


def _start_afresh() -> None:
    """The child of a fork must neither use the parent's workers nor, by dropping them, stop them."""
    global _crew
    _inherited.append(_crew)
    _crew = _Crew()


after_fork.append(_start_afresh)


# In the worker.


def _settle_in(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and is the parent's to handle.
    if os.name == "posix":
        with suppress(OSError):  # As in an image with no shell, where calls must still run.
            _take_subprocesses_along()
    if sys.platform == "linux":  # Unlike a thread, this works while a call holds the GIL.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
        if os.getppid() != parent:
            os._exit(1)
    else:
        threading.Thread(target=_follow, args=(parent,), daemon=True).start()


def _take_subprocesses_along() -> None:
    """A killed worker can do nothing, so a shell waits for its end of a pipe to close, then kills its group."""
    os.setsid()  # First, so that the group holds only this worker and what it starts.
    reading, writing = os.pipe()
    streams = [(os.POSIX_SPAWN_DUP2, reading, 0), (os.POSIX_SPAWN_CLOSE, 1), (os.POSIX_SPAWN_CLOSE, 2)]
    os.posix_spawn("/bin/sh", ["sh", "-c", "read _; kill -KILL 0"], {}, file_actions=streams)
    os.close(reading)
    held = [writing]

    def let_go() -> None:  # A fork that kept the pipe open would keep itself alive.
        if held:
            os.close(held.pop())

    os.register_at_fork(after_in_child=let_go)


def _follow(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def _import(module: str) -> None:
    import_module("actorgraph.actors.errands")
    with suppress(Exception):  # Then the function travels by value, or the call itself says what is wrong.
        import_module(module)
