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
from concurrent.futures import BrokenExecutor, Future
from contextlib import suppress
from functools import partial
from importlib import import_module
from multiprocessing.connection import wait
from queue import SimpleQueue
from typing import Any

from actorgraph.actors.clock import Timer, system_clock
from actorgraph.actors.workers import after_fork, contained, pool, start_thread

_IDLE_SECONDS = 60.0
_START_SECONDS = 120.0
_PR_SET_PDEATHSIG = 1


class Worker:
    """One process, used by one call at a time."""

    def __init__(self) -> None:
        self._executor: Any = None
        self._modules: set[str] = set()
        self.retirement: Timer | None = None

    def has_imported(self, module: str) -> bool:
        return module in self._modules

    @property
    def is_alive(self) -> bool:
        """loky has no public way to ask, and flags a death only some time after it."""
        try:
            sentinels = [process.sentinel for process in list(self._executor._processes.values())]
            return not wait(sentinels, 0) and not self._executor._flags.broken
        except (OSError, ValueError):  # loky is clearing up after it.
            return False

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
                from loky import ProcessPoolExecutor

                self._executor = ProcessPoolExecutor(1, initializer=_settle_in, initargs=(os.getpid(),))
                self._executor.submit(bool)  # The first call makes the process.
                _crew.enrol(self)
            except Exception as error:
                launched.set_exception(error)
            else:
                launched.set_result(None)

    async def call(self, job: tuple[Any, ...]) -> Any:
        # Shielded, because loky's manager thread dies if it finds a future cancelled while it shuts down.
        outcome = asyncio.wrap_future(self._executor.submit(*job))
        outcome.add_done_callback(lambda done: done.cancelled() or done.exception())
        try:
            return await asyncio.shield(outcome)
        except BrokenExecutor as error:
            codes = next((line for line in str(error).splitlines() if "exit codes" in line), "")
            raise BrokenExecutor(f"its process ended in mid-call. {codes}".strip()) from None

    def kill(self) -> None:
        """Returns at once. It queues behind a launch, so that a process that is still being made is killed too."""
        _crew.on_lasting_thread(partial(pool.submit, self.stop))

    def stop(self) -> None:
        if self._executor is not None:
            self._executor.shutdown(wait=True, kill_workers=True)
        _crew.everyone.discard(self)


class _Crew:
    def __init__(self) -> None:
        self.idle: list[Worker] = []
        self.everyone: set[Worker] = set()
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
    for worker in list(_crew.everyone):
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
