"""Each kind of node as one function of the state: plain, with extras, stateful, runnable or subgraph."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from functools import partial
from inspect import isawaitable, signature
from typing import Any, TypeVar

from msgspec import Struct

from actorgraph.actors.attempt import CURRENT, Attempt
from actorgraph.actors.runtime import current_attempt, with_extras
from actorgraph.actors.workers import free_depth, kept_loop, pool, wait_on
from actorgraph.graph.calls import Call, inspect_handler
from actorgraph.graph.parts import Node, is_runnable
from actorgraph.logs import log

_T = TypeVar("_T")


class Body(Struct, frozen=True):
    """One of the two may be None. With both, an async run awaits and a plain run calls."""

    plain: Any
    awaiting: Any


def body_of(node: Node) -> Body:
    if node.policy.executor:
        from actorgraph.actors.remote import remote_call  # Most programs never need cloudpickle.

        return Body(None, remote_call(node))
    call, fn = node.call, node.call.fn
    if node.subgraph:
        mappers = (node.input_mapper, node.output_mapper)
        return Body(partial(fn.run_as_node, *mappers), partial(fn.arun_as_node, *mappers))
    if is_runnable(fn):
        return Body(_with_config(fn.invoke), _with_config(fn.ainvoke))
    if call.is_stateful:
        fn = _await_instance if call.is_async else _call_instance
    body = partial(with_extras, fn, call.wants) if call.wants else fn
    return Body(None, body) if call.is_async else Body(body, None)


def handler_of(node: Node) -> Node:
    """A node that calls `node`'s error handler, under none of its policies."""
    return Node(node.name, inspect_handler(node.policy.error_handler), input_schema=node.input_schema)


def _with_config(method: Callable[..., Any]) -> Callable[..., Any]:
    """A runnable gets the run's callbacks, tags and configurable values, if it takes a config."""
    return partial(with_extras, method, ("config",)) if "config" in signature(method).parameters else method


def _call_instance(state: Any, **extras: Any) -> Any:
    instance: Instance = current_attempt("a stateful node").extras.instance
    if not instance.is_ready:
        if isawaitable(starting := instance.build()):
            wait_for(starting)
        instance.announce()
    return instance.value(state, **extras)


async def _await_instance(state: Any, **extras: Any) -> Any:
    instance: Instance = current_attempt("a stateful node").extras.instance
    if not instance.is_ready:
        instance.loop = asyncio.get_running_loop()
        if isawaitable(starting := instance.build()):
            await starting
        instance.announce()
    return await instance.value(state, **extras)


def wait_for(awaitable: Awaitable[_T]) -> _T:
    """Block until a kept loop has awaited it: one that neither this thread nor a caller of this node is blocking."""
    attempt = CURRENT.get()
    depth = attempt.task.run.depth if attempt and attempt.task else 0
    return wait_on(kept_loop(free_depth(depth)), awaitable)


class Instance:
    """One life of a stateful node. Its first attempt builds it; it stops once retired and unused."""

    def __init__(self, actor: Any, call: Call) -> None:
        self._actor, self._factory = actor, call.fn
        self.value: Any = None
        self.is_ready = False
        self.loop: asyncio.AbstractEventLoop | None = None
        self.stopped = threading.Event()
        self._first_stop = threading.Lock()
        self._users: set[Attempt] = set()
        self._is_retired = self._is_stopping = False

    def build(self) -> Any:
        self.value = self._factory()
        return self.value.on_start() if hasattr(self.value, "on_start") else None

    def announce(self) -> None:
        try:
            self.is_ready = True
            self._actor.tell(self._actor.instance_ready, self)
        except BaseException:  # Ctrl-C must not leave the mailbox waiting for an instance that is ready.
            self._actor.tell(self._actor.instance_ready, self)
            raise

    def join(self, attempt: Attempt) -> None:
        attempt.extras.instance = self
        self._users.add(attempt)

    def leave(self, attempt: Attempt) -> None:
        self._users.discard(attempt)
        attempt.extras.instance = None
        self._stop_if_unused()

    def retire(self) -> None:
        self._is_retired = True
        self._stop_if_unused()

    def _stop_if_unused(self) -> None:
        if self._is_retired and not self._users and not self._is_stopping:
            pool.submit(self._stop)
            self._is_stopping = True

    def _stop(self) -> None:
        if not self._first_stop.acquire(blocking=False):
            return  # After a Ctrl-C it may be asked for twice.
        try:
            if self.is_ready and hasattr(self.value, "on_stop") and isawaitable(stopping := self.value.on_stop()):
                wait_on(self.loop if self.loop and self.loop.is_running() else kept_loop(0), stopping)
        except BaseException:
            log("error", "on_stop failed", node=self._actor.name, exc_info=True)
        finally:
            self.value = None
            self.stopped.set()
