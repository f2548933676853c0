"""What a call costs on each executor, and what two processes gain on CPU-bound work. Prints Markdown."""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from statistics import median
from time import perf_counter
from typing import Annotated, Any, TypedDict

from actorgraph import START, CompiledGraph, Send, StateGraph

TASKS, ROUNDS = 8, 2_000_000


class State(TypedDict, total=False):
    payload: bytes
    sums: Annotated[list[int], operator.add]


def crunch(rounds: int) -> State:
    return {"sums": [sum(number * number % 7 for number in range(rounds))]}


def echo(state: State) -> State:
    return {"payload": state["payload"]}


def fan_out(executor: Any) -> CompiledGraph:
    builder = StateGraph(State).add_node(crunch, executor=executor, max_concurrency=2)
    return builder.add_conditional_edges(START, lambda _: [Send("crunch", ROUNDS)] * TASKS).compile()


def one_call(executor: Any) -> CompiledGraph:
    # With a timeout a plain node runs on the thread pool, and not on its caller's thread.
    return StateGraph(State).add_node(echo, executor=executor, timeout=60).add_edge(START, "echo").compile()


def seconds(graph: CompiledGraph, given: State, repeats: int) -> float:
    """The median, after one run that starts the workers."""
    times = []
    for _ in range(repeats + 1):
        began = perf_counter()
        graph.invoke(given)
        times.append(perf_counter() - began)
    return median(times[1:])


def measure(executor: Any) -> tuple[float, float, float]:
    call = one_call(executor)
    small, large = seconds(call, {"payload": b""}, 100), seconds(call, {"payload": bytes(1_000_000)}, 20)
    return small, large, seconds(fan_out(executor), {}, 3)


@contextmanager
def dask_executor() -> Iterator[Any]:
    from distributed import Client, LocalCluster

    dashboard = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": dashboard}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client.get_executor(pure=False)


def main() -> None:
    rows = {"threads (the default)": measure(None), '`"process"`': measure("process")}
    if find_spec("distributed"):
        with dask_executor() as executor:
            rows["Dask on loopback"] = measure(executor)
    on_threads = rows["threads (the default)"][2]
    print(f"| Executor | A run of one call | With 1 MB each way | {TASKS} CPU-bound tasks, 2 at a time | Speed-up |")
    print("|---|--:|--:|--:|--:|")
    for name, (small, large, fan) in rows.items():
        print(f"| {name} | {small * 1e3:.2f} ms | {large * 1e3:.2f} ms | {fan:.2f} s | {on_threads / fan:.2f}x |")


if __name__ == "__main__":
    main()
