"""Which run holds which thread. Runs queue in arrival order; other processes are kept out by the saver."""

from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

from msgspec import Struct

from actorgraph.actors.clock import Timer, system_clock
from actorgraph.actors.mailbox import SenderDrained
from actorgraph.errors import ThreadBusyError
from actorgraph.store.checkpointer import SharedCheckpointer
from actorgraph.store.records import Address

_POLL_SECONDS = 0.01
"""How often to try for a lock that another process holds."""
_REVIEW_SECONDS = 0.25
"""How often those in a queue are asked again whether they object to its holder."""


class Claim(Struct, eq=False):
    """One run's place in the queue for a thread."""

    key: bytes
    thread_id: str
    run: Any
    answer: Callable[[Exception | None], object]
    """Called with None when the thread is the run's, or with the reason that it never will be."""
    objection: Callable[[Any], Exception | None]
    """Given the run that holds the thread, the reason not to wait for it."""
    waits: bool = True
    is_granted: bool = False


class Owners(SenderDrained):
    def __init__(self, saver: Any) -> None:
        super().__init__()
        self._locks = saver if isinstance(saver, SharedCheckpointer) else None
        self.queues: dict[bytes, dict[Claim, None]] = {}
        """The first claim of each queue holds the thread, or waits only for another process."""
        self._review_timer: Timer | None = None

    def take_if_free(self, address: Address) -> Claim | None:
        """The thread, unless some run in some process has it. Blocks, briefly."""
        answers: SimpleQueue[Exception | None] = SimpleQueue()
        claim = Claim(address.head, address.thread_id, None, answers.put, lambda _: None, waits=False)
        self.tell(self.claim, claim)
        return None if answers.get() else claim

    def claim(self, claim: Claim) -> None:
        queue = self.queues.setdefault(claim.key, {})
        holder = next(iter(queue), claim)
        if holder is not claim and claim not in queue:
            error = (holder.run and claim.objection(holder.run)) if claim.waits else _busy(claim)
            if error:
                claim.answer(error)
                return
        queue[claim] = None
        if holder is claim:
            self._grant(claim.key)
        else:
            self._review_later()

    def _review_later(self) -> None:
        if not (self._review_timer and self._review_timer.job):
            when = system_clock.now() + _REVIEW_SECONDS
            self._review_timer = system_clock.call_at(when, lambda: self.tell(self._review, None))

    def _review(self, _: None) -> None:
        """A wait can turn hopeless after it has begun: the holder changes, or its stream is no longer read."""
        for queue in self.queues.values():
            for claim in list(queue)[1:]:
                if (holder := next(iter(queue)).run) and (error := claim.objection(holder)):
                    claim.answer(error)
                    del queue[claim]
                else:
                    self._review_later()

    def release(self, claim: Claim) -> None:
        """Give up the thread, or the place in its queue."""
        queue = self.queues.get(claim.key, {})
        if claim in queue:
            if claim.is_granted and self._locks:
                self._locks.unlock(claim.key)
            del queue[claim]
            self._grant(claim.key)

    def _grant(self, key: bytes) -> None:
        queue = self.queues.get(key, {})
        while queue and not (claim := next(iter(queue))).is_granted:
            if error := self._try_lock(claim):
                del queue[claim]
            elif not claim.is_granted:
                system_clock.call_at(system_clock.now() + _POLL_SECONDS, lambda: self.tell(self._grant, key))
                return
            claim.answer(error)
        if not queue:
            self.queues.pop(key, None)

    def _try_lock(self, claim: Claim) -> Exception | None:
        """Grant the claim unless another process has its thread. Returns the reason to refuse it, if any."""
        try:
            claim.is_granted = self._locks is None or self._locks.try_lock(claim.key)
        except Exception as error:
            return error
        return None if claim.is_granted or claim.waits else _busy(claim)

    def restart(self, error: BaseException) -> None:
        for key, queue in list(self.queues.items()):
            if queue and (claim := next(iter(queue))).is_granted:
                claim.answer(None)
            self._grant(key)
        self._review_later()


def _busy(claim: Claim) -> ThreadBusyError:
    return ThreadBusyError(
        f"another run holds thread {claim.thread_id!r}.\nTry again later, or wait for it with if_busy='queue'."
    )
