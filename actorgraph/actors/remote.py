"""A node on an executor, as an async body: the mailbox, policies and timeouts at home apply unchanged."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future
from functools import partial
from typing import Any

from actorgraph.actors import processes
from actorgraph.actors.attempt import Attempt
from actorgraph.actors.errands import Errand, RemoteRuntime, Reply, perform, refusal
from actorgraph.actors.parcels import Classes, can_travel, entries_of, pack_call, reunite, unpack_reply
from actorgraph.actors.runtime import (
    CALLER,
    Runtime,
    answers_for,
    current_attempt,
    current_task,
    get_config,
    get_runtime,
)
from actorgraph.actors.workers import off_loop, pool
from actorgraph.commands import GraphInterrupt
from actorgraph.errors import ActorGraphError, NodeCrashedError
from actorgraph.graph.parts import Node, is_runnable
from actorgraph.state.results import NOTHING

_REPORT_SECONDS = 10.0
"""How long loky may take to say how a process died."""


def remote_call(node: Node) -> Callable[[Any], Awaitable[Any]]:
    """The coroutine function that stands for `node` at home."""
    fn, wants = node.call.fn, node.call.wants
    if is_runnable(fn):
        fn, wants = fn.invoke, ("config",)
    return partial(_call, node.name, fn, wants, node.policy.executor)


async def _call(name: str, fn: Any, wants: tuple[str, ...], executor: Any, state: Any) -> Any:
    attempt, task = current_attempt("an executor"), current_task("an executor")
    errand = Errand(name, task.id, fn, state, {each: _extra(name, each) for each in wants}, answers_for(task))
    parcel, classes = await off_loop(partial(_pack, errand))
    job = (perform, name, parcel, os.urandom(16))
    try:
        answer = await (_on_process(attempt, fn, job) if executor == "process" else _on_executor(executor, job))
    except Exception as error:  # `perform` never raises, so this is the executor's own failure.
        raise NodeCrashedError(
            f"the worker of node {name!r} died or could not be reached: {type(error).__name__}: {error}\n"
            "Give the node a retry_policy, so that another worker takes the call."
        ) from error
    reply = await off_loop(partial(_unpack, answer, classes, state))
    if reply.failure:
        raise reply.failure.rebuilt()
    if reply.interrupts:
        raise GraphInterrupt(reply.interrupts)
    if reply.handed and attempt.handed is not NOTHING:
        attempt.handed = reply.handed[0]  # A result is read by its identity with what was handed.
    return reply.returned


def _extra(node: str, name: str) -> Any:
    if name == "runtime":
        at: Runtime[Any] = get_runtime()
        return RemoteRuntime(node, at.task_id, at.context, at.step, at.remaining_steps, at.attempt, at.thread_id)
    if name == "config":
        config = get_config()
        del config["configurable"][CALLER]
        config.pop("callbacks", None)  # A copy of a handler would report to nobody.
        return config
    raise refusal(node, f"the parameter {name!r}")


def _pack(errand: Errand) -> tuple[bytes, Classes]:
    try:
        return pack_call(errand)
    except Exception as error:
        culprit = next((name for name, part in _parts(errand) if not can_travel(part)), "its input")
        raise ActorGraphError(
            f"node {errand.node!r} runs on an executor, and {culprit} cannot be sent there: {error}.\n"
            "Make clients and locks inside the node, and leave out keys with an input_schema."
        ) from error


def _parts(errand: Errand) -> Iterator[tuple[str, Any]]:
    yield "its function, with what that refers to,", errand.fn
    yield from ((f"the key {key!r}", value) for key, value in entries_of(errand.state).items())
    yield "its config", errand.extras.get("config")
    yield "the run's context", errand.extras.get("runtime")
    yield "an answer to interrupt()", errand.answers


def _unpack(answer: bytes, classes: Classes, state: Any) -> Reply:
    reply: Reply = unpack_reply(answer, classes)
    if reply.handed:
        reunite(state, reply.handed[0], set())
    return reply


async def _on_executor(executor: Executor, job: tuple[Any, ...]) -> bytes:
    # Submitting and cancelling may each talk to a scheduler, so neither is done on the event loop.
    outcome: Future[bytes] = Future()
    pool.submit(partial(_submit, executor, job, outcome))
    return await asyncio.wrap_future(outcome)


def _submit(executor: Executor, job: tuple[Any, ...], outcome: Future[bytes]) -> None:
    try:
        submitted = executor.submit(*job)
    except Exception as error:
        submitted = Future()
        submitted.set_exception(error)
    outcome.add_done_callback(lambda _: pool.submit(submitted.cancel) if outcome.cancelled() else None)
    submitted.add_done_callback(partial(_pass_on, outcome))


def _pass_on(outcome: Future[bytes], submitted: Future[bytes]) -> None:
    if outcome.set_running_or_notify_cancel():
        try:
            outcome.set_result(submitted.result())
        except BaseException as error:
            is_plain = isinstance(error, Exception) and not submitted.cancelled()
            outcome.set_exception(error if is_plain else RuntimeError("the executor cancelled the call."))


async def _on_process(attempt: Attempt, fn: Any, job: tuple[Any, ...]) -> bytes:
    worker = processes.take()
    try:
        if not worker.has_imported(module := _module_of(fn)):
            # A timeout kills the worker, so one that counted the next worker's start could never be met again.
            await _off_the_clock(attempt, worker.prepare(module))
        outcome = worker.call(job)
        if attempt.actor.has_timeout:
            await worker.until_dead_or(outcome)
            if not (outcome.done() or worker.is_alive):  # A crash, which must not be taken for a timeout.
                await _off_the_clock(attempt, asyncio.wait([outcome], timeout=_REPORT_SECONDS))
        answer: bytes = await outcome
    except BaseException as error:
        worker.kill()
        if isinstance(error, BrokenExecutor):
            codes = next((line for line in str(error).splitlines() if "exit codes" in line), "")
            raise BrokenExecutor(f"its process ended in mid-call. {codes}".strip()) from None
        raise
    processes.give_back(worker)
    return answer


async def _off_the_clock(attempt: Attempt, waiting: Awaitable[Any]) -> None:
    """The attempt's timeouts start afresh after the wait."""
    now, attempt.started = attempt.actor.setting.now, None
    try:
        await waiting
    finally:
        attempt.started = now()
    if attempt.actor.has_timeout:
        attempt.actor.tell(attempt.actor.watch, attempt)


def _module_of(fn: Any) -> str:
    while isinstance(fn, partial):
        fn = fn.func
    return getattr(fn, "__module__", None) or "__main__"
