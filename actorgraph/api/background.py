"""A run that goes on without its caller."""

import asyncio
from collections import deque
from collections.abc import Generator
from concurrent.futures import Future
from typing import Any

from actorgraph.actors import shells
from actorgraph.actors.lanes import spawn
from actorgraph.actors.planning import MAX_WAITING
from actorgraph.actors.supervisor import Supervisor
from actorgraph.actors.tallies import describe
from actorgraph.actors.workers import call_on
from actorgraph.api.outcomes import state_of
from actorgraph.commands import START
from actorgraph.errors import DeadlockError, InvalidUpdateError, MailboxFullError, RunCancelledError
from actorgraph.state.results import NOTHING, Result, read_result


class Run:
    """Made by `start` and `recover`. Await it, or call `result`. Every method is safe on any thread."""

    def __init__(self, run: Supervisor, loop: asyncio.AbstractEventLoop) -> None:
        self.id, self.thread_id = run.id, run.request.thread_id
        self._run: Supervisor | None = run
        self._loop = loop
        self._outcome: Future[Any] = Future()
        self._outcome.set_running_or_notify_cancel()
        run.sent, run.began = deque(), run.now()
        run.guardian.runs[run] = None  # So that a close() that comes first waits for it.
        call_on(loop, lambda: spawn(loop, self._drive(run)))

    async def _drive(self, run: Supervisor) -> None:
        try:
            self._outcome.set_result(state_of(await shells.afinish(run)))
        except Exception as error:
            self._outcome.set_exception(error)
        except BaseException as error:
            self._outcome.set_exception(RunCancelledError(f"the run was ended by {describe(error)}."))
        finally:
            self._run = None

    def done(self) -> bool:
        return self._outcome.done()

    def result(self, timeout: float | None = None) -> Any:
        """Block for what `invoke` would return. `TimeoutError` after `timeout` leaves the run going."""
        if not self.done() and asyncio._get_running_loop() is self._loop:
            raise DeadlockError("result() would block the event loop that the run is on.\nAwait the run instead.")
        return self._outcome.result(timeout)

    def __await__(self) -> Generator[Any, None, Any]:
        return asyncio.wrap_future(self._outcome).__await__()

    def cancel(self) -> bool:
        """Stop the run and its subgraphs, leaving its thread resumable. False if it had already ended."""
        if (run := self._run) is None or self.done():
            return False
        run.cancel()
        return True

    def send(self, update: Any) -> Future[None]:
        """Apply an update at the next barrier. The future tells when it was, or why it was not."""
        run = self._run
        applied: Future[None] = Future()
        applied.set_running_or_notify_cancel()
        if run is not None and run.sent is not None:
            if len(run.sent) >= MAX_WAITING:
                raise MailboxFullError(f"{MAX_WAITING:,} updates already wait.\nWait on the future that send returns.")
            letter = (_as_writes(run, update), applied)
            run.sent.append(letter)
            if not (run.is_sealed and _withdraw(run.sent, letter)):
                return applied
        raise RunCancelledError("the run has ended, so no barrier is left to apply the update.\nUse update_state.")


def _as_writes(run: Supervisor, update: Any) -> Result:
    result = read_result(run.guardian.topology.schema, START, update, NOTHING, {})
    if result.goto or result.route or result.parent:
        raise InvalidUpdateError("send() changes the state, and cannot route.\nSend a value that a router reads.")
    return result


def _withdraw(letters: deque[Any], letter: Any) -> bool:
    try:
        letters.remove(letter)
    except ValueError:
        return False  # The run took it, and will answer it.
    return True
