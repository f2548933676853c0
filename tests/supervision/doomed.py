"""A program that the tests run and kill: `python -m tests.supervision.doomed SCENE FOLDER`."""

import os
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path

from actorgraph import LmdbSaver, NodeTimeoutError, RetryPolicy, interrupt
from tests.supervision.kit import PATIENCE, lone, says, thread, until


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def build(folder, last):
    def work(state, runtime):
        with open(folder / "calls", "a") as calls:
            calls.write(f"{runtime.thread_id}\n")
        return {"log": ["work"]}

    retry = RetryPolicy(initial_interval=0.001, backoff_factor=1e6, retry_on=ConnectionError, jitter=False)
    return (
        lone(work).add_node("last", last, retry_policy=retry).add_edge("work", "last").compile(LmdbSaver(folder / "db"))
    )


def mixed(folder):
    """Leaves threads that are done, paused, failed, cut short, and cut short with a secret."""
    both = threading.Barrier(2, die)

    def last(state, runtime):
        acts = {"done": dict, "paused": lambda: interrupt("?"), "failed": lambda: 1 / 0}
        return acts.get(runtime.thread_id, both.wait)()

    graph = build(folder, last)
    for name in ("done", "paused", "failed"):
        with suppress(ZeroDivisionError):
            graph.invoke({}, thread(name))
    graph.start({}, {"configurable": {"thread_id": "secret", "api_key": "hunter2"}})
    graph.invoke({}, thread("cut"))


def poison(folder):
    graph = build(folder, lambda state: die())
    if not list(graph.list_threads()):
        graph.invoke({}, thread())
    for run in graph.recover():
        run.result(PATIENCE)


def backoff(folder):
    """Dies in the long wait after a second attempt, once that is on disk."""

    def last(state):
        raise ConnectionError

    graph = build(folder, last)
    graph.start({}, thread())
    until(lambda: any(task.memory and task.memory.attempts == 2 for run in graph.guardian.runs for task in run.tasks))
    (run,) = graph.guardian.runs
    until(lambda: run.wake and not run.letters and not run.journal.in_flight)
    graph.invoke({}, thread("other"), interrupt_before=["last"])
    die()


def hung(folder):
    with suppress(NodeTimeoutError):
        lone(lambda state: threading.Event().wait(), timeout=0.01).compile().invoke({})

    class Stuck:
        def __call__(self, state):
            entered.set()
            threading.Event().wait()

    entered = threading.Event()
    lone(Stuck).add_node("other", says("other")).add_edge("work", "other").compile(LmdbSaver(folder)).start(
        {}, thread()
    )
    entered.wait()


def interrupted(folder):
    def press(state):
        until(lambda: all(run.wake for run in graph.guardian.runs))
        while True:  # CPython misses a signal that comes just as the main thread begins to wait on a lock.
            os.kill(os.getpid(), signal.SIGINT)
            threading.Event().wait(5)

    graph = build(folder, press)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        graph.invoke({}, thread(), deadline=1000)
    except KeyboardInterrupt:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        sys.exit(7)


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
