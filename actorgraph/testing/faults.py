"""Faults to put into a compiled graph or a saver, with no change to the code under test."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, Self

from actorgraph.actors.bodies import Body
from actorgraph.actors.node import NodeActor
from actorgraph.api.compiled import CompiledGraph
from actorgraph.errors import GraphConfigError
from actorgraph.graph.policies import require
from actorgraph.store.checkpointer import Batch, Checkpointer, SharedCheckpointer

ErrorSource = BaseException | Callable[[], BaseException]
_Graph = CompiledGraph[Any]


class InjectedError(Exception):
    """What a fault raises unless it is given another error."""


class Fault:
    """Lets `after` calls pass, then strikes `times` calls, or with None every call, until it is healed.

    It raises `error`; with none, it hangs. Leaving a `with` block heals it. Safe on any thread.
    """

    def __init__(self, error: ErrorSource | None, times: int | None, after: int) -> None:
        require("a fault", "after", after, 0, whole=True)
        if times is not None:
            require("a fault", "times", times, 1, whole=True)
        self.calls = self.strikes = 0
        self._error, self._times, self._after = error, times, after
        self._struck = threading.Condition()
        self._healed: Future[None] = Future()
        self._healed.set_running_or_notify_cancel()  # So that a cancelled waiter does not cancel it for the others.

    def wait(self, strikes: int = 1, timeout: float = 30.0) -> None:
        """Block until it has struck this many calls."""
        with self._struck:
            if not self._struck.wait_for(lambda: self.strikes >= strikes, timeout):
                raise TimeoutError(f"the fault struck {self.strikes} of {strikes} calls in {timeout:g} s.")

    def heal(self) -> None:
        """Strike no more, and let the calls that hang go on."""
        with self._struck:
            if not self._healed.done():
                self._healed.set_result(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.heal()

    def call(self, fn: Callable[[Any], Any], argument: Any) -> Any:
        if self._hangs():
            self._healed.result()
        return fn(argument)

    async def acall(self, fn: Callable[[Any], Any], argument: Any) -> Any:
        if self._hangs():
            await asyncio.wrap_future(self._healed)
        return await fn(argument)

    def _hangs(self) -> bool:
        """Count a call, and raise if it is to fail."""
        with self._struck:
            self.calls += 1
            if self._healed.done() or self.calls <= self._after or self.strikes == self._times:
                return False
            self.strikes += 1
            self._struck.notify_all()
        if self._error is not None:
            raise self._error if isinstance(self._error, BaseException) else self._error()
        return True


def fail_node(
    graph: _Graph, node: str, error: ErrorSource = InjectedError, *, times: int | None = 1, after: int = 0
) -> Fault:
    """Make the node's next attempts raise `error` before its code runs."""
    return _inject(graph, node, Fault(_checked(error), times, after))


def hang_node(graph: _Graph, node: str, *, times: int | None = 1, after: int = 0) -> Fault:
    """Make the node's next attempts hang before its code runs, until the fault is healed."""
    return _inject(graph, node, Fault(None, times, after))


def crash_node(graph: _Graph, node: str, *, times: int | None = 1, after: int = 0) -> Fault:
    """Make the node's next attempts raise `SystemExit`, which a run sees as `NodeCrashedError`."""
    return _inject(graph, node, Fault(SystemExit, times, after))


def _checked(error: ErrorSource) -> ErrorSource:
    if not (isinstance(error, BaseException) or callable(error)):
        raise GraphConfigError(f"error={error!r} must be an exception, its class, or a function that makes one.")
    return error


def _inject(graph: _Graph, node: str, fault: Fault) -> Fault:
    actor: NodeActor = graph._actor(node)
    plain, awaiting = actor.body.plain, actor.body.awaiting
    actor.body = Body(plain and partial(fault.call, plain), awaiting and partial(fault.acall, awaiting))
    return fault


def kill_node_actor(graph: _Graph, node: str) -> None:
    """Crash a node's actor, which restarts with every task that it had accepted."""
    graph._actor(node).kill()


def kill_checkpoint_actor(graph: _Graph) -> None:
    """Crash the actor of the graph's store. Commits that it held fail with `StoreError`."""
    graph._checkpoints("kill_checkpoint_actor").kill()


def kill_metrics_actor(graph: _Graph) -> None:
    graph.guardian.metrics.kill()


class FaultySaver:
    """Wraps a saver, and fails or holds its commits on demand. Pass it as the checkpointer."""

    def __init__(self, saver: Checkpointer) -> None:
        self.saver, self.identity = saver, getattr(saver, "identity", saver)
        self.get, self.scan = saver.get, saver.scan
        self._commit: Callable[[Any], Any] = saver.commit
        if isinstance(saver, SharedCheckpointer):
            self.try_lock, self.unlock = saver.try_lock, saver.unlock

    def commit(self, batches: Sequence[Batch]) -> Any:
        return self._commit(batches)

    def fail_commits(self, error: ErrorSource = InjectedError, *, times: int | None = 1, after: int = 0) -> Fault:
        """Make the next commits raise, and apply nothing."""
        return self._inject(Fault(_checked(error), times, after))

    def hang_commits(self, *, times: int | None = 1, after: int = 0) -> Fault:
        """Hold the next commits until the fault is healed."""
        return self._inject(Fault(None, times, after))

    def _inject(self, fault: Fault) -> Fault:
        self._commit = partial(fault.call, self._commit)
        return fault
