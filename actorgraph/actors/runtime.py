"""What running code can ask of the run around it: `Runtime`, `interrupt`, the config and the writer."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from inspect import isawaitable, iscoroutinefunction
from typing import Any, Generic, TypedDict, cast, overload

from typing_extensions import TypeVar

from actorgraph.actors.attempt import CURRENT, Attempt, Task
from actorgraph.actors.strands import strand_of
from actorgraph.actors.workers import off_loop
from actorgraph.commands import GraphInterrupt, Interrupt
from actorgraph.errors import ActorGraphError, RunCancelledError
from actorgraph.state.copies import copy
from actorgraph.store.records import digest

StreamWriter = Callable[[Any], None]
CALLER = "__actorgraph_attempt"
"""The `configurable` key by which a node's config, passed on from any thread, makes a subgraph call."""
_RUNS_OWN = ("run_id", "run_name")
"""Config keys that a node must not hand on, or its models would report to callbacks as the run itself."""

_Context = TypeVar("_Context", default=Any)
_T = TypeVar("_T")


class RunnableConfig(TypedDict, total=False):
    """A run's config. It has the keys of LangChain's, so type checkers take each for the other."""

    configurable: dict[str, Any]
    metadata: dict[str, Any]
    tags: list[str]
    callbacks: Any
    recursion_limit: int
    max_concurrency: int | None
    run_name: str
    run_id: Any


def current_attempt(who: str) -> Attempt:
    if (attempt := CURRENT.get()) is None:
        raise ActorGraphError(
            f"{who} works only inside a running node.\n"
            "From a thread that the node starts, run it with contextvars.copy_context().run."
        )
    return attempt


def current_task(who: str) -> Task:
    return _task_of(current_attempt(who))


def _task_of(attempt: Attempt) -> Task:
    if (task := attempt.task) is None:
        raise RunCancelledError("this attempt is over: it returned, timed out or was cancelled.")
    return task


class Runtime(Generic[_Context]):
    """A node's view of its run. It is valid until the attempt ends."""

    __slots__ = ("_attempt", "attempt", "context", "node", "remaining_steps", "step", "store", "thread_id")

    def __init__(self, attempt: Attempt) -> None:
        task = _task_of(attempt)
        run = task.run
        self._attempt = attempt
        self.context: _Context = run.request.context
        self.store: Any = run.store
        self.node: str = task.name
        self.step: int = task.frame.step + 1
        self.remaining_steps: int = run.request.recursion_limit - run.steps - 1
        """How many supersteps the call may still run after this one."""
        self.attempt: int = task.attempts
        self.thread_id: str | None = run.request.thread_id

    @property
    def task_id(self) -> str:
        """The same over retries, resumes and restarts, so it serves as an idempotency key."""
        return _task_of(self._attempt).id

    def heartbeat(self) -> None:
        """Say that the node is alive, which restarts its idle timeout."""
        if task := self._attempt.task:
            self._attempt.extras.heartbeat = task.run.now()

    def stream_writer(self, chunk: Any) -> None:
        """Send a chunk to `stream_mode="custom"`. What a given-up attempt writes is dropped."""
        if task := self._attempt.task:
            self.heartbeat()
            if task.run.reporter:
                task.run.reporter.write(self._attempt, "custom", chunk)

    @overload
    def once(self, key: str, fn: Callable[[], Awaitable[_T]]) -> Coroutine[Any, Any, _T]: ...

    @overload
    def once(self, key: str, fn: Callable[[], _T]) -> _T: ...

    def once(self, key: str, fn: Callable[[], Any]) -> Any:
        """Call `fn` and record its result; on a retry, resume or restart of this task, return the record.

        Await it if `fn` is async. A crash between `fn`'s effect and the record still repeats the effect.
        """
        task, key = _task_of(self._attempt), f"{key}{strand_of(self._attempt).effects}"
        if key in (recorded := task.remembered().once):
            value, was_awaited = copy(recorded[key])
            return _ready(value) if was_awaited or iscoroutinefunction(fn) else value
        value = fn()
        if isawaitable(value):
            return _record_later(task, key, value)
        _record(task, key, value, was_awaited=False)
        return value


async def _ready(value: _T) -> _T:
    return value


async def _record_later(task: Task, key: str, awaitable: Awaitable[_T]) -> _T:
    value = await awaitable
    await asyncio.shield(off_loop(lambda: _record(task, key, value, was_awaited=True)))
    return value


def _record(task: Task, key: str, value: Any, *, was_awaited: bool) -> None:
    memory, entry = task.remembered(), {key: (copy(value), was_awaited)}
    memory.once = memory.once | entry  # In one step, since other calls of the task may be recording theirs.
    if journal := task.run.journal:
        journal.secure(task)


def get_runtime(context_schema: type[_Context] | None = None) -> Runtime[_Context]:
    return Runtime(current_attempt("get_runtime()"))


def get_stream_writer() -> StreamWriter:
    return Runtime[Any](current_attempt("get_stream_writer()")).stream_writer


def get_store() -> Any:
    return current_task("get_store()").run.store


def get_config() -> RunnableConfig:
    """The run's config, with the step and node in its metadata."""
    attempt = current_attempt("get_config()")
    task = _task_of(attempt)
    config: Any = {name: value for name, value in task.run.request.config.items() if name not in _RUNS_OWN}
    configurable = {**(config.get("configurable") or {}), "checkpoint_ns": task.run.namespace_of(task)}
    configurable |= {"checkpoint_id": None, CALLER: attempt}
    configurable.pop("checkpoint_map", None)
    limit = task.run.request.recursion_limit
    config |= {"recursion_limit": limit, "configurable": configurable, "metadata": metadata_of(task)}
    return cast(RunnableConfig, config)


def metadata_of(task: Task) -> dict[str, Any]:
    """What `config["metadata"]` and the `messages` stream say about a task, under the names that tools expect."""
    request = task.run.request
    return {
        **(request.config.get("metadata") or {}),
        **({} if request.thread_id is None else {"thread_id": request.thread_id}),
        "langgraph_step": task.frame.step + 1,
        "langgraph_node": task.name,
        "langgraph_checkpoint_ns": task.run.namespace_of(task),
        "attempt": task.attempts,
    }


def with_extras(fn: Callable[..., Any], wants: tuple[str, ...], state: Any) -> Any:
    return fn(state, **{name: _EXTRAS[name]() for name in wants})


_EXTRAS: dict[str, Callable[[], Any]] = {
    "config": get_config,
    "runtime": get_runtime,
    "writer": get_stream_writer,
    "store": get_store,
    "error": lambda: current_task("an error handler").handling,
}


def interrupt(value: Any, key: str | None = None) -> Any:
    """Pause the run with a question, and return the answer once `Command(resume=...)` gives one.

    The node then runs again from its start. Answers are matched by `key`, or else by the order of the calls.
    """
    attempt = current_attempt("interrupt()")
    task, extras = _task_of(attempt), attempt.extras
    if attempt.actor is None:
        raise ActorGraphError("a router cannot pause.\nCall interrupt() in a node, and route on what it writes.")
    strand = strand_of(attempt)
    key = None if key is None else str(key)
    turn = strand.counts.questions[key] = strand.counts.questions.get(key, 0) + 1
    # A key that is used again, as in a loop, asks again: one approval must not stand for the next.
    question = question_id(task.id + strand.name, turn if key is None else key if turn == 1 else (key, turn))
    if question in (answers := answers_for(task)):
        return copy(answers[question])
    extras.pause = extras.pause or GraphInterrupt([Interrupt(copy(value), question)])
    raise extras.pause


def question_id(task_id: str, key: int | str | tuple[str, int]) -> str:
    return digest(f"{task_id}/{key!r}", 16).hex()


def answers_for(task: Task) -> dict[str, Any]:
    """Answers are kept by the outermost task, for all of its subgraphs."""
    memory = task.outermost.memory
    return memory.answers if memory else {}
