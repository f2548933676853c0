"""The worker's side of a call on an executor."""

import asyncio
import contextvars
import traceback
from inspect import isawaitable
from typing import Any, NoReturn

from msgspec import Struct

from actorgraph.actors.attempt import CURRENT, Attempt, Task
from actorgraph.actors.parcels import Classes, can_travel, holds_handed, pack_reply, unpack_call
from actorgraph.commands import GraphInterrupt, Interrupt
from actorgraph.errors import ActorGraphError, NodeCrashedError
from actorgraph.store.tasks import Memory


def refusal(node: str, what: str) -> ActorGraphError:
    return ActorGraphError(
        f"node {node!r} runs on an executor, where {what} cannot work.\n"
        "It may take `config` and `runtime` as parameters, and call interrupt(). "
        "Move the rest to another node, or drop `executor`."
    )


class RemoteRuntime(Struct):
    """The facts of a `Runtime`. What needs the live run is refused."""

    node: str
    task_id: str
    context: Any
    step: int
    remaining_steps: int
    attempt: int
    thread_id: str | None

    @property
    def store(self) -> NoReturn:
        raise refusal(self.node, "runtime.store")

    def heartbeat(self) -> NoReturn:
        raise refusal(self.node, "runtime.heartbeat()")

    def stream_writer(self, chunk: Any) -> NoReturn:
        raise refusal(self.node, "runtime.stream_writer()")

    def once(self, key: str, fn: Any) -> NoReturn:
        raise refusal(self.node, "runtime.once()")


class Errand(Struct):
    """All that a worker is told."""

    node: str
    task_id: str
    fn: Any
    state: Any
    extras: dict[str, Any]
    answers: dict[str, Any]


class Failure(Struct):
    """An exception in parts, since many cannot be rebuilt from their own pickle."""

    kind: type[BaseException]
    args: tuple[Any, ...]
    attributes: dict[str, Any]
    trace: str
    whole: BaseException | None = None

    def rebuilt(self) -> BaseException:
        error = self.whole
        if error is None:
            error = self.kind.__new__(self.kind)
            error.args = self.args
        vars(error).update(self.attributes)
        error.__cause__ = WorkerTraceback(f"\n{self.trace}")
        return error


class WorkerTraceback(Exception):
    """Shows where, in the worker, an exception was raised."""


class Reply(Struct):
    returned: Any = None
    handed: tuple[Any, ...] = ()
    """The state as the node left it, if `returned` shares objects with it."""
    interrupts: tuple[Interrupt, ...] = ()
    failure: Failure | None = None


class _AbsentRun:
    """Enough of a run for `interrupt()` and a `ToolNode`."""

    parent_task = None
    depth = 0

    def __init__(self, node: str) -> None:
        self._node = node

    def __getattr__(self, name: str) -> NoReturn:
        if name == "store":
            raise refusal(self._node, "get_store()")
        raise refusal(self._node, "get_config(), get_runtime(), get_stream_writer() or a call to a graph")


def perform(node: str, parcel: bytes, nonce: bytes) -> bytes:
    """Never raises. `nonce` keeps an executor that merges equal calls, as Dask does, from merging retries."""
    classes: Classes = []
    try:
        errand, classes = unpack_call(parcel)
        reply = contextvars.Context().run(_call, errand)
    except BaseException as error:
        reply = Reply(failure=_failure(node, error))
    try:
        return pack_reply(reply, classes)
    except Exception as error:
        refused = ActorGraphError(
            f"what node {node!r} returned cannot leave its worker: {error}.\nReturn only values that can be pickled."
        )
        return pack_reply(Reply(failure=_failure(node, refused)), classes)


def _call(errand: Errand) -> Reply:
    run: Any = _AbsentRun(errand.node)
    task = Task(run, errand.node, owner=0, known_id=errand.task_id, memory=Memory(answers=errand.answers))
    CURRENT.set(attempt := Attempt(task, actor=run))
    try:
        returned = errand.fn(errand.state, **errand.extras)
        if isawaitable(returned):
            returned = asyncio.run(_awaited(returned))
    except GraphInterrupt as pause:
        attempt.extras.pause = pause
    except BaseException:
        if not attempt.extras.pause:
            raise
    if attempt.extras.pause:  # Even if the node swallowed it with a bare `except`.
        return Reply(interrupts=attempt.extras.pause.interrupts)
    return Reply(returned, (errand.state,) if holds_handed(returned, errand.state) else ())


async def _awaited(awaitable: Any) -> Any:
    return await awaitable


def _failure(node: str, error: BaseException) -> Failure:
    trace = "".join(traceback.format_exception(error)).rstrip()
    if not isinstance(error, Exception):
        error = NodeCrashedError(f"node {node!r} raised {error!r}, which is no Exception.")
    kind = next(each for each in type(error).__mro__ if issubclass(each, BaseException) and can_travel(each))
    args = tuple(each if can_travel(each) else repr(each) for each in error.args)
    attributes = {name: each for name, each in vars(error).items() if can_travel(each)}
    # Built-in exceptions keep fields, such as `errno`, that only their own pickle carries.
    has_own_pickle = kind.__module__ == "builtins" or kind.__reduce__ is not BaseException.__reduce__
    return Failure(kind, args, attributes, trace, error if has_own_pickle and can_travel(error) else None)
