"""The checkpoint actor: the one writer of a store, which commits everything waiting in one transaction."""

import inspect
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from actorgraph.actors.mailbox import ThreadDrained
from actorgraph.actors.owners import Owners
from actorgraph.actors.tallies import SIZES, Histogram, describe
from actorgraph.actors.workers import after_fork, contained, kept_loop, wait_on
from actorgraph.errors import GraphConfigError, StaleOwnerError, StoreError
from actorgraph.logs import log
from actorgraph.store.checkpointer import Batch, Checkpointer
from actorgraph.store.deleting import deletion
from actorgraph.store.lmdb import LmdbSaver
from actorgraph.store.memory import InMemorySaver
from actorgraph.store.reading import StoreReader
from actorgraph.store.records import Address
from actorgraph.store.tips import TipCache

Reply = Callable[[BaseException | None], object]
_SAVER_LOOP = -1


class _Blocking:
    """A saver with plain methods, whichever kind it has."""

    def __init__(self, saver: Checkpointer) -> None:
        self.get, self.scan, self.commit = self._plain(saver.get), self._plain(saver.scan), self._plain(saver.commit)

    @staticmethod
    def _plain(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            result = method(*arguments)
            is_ready = type(result) is list or not inspect.isawaitable(result)
            return result if is_ready else wait_on(kept_loop(_SAVER_LOOP), result)

        return call


class CheckpointActor(ThreadDrained):
    """One for each saver, shared by every graph that uses it."""

    def __init__(self, saver: Checkpointer) -> None:
        self.saver = saver
        self.is_local = isinstance(saver, InMemorySaver | LmdbSaver)
        """Whether a read is too quick to be worth leaving an event loop for."""
        self._saver: Any = saver if type(saver) in (InMemorySaver, LmdbSaver) else _Blocking(saver)
        self.reader = StoreReader(self._saver)
        self.commit_seconds, self.batch_sizes = Histogram(), Histogram(SIZES)
        self.first: CheckpointActor | None = None
        """The actor of an earlier saver of the same store."""
        self.failures = 0
        self.last_error: str | None = None
        """Why the last commit failed; None once one succeeds."""
        self.last_failure: tuple[str, float] | None = None
        """The error and epoch time of the last commit that failed, however many have succeeded since."""
        self.committing_since: float | None = None
        self.outlines: set[bytes] = set()
        """Keys of the graph outlines that are known to be stored."""
        self.reset()

    def reset(self) -> None:
        ThreadDrained.__init__(self)
        self.owners = Owners(self.saver)
        self.tips = TipCache(self.reader)
        self.fences: set[object] = set()
        self._waiting: list[tuple[Batch, Reply]] = []

    def commit(self, batch: Batch, reply: Reply) -> None:
        """`reply` gets None once the batch is durable, or else an error, on this actor's thread."""
        self.tell(self._gather, (batch, reply))

    def commit_here(self, batch: Batch, reply: Reply) -> None:
        """`commit`, on this thread if the actor is idle, which saves two thread switches. May block."""
        try:
            self.tell_here(self._gather, (batch, reply))
        except BaseException:
            self.tell(self._gather_unless_stored, (batch, reply))
            raise

    def interrupted(self) -> None:
        self._waiting, self.committing_since = [], None

    def _gather_unless_stored(self, request: tuple[Batch, Reply]) -> None:
        """A Ctrl-C left it unknown whether a batch was committed. Its last entry, a new head, tells."""
        batch, reply = request
        key, head = batch.puts[-1]
        if any(each is batch for each, _ in self._waiting):
            return
        self._gather((Batch(), reply) if self._saver.get([key]) == [head] else request)

    def commit_now(self, batch: Batch) -> None:
        """Blocks."""
        done: Future[BaseException | None] = Future()
        self.commit(batch, done.set_result)
        if error := done.result():
            raise error

    def delete(self, address: Address) -> None:
        """Delete a thread. Blocks."""
        self.commit_now(deletion(address))
        self.tips.forget(address.head)

    def fence(self) -> None:
        """A run was abandoned with batches on their way. Whoever opens its line must let them land first."""
        token = object()
        self.fences.add(token)
        self.tell(self.after_commit, lambda: self.fences.discard(token))

    def pass_fences(self) -> None:
        """Blocks until every batch sent so far has been committed or refused."""
        passed = threading.Event()
        self.tell(self.after_commit, passed.set)
        passed.wait()

    def after_commit(self, job: Callable[[], object]) -> None:
        """A letter: run `job` once every batch sent before it has been committed or refused."""
        self._waiting.append((Batch(), lambda _: job()))

    def _gather(self, request: tuple[Batch, Reply]) -> None:
        self._waiting.append(request)

    def drained(self) -> None:
        if not self._waiting:
            return
        self.committing_since = began = time.monotonic()
        # Nothing is acknowledged until the commit returns.
        applied = self._saver.commit([batch for batch, _ in self._waiting])
        outcomes = [(reply, was) for (_, reply), was in zip(self._waiting, applied, strict=True)]
        self._waiting, self.committing_since, self.last_error = [], None, None
        self.commit_seconds.observe(time.monotonic() - began)
        self.batch_sizes.observe(len(outcomes))
        for reply, was_applied in outcomes:
            try:
                reply(None if was_applied else _stale())
            except Exception:
                log("error", "a commit could not be acknowledged", exc_info=True)

    def restart(self, error: BaseException) -> None:
        waiting, self._waiting, self.committing_since = self._waiting, [], None
        self.failures += 1
        if waiting:
            self.last_error = describe(error)
            self.last_failure = (self.last_error, time.time())
        for _, reply in waiting:
            contained(partial(reply, _failure(error)))


def _stale() -> StaleOwnerError:
    return StaleOwnerError(
        "the thread was changed or deleted by someone else, so this run's write was refused.\n"
        "Read it again with get_state(), and continue from there."
    )


def _failure(cause: BaseException) -> StoreError:
    """Each run gets an error of its own, to add its notes and traceback to."""
    if isinstance(cause, StoreError):
        error = type(cause)(*cause.args)
    else:
        error = StoreError(f"the store failed to commit: {describe(cause)}\nMend it, then continue the thread.")
    error.__cause__ = cause
    return error


_actors: WeakValueDictionary[int, CheckpointActor] = WeakValueDictionary()


def checkpoint_actor(saver: Any) -> CheckpointActor:
    """The actor of the store behind `saver`. Savers of one store have one `identity`."""
    if not isinstance(saver, Checkpointer) or isinstance(saver, type):
        raise GraphConfigError(
            f"checkpointer={saver!r} is not an actorgraph saver. Pass LmdbSaver(path) or InMemorySaver()."
        )
    actor = CheckpointActor(saver)
    first = _actors.setdefault(id(getattr(saver, "identity", saver)), actor)
    if first.saver is saver:
        return first
    # Each saver object can be closed on its own, so it commits for itself; who owns a thread is shared.
    actor = _actors.setdefault(id(saver), actor)
    actor.first, actor.owners = first, first.owners
    return actor


def _reset_all() -> None:
    actors = list(_actors.values())
    for actor in actors:
        actor.reset()
    for actor in actors:
        actor.owners = (actor.first or actor).owners


after_fork.append(_reset_all)
