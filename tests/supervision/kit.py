"""What the supervision tests share."""

import asyncio
import operator
import threading
import time
from typing import Annotated, TypedDict

from actorgraph import START, RetryPolicy, Send, StateGraph

PATIENCE = 30
AT_ONCE = RetryPolicy(initial_interval=0)


class State(TypedDict, total=False):
    n: int
    log: Annotated[list, operator.add]


def says(word):
    return lambda state: {"log": [word]}


def asays(word):
    async def node(state):
        await asyncio.sleep(0)
        return {"log": [word]}

    return node


def lone(fn, **policy):
    """A builder whose entry is the node 'work'."""
    builder = StateGraph(State).add_node("work", fn, **policy).add_edge(START, "work")
    return builder.add_node("spare", says("spare")) if policy.get("fallback") else builder


def fanned(fn, **policy):
    """A builder that sends `n` tasks to the node 'work'."""
    builder = StateGraph(State).add_node("work", fn, **policy)
    builder.add_conditional_edges(START, lambda s: [Send("work", {"n": i}) for i in range(s.get("n", 1))], ["work"])
    return builder.add_node("spare", says("spare")) if policy.get("fallback") else builder


def thread(name="t"):
    return {"configurable": {"thread_id": name}}


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.001)


def admission(graph, node="work"):
    return graph.guardian.actor_of(graph.nodes[node]).admission


def until_waiting(graph, count, node="work"):
    until(lambda: admission(graph, node).waiting == count)


def until_idle(graph, node="work"):
    until(lambda: not admission(graph, node).running and not admission(graph, node).waiting)


class Gate:
    """A node that notes each call, and holds it until the test lets it through."""

    def __init__(self):
        self.seen, self.most, self._inside = [], 0, 0
        self._passes, self._lock = threading.Semaphore(0), threading.Lock()

    def __call__(self, state):
        with self._lock:
            self.seen.append(state.get("n"))
            self._inside += 1
            self.most = max(self.most, self._inside)
        assert self._passes.acquire(timeout=PATIENCE)
        with self._lock:
            self._inside -= 1
        return {"log": [state.get("n")]}

    def let(self, calls=100_000):
        self._passes.release(calls)

    def until_seen(self, calls):
        until(lambda: len(self.seen) >= calls)
