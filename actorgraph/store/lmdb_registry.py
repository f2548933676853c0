"""Gives the savers of one folder one environment, and closes it with the last of them."""

import atexit
import os
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Lock

from actorgraph.store import lmdb_folder as files
from actorgraph.store.lmdb_environment import FAILURES, Environment, explain

_lock = Lock()
_environments: dict[tuple[int, int], Environment] = {}
_savers: Counter[Environment] = Counter()
_dropped: deque[Environment] = deque()
_held_over_fork: list[ExitStack] = []


def acquire(folder: Path, readonly: bool) -> Environment:
    with _locked():
        try:
            files.prepare(folder, readonly)
            return _share(folder, readonly)
        except FAILURES as error:
            raise explain(error, folder) from error


def release(environment: Environment) -> None:
    with _locked():
        _leave(environment)


def release_dropped(environment: Environment) -> None:
    """`release` for the garbage collector, which may run on a thread that already holds the lock."""
    _dropped.append(environment)
    _leave_dropped()


def _share(folder: Path, readonly: bool) -> Environment:
    data = os.stat(folder / files.DATA)
    file = (data.st_dev, data.st_ino)
    if file not in _environments:
        _environments[file] = Environment(folder, readonly)
    environment = _environments[file]
    _savers[environment] += 1
    try:
        environment.admit(readonly)
    except BaseException:
        _leave(environment)
        raise
    return environment


def _leave(environment: Environment) -> None:
    _savers[environment] -= 1
    if not _savers[environment]:
        del _savers[environment]
        del _environments[next(file for file, each in _environments.items() if each is environment)]
        environment.close()


def _leave_dropped() -> None:
    while _dropped and _lock.acquire(blocking=False):
        try:
            if _dropped:
                _leave(_dropped.popleft())
        finally:
            _lock.release()


@contextmanager
def _locked() -> Iterator[None]:
    try:
        with _lock:
            yield
    finally:
        _leave_dropped()


def _before_fork() -> None:
    # A child can neither use an inherited handle nor close it: that frees the parent's reader slots.
    with ExitStack() as stack:
        stack.enter_context(_locked())
        for environment in _environments.values():
            stack.enter_context(environment.suspended())
        _held_over_fork.append(stack.pop_all())


def _after_fork() -> None:
    if _held_over_fork:
        _held_over_fork.pop().close()


def _after_fork_in_child() -> None:
    for environment in _environments.values():
        environment.after_fork()
    _after_fork()


@atexit.register
def _note_clean_exit() -> None:
    # Handles stay open, since other exit handlers may still commit.
    for environment in list(_environments.values()):
        environment.note_closed()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child)
