"""pykka actors that are a mailbox and private state, and not a thread.

A letter is a handler with its argument. Kinds of actor differ only in who drains the mailbox.
"""

import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, Self, TypeVar

import pykka

from actorgraph.actors.workers import pool
from actorgraph.logs import log

_T = TypeVar("_T")
Letter = tuple[Callable[[Any], object], Any]
_ASK_SECONDS = 60.0


class ActorKilled(Exception):
    """Raised inside an actor by `kill`."""


class Actor(pykka.Actor):
    """It is its own pykka inbox, so that refs and proxies reach the same mailbox as `tell`.

    Its pykka identity is made on first use, and it stays out of pykka's global registry, which would keep it
    alive and costs a scan to leave.
    """

    def __init__(self) -> None:
        self.letters: deque[Letter] = deque()

    def tell(self, handler: Callable[[_T], object], message: _T) -> None:
        """Have `handler(message)` run in this actor's turn. Never blocks; safe on any thread."""
        raise NotImplementedError

    def ask(self, method: Callable[..., _T], *arguments: Any) -> _T:
        """Call a method of this actor in its turn, and wait for the result."""
        call = pykka.messages.ProxyCall((method.__name__,), arguments, {})
        return self.actor_ref.ask(call, block=True, timeout=_ASK_SECONDS)  # type: ignore[no-any-return]

    def kill(self) -> None:
        """Crash this actor, as a fault in it would. For testing recovery."""
        self.tell(_crash, None)

    @cached_property
    def actor_urn(self) -> str:  # type: ignore[override]
        return uuid.uuid4().urn

    @cached_property
    def actor_stopped(self) -> threading.Event:  # type: ignore[override]
        return threading.Event()

    @property
    def actor_inbox(self) -> Any:  # type: ignore[override]
        return self

    @property
    def actor_ref(self) -> pykka.ActorRef[Self]:
        return pykka.ActorRef(self)

    def put(self, envelope: Any) -> None:
        self.tell(self._open, envelope)

    def _open(self, envelope: Any) -> None:
        if envelope.reply_to is None:
            self._handle_receive(envelope.message)
            return
        try:
            envelope.reply_to.set(self._handle_receive(envelope.message))
        except Exception:
            envelope.reply_to.set_exception()

    @staticmethod
    def _create_actor_inbox() -> Any:
        raise TypeError("these actors are their own inboxes")

    @staticmethod
    def _create_future() -> pykka.Future[Any]:
        return pykka.ThreadingFuture()

    def _start_actor_loop(self) -> None:
        """There is no loop to start: a letter finds its own thread."""


def _crash(_: None) -> None:
    raise ActorKilled


class SenderDrained(Actor):
    """Drained by whoever sends to it while nobody else is. Handlers are short, and call no user code.

    A handler that raises, Ctrl-C included, may have left the actor half changed. So the actor is restarted,
    and after a Ctrl-C the letter is handled again: handlers must tolerate that.
    """

    def __init__(self) -> None:
        self.letters = deque()
        self._turn: dict[None, Letter] = {}

    def tell(self, handler: Callable[[_T], object], message: _T) -> None:
        letter, letters, turn = (handler, message), self.letters, self._turn
        try:
            letters.append(letter)
            # Unlike a lock, this records who took the turn, so an interrupt at any point can give it back.
            while letters and turn.setdefault(None, letter) is letter:
                while letters:
                    handle, content = letters[0]
                    handle(content)
                    del letters[0]
                turn.clear()
        except BaseException as error:
            if turn.get(None) is letter:
                self._recover(error)
            elif letters:
                self.tell(bool, None)
            if not isinstance(error, Exception):
                raise

    def _recover(self, error: BaseException) -> None:
        try:
            if isinstance(error, Exception):
                log("error", "actor restarted", actor=type(self).__name__, exc_info=error)
                self.letters.popleft()  # It would only fail again.
            self.restart(error)
        finally:
            self._turn.clear()
        self.tell(bool, None)

    def restart(self, error: BaseException) -> None:
        """Make the actor's state whole again, and lose no work that it had accepted."""


class ThreadDrained(Actor):
    """Drained on a thread of the pool, which it holds only while it has letters."""

    def __init__(self) -> None:
        self.letters = deque()
        self._turn: dict[None, object] = {}
        self._is_scheduled = False

    def tell(self, handler: Callable[[_T], object], message: _T) -> None:
        self.letters.append((handler, message))
        self._schedule()

    def tell_here(self, handler: Callable[[_T], object], message: _T) -> None:
        """`tell`, for a sender that would only wait: if the actor is idle, its turn is taken on this thread.

        Only the sender's own letter is handled, so a Ctrl-C here can hurt nobody else's.
        """
        letter, turn = (handler, message), self._turn
        try:
            if self.letters or turn.setdefault(None, letter) is not letter:
                self.letters.append(letter)
            else:
                self._take_turn([letter], Exception)
                turn.clear()
            self._schedule()
        except BaseException:
            if turn.get(None) is letter:
                self.interrupted()
                turn.clear()
            self._schedule()
            raise

    def _schedule(self) -> None:
        if self.letters and not (self._is_scheduled or self._turn):
            try:
                self._is_scheduled = True
                pool.submit(self._drain)
            except BaseException:  # Ctrl-C must not leave a drain promised and never made.
                pool.submit(self._drain)
                raise

    def _drain(self) -> None:
        self._is_scheduled, token = False, object()
        while self.letters and self._turn.setdefault(None, token) is token:
            try:
                self._take_turn((self.letters.popleft() for _ in range(len(self.letters))), BaseException)
            finally:
                self._turn.clear()

    def _take_turn(self, letters: Iterable[Letter], fault: type[BaseException]) -> None:
        try:
            for handler, message in letters:
                handler(message)
            self.drained()
        except fault as error:
            log("error", "actor restarted", actor=type(self).__name__, exc_info=error)
            self.restart(error)

    def interrupted(self) -> None:
        """Forget the letter of a `tell_here` that a Ctrl-C cut short."""

    def drained(self) -> None:
        """Runs after each round of letters."""

    def restart(self, error: BaseException) -> None:
        """Make the actor's state whole again. Letters that it has not opened are kept."""
