"""The in-memory programs of the speed table."""

import asyncio
import operator
import subprocess
import sys
from collections.abc import Callable
from typing import Annotated, Any, TypedDict

from benchmarks.bench import SCRATCH, UNLIMITED, Bench, Trial, check

START, END = "__start__", "__end__"


class Count(TypedDict):
    n: int


class Gathered(TypedDict):
    n: int
    results: Annotated[list[int], operator.add]


class History(TypedDict):
    n: int
    messages: Annotated[list[dict[str, str]], operator.add]


def add_one(state: Count) -> dict[str, int]:
    return {"n": state["n"] + 1}


async def add_one_async(state: Count) -> dict[str, int]:
    return {"n": state["n"] + 1}


def looping(bench: Bench, steps: int, node: Any = add_one, schema: Any = Count, **policy: Any) -> Any:
    """A builder of one node, and a router that repeats it until `n` is `steps`."""

    def route(state: Any) -> str:
        return "work" if state["n"] < steps else END

    async def route_async(state: Any) -> str:
        return "work" if state["n"] < steps else END

    builder = bench.StateGraph(schema).add_node("work", node, **policy).add_edge(START, "work")
    # LangGraph sends a plain router to a thread under `ainvoke`, which would flatter the ratio.
    router = route_async if asyncio.iscoroutinefunction(node) else route
    return builder.add_conditional_edges("work", router, ["work", END])


def chained(bench: Bench, length: int, node: Any = add_one) -> Any:
    builder, last = bench.StateGraph(Count), START
    for index in range(length):
        builder.add_node(f"n{index}", node).add_edge(last, f"n{index}")
        last = f"n{index}"
    return builder.add_edge(last, END)


def loop(bench: Bench, steps: int) -> Trial:
    graph = looping(bench, steps).compile()
    return lambda: check(graph.invoke({"n": 0}, UNLIMITED), {"n": steps})


def async_loop(bench: Bench, steps: int) -> Trial:
    graph = looping(bench, steps, add_one_async).compile()
    return lambda: check(bench.wait(graph.ainvoke({"n": 0}, UNLIMITED)), {"n": steps})


def streamed_loop(bench: Bench, steps: int) -> Trial:
    graph = looping(bench, steps).compile()
    expected = [{"work": {"n": n + 1}} for n in range(steps)]
    return lambda: check(list(graph.stream({"n": 0}, UNLIMITED, stream_mode="updates")), expected)


def short_calls(bench: Bench, calls: int) -> Trial:
    graph = chained(bench, 3).compile()
    return lambda: check([graph.invoke({"n": n})["n"] for n in range(calls)], list(range(3, calls + 3)))


def chain_run(bench: Bench, length: int) -> Trial:
    graph = chained(bench, length).compile()
    return lambda: check(graph.invoke({"n": 0}, UNLIMITED), {"n": length})


def chain_build(bench: Bench, length: int) -> Trial:
    return lambda: check(len(chained(bench, length).compile().nodes.keys() - {START}), length)


def double(state: Any) -> dict[str, list[int]]:
    return {"results": [state["n"] * 2]}


async def _double_async(state: Any) -> dict[str, list[int]]:
    return {"results": [state["n"] * 2]}


def fanning(bench: Bench, worker: Any) -> Any:
    builder = bench.StateGraph(Gathered).add_node("work", worker).add_edge("work", END)
    builder.add_conditional_edges(START, lambda state: [bench.Send("work", {"n": n}) for n in range(state["n"])])
    return builder.compile()


def sends_async(bench: Bench, width: int) -> Trial:
    graph, expected = fanning(bench, _double_async), list(range(0, width * 2, 2))
    return lambda: check(bench.wait(graph.ainvoke({"n": width}))["results"], expected)


def sends_plain(bench: Bench, width: int) -> Trial:
    graph, expected = fanning(bench, double), list(range(0, width * 2, 2))
    return lambda: check(graph.invoke({"n": width})["results"], expected)


class _Results(TypedDict):
    results: Annotated[list[int], operator.add]


def sends_subgraph(bench: Bench, width: int) -> Trial:
    child = bench.StateGraph(Gathered, output_schema=_Results)
    child.add_sequence([("a", add_one), ("b", add_one), ("c", double)]).add_edge(START, "a")
    graph, expected = fanning(bench, child.compile()), list(range(4, width * 2 + 4, 2))
    return lambda: check(graph.invoke({"n": width})["results"], expected)


async def all_at_once(graph: Any, configs: list[Any], steps: int) -> None:
    results = await asyncio.gather(*(graph.ainvoke({"n": 0}, config) for config in configs))
    check(results, [{"n": steps}] * len(configs))


def sleeping_runs(bench: Bench, runs: int) -> Trial:
    """Five steps a run."""

    async def nap(state: Count) -> dict[str, int]:
        await asyncio.sleep(0.01)
        return {"n": state["n"] + 1}

    graph = looping(bench, 5, nap).compile()
    return lambda: bench.wait(all_at_once(graph, [None] * runs, 5))


def _history(bench: Bench, steps: int, length: int, read: Callable[[Any], Any]) -> Trial:
    def reply(state: History) -> dict[str, Any]:
        characters = sum(len(message["content"]) for message in read(state["messages"]))
        return {"n": state["n"] + 1, "messages": [{"role": "assistant", "content": f"read {characters}"}]}

    messages = [{"role": "user", "content": f"message {index} " * 10} for index in range(length)]
    expected: Any = {"n": 0, "messages": list(messages)}
    for _ in range(steps):
        update = reply(expected)
        expected = {"n": update["n"], "messages": expected["messages"] + update["messages"]}
    graph = looping(bench, steps, reply, History).compile()
    return lambda: check(graph.invoke({"n": 0, "messages": messages}, UNLIMITED), expected)


def history_tail(bench: Bench, steps: int) -> Trial:
    return _history(bench, steps, 3000, lambda messages: messages[-3:])


def history_whole(bench: Bench, steps: int) -> Trial:
    return _history(bench, steps, 300, lambda messages: messages)


def start_and_import(bench: Bench, _: int) -> Trial:
    command = [sys.executable, "-c", f"from {bench.graph_module} import StateGraph"]
    return lambda: subprocess.run(command, check=True, cwd=SCRATCH.parent)
