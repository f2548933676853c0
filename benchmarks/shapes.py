"""Programs of other shapes and sizes than the speed table's, and through the other interfaces."""

import asyncio
import atexit
import gc
import operator
import random
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from itertools import count
from typing import Annotated, Any, TypedDict

import msgspec
import pydantic

from actorgraph import RetentionPolicy
from benchmarks.bench import SCRATCH, UNLIMITED, Bench, Trial, Workload, check, on_thread
from benchmarks.durable import chatting
from benchmarks.workloads import START, Count, add_one, add_one_async, all_at_once, chained, double, fanning, looping

SAMPLE = 100


@dataclass
class AsDataclass:
    n: int
    tags: list[str]


class AsStruct(msgspec.Struct):
    n: int
    tags: list[str]


class AsModel(pydantic.BaseModel):
    n: int
    tags: list[str]


class Loaded(TypedDict):
    n: int
    load: Any


def typed_loop(schema: type) -> Workload:
    def workload(bench: Bench, steps: int) -> Trial:
        builder = bench.StateGraph(schema).add_node("work", lambda state: {"n": state.n + 1}).add_edge(START, "work")
        graph = builder.add_conditional_edges("work", lambda state: "work" if state.n < steps else []).compile()
        return lambda: check(graph.invoke({"n": 0, "tags": ["a", "b"]}, UNLIMITED), {"n": steps, "tags": ["a", "b"]})

    return workload


def root_loop(bench: Bench, steps: int) -> Trial:
    builder = bench.StateGraph(Annotated[int, operator.add]).add_node("work", lambda _: 1).add_edge(START, "work")
    graph = builder.add_conditional_edges("work", lambda n: "work" if n < steps else []).compile()
    return lambda: check(graph.invoke(0, UNLIMITED), steps)


def _carrying(bench: Bench, steps: int, node: Any, schema: Any, state: dict[str, Any], is_durable: bool) -> Trial:
    """A loop beside other keys, which must come back as they went in."""
    # Wrapped, since LangGraph would narrow the state to the type that the node declares.
    graph = looping(bench, steps, lambda state: node(state), schema).compile(bench.saver() if is_durable else None)
    threads = count()
    return lambda: check(graph.invoke(state | {"n": 0}, on_thread(next(threads))), state | {"n": steps})


def many_keys(*, is_durable: bool) -> Workload:
    state = {f"key{index}": index for index in range(300)}
    schema = TypedDict("Wide", dict.fromkeys([*state, "n"], int))
    return lambda bench, steps: _carrying(bench, steps, add_one, schema, state, is_durable)


def carried(make: Callable[[], Any], read: Callable[[Any], Any], *, is_durable: bool = False) -> Workload:
    def node(state: Loaded) -> dict[str, int]:
        return {"n": state["n"] + bool(read(state["load"]))}

    return lambda bench, steps: _carrying(bench, steps, node, Loaded, {"load": make()}, is_durable)


def megabyte_text() -> str:
    return random.Random(0).randbytes(500_000).hex()


def megabyte_of_rows() -> list[dict[str, Any]]:
    return [{"id": index, "text": f"row {index} " * 25, "tags": ["a", "b"]} for index in range(4000)]


def megabyte_of_floats() -> list[list[float]]:
    return [[index / 7 + row for index in range(1536)] for row in range(80)]


def langchain_messages() -> list[Any]:
    from langchain_core.messages import HumanMessage

    return [HumanMessage(f"message {index} " * 10) for index in range(300)]


def own_reducer(bench: Bench, steps: int) -> Trial:
    def merged(table: dict[int, Any], written: dict[int, Any]) -> dict[int, Any]:
        table = dict(table)
        table.update(written)
        return table

    class Table(TypedDict):
        n: int
        table: Annotated[dict[int, Any], merged]

    before, after = ({key: {"seen": [key]} for key in range(-2000, end)} for end in (0, steps))
    builder = looping(
        bench, steps, lambda state: {"n": state["n"] + 1, "table": {state["n"]: after[state["n"]]}}, Table
    )
    graph = builder.compile()
    return lambda: check(graph.invoke({"n": 0, "table": before}, UNLIMITED)["table"], after)


def deep_value() -> Any:
    value: Any = 1
    for depth in range(40):
        value = {"depth": depth, "inner": [value]}
    return value


def innermost(value: Any) -> Any:
    while isinstance(value, dict):
        value = value["inner"][0]
    return value


def rewritten_megabyte(bench: Bench, steps: int) -> Trial:
    rng, threads = random.Random(0), count()
    blobs = [rng.randbytes(1_000_000) for _ in range(steps)]
    builder = looping(bench, steps, lambda state: {"n": state["n"] + 1, "load": blobs[state["n"]]}, Loaded)
    graph = builder.compile(bench.saver())
    return lambda: check(graph.invoke({"n": 0}, on_thread(next(threads))), {"n": steps, "load": blobs[-1]})


def nested_subgraphs(*, is_durable: bool) -> Workload:
    def workload(bench: Bench, calls: int) -> Trial:
        builder, threads = chained(bench, 1), count()
        for _ in range(10):
            builder = chained(bench, 1, builder.compile())
        graph = builder.compile(bench.saver() if is_durable else None)
        return lambda: [check(graph.invoke({"n": n}, on_thread(next(threads))), {"n": n + 1}) for n in range(calls)]

    return workload


def pause_and_resume(bench: Bench, times: int) -> Trial:
    graph, threads = chained(bench, 1, lambda state: {"n": bench.interrupt("n?")}).compile(bench.saver()), count()

    def trial() -> None:
        for n in range(1, times + 1):
            config = on_thread(next(threads))
            check(graph.invoke({"n": 0}, config)["__interrupt__"][0].value, "n?")
            check(graph.invoke(bench.Command(resume=n), config), {"n": n})

    return trial


@cache
def _long_thread(kind: type[Bench], steps: int) -> Any:
    """Slow to make and only ever read, so rows share it."""
    atexit.register((bench := kind()).close)
    graph = looping(bench, steps).compile(bench.saver())
    graph.invoke({"n": 0}, on_thread("long"), durability="async")
    return graph


def newest_state(bench: Bench, steps: int) -> Trial:
    graph = _long_thread(type(bench), steps)
    return lambda: [check(graph.get_state(on_thread("long")).values, {"n": steps}) for _ in range(SAMPLE)]


def recent_history(bench: Bench, steps: int) -> Trial:
    graph, expected = _long_thread(type(bench), steps), list(range(steps, steps - SAMPLE, -1))
    return lambda: check([s.values["n"] for s in graph.get_state_history(on_thread("long"), limit=SAMPLE)], expected)


def chat_state(*, is_named: bool) -> Workload:
    """A thread's newest state is at hand after a run. A checkpoint that is named is read from the store."""

    def workload(bench: Bench, turns: int) -> Trial:
        (graph, said), config = chatting(bench, turns), on_thread("chat")
        for question in said[::2]:
            graph.invoke({"messages": [question]}, config)
        config = graph.get_state(config).config if is_named else config
        return lambda: [check(list(graph.get_state(config).values["messages"]), said) for _ in range(10)]

    return workload


def turns_in_a_full_store(bench: Bench, threads: int) -> Trial:
    """A new turn on each of `SAMPLE` stored threads."""
    graph, rng = chained(bench, 1, add_one_async).compile(bench.async_saver()), random.Random(0)

    async def fill() -> None:
        for first in range(0, threads, 500):
            names = range(first, min(first + 500, threads))
            await asyncio.gather(*(graph.ainvoke({"n": 0}, on_thread(name), durability="exit") for name in names))

    async def turns() -> None:
        for name in rng.sample(range(threads), SAMPLE):
            check(await graph.ainvoke({"n": name}, on_thread(name)), {"n": name + 1})

    gc.disable()  # Filling is not timed, and the collector only slows it.
    try:
        bench.wait(fill())
    finally:
        gc.enable()
    return lambda: bench.wait(turns())


def retained_loop(bench: Bench, steps: int) -> Trial:
    graph, threads = looping(bench, steps).compile(bench.saver(), retention=RetentionPolicy(keep_last=10)), count()
    return lambda: check(graph.invoke({"n": 0}, on_thread(next(threads))), {"n": steps})


def runs_at_once(bench: Bench, runs: int) -> Trial:
    async def nap(state: Count) -> dict[str, int]:
        await asyncio.sleep(0.01)
        return {"n": 1}

    graph = chained(bench, 1, nap).compile()
    return lambda: bench.wait(all_at_once(graph, [None] * runs, 1))


def caller_threads(*, is_durable: bool) -> Workload:
    def workload(bench: Bench, calls: int) -> Trial:
        graph, threads = chained(bench, 3).compile(bench.saver() if is_durable else None), count()
        pool = bench.enter_context(ThreadPoolExecutor(32))

        def call(n: int) -> None:
            check(graph.invoke({"n": n}, on_thread(next(threads))), {"n": n + 3})

        return lambda: list(pool.map(call, range(calls)))

    return workload


def batched(bench: Bench, calls: int) -> Trial:
    graph = chained(bench, 3).compile()
    return lambda: check(graph.batch([{"n": n} for n in range(calls)]), [{"n": n + 3} for n in range(calls)])


def plain_under_ainvoke(bench: Bench, steps: int) -> Trial:
    graph = looping(bench, steps).compile()
    return lambda: check(bench.wait(graph.ainvoke({"n": 0}, UNLIMITED)), {"n": steps})


def streamed(mode: str, *, is_async: bool = False) -> Workload:
    """In `values` and `custom`, the last chunk is the last update."""

    def plain(state: Count, writer: Any) -> dict[str, int]:
        writer(update := add_one(state))
        return update

    del plain.__annotations__["writer"]  # LangGraph hands a writer only to its own type, or to no type.

    def workload(bench: Bench, steps: int) -> Trial:
        graph = looping(bench, steps, add_one_async if is_async else plain).compile()

        async def read() -> list[Any]:
            return [chunk async for chunk in graph.astream({"n": 0}, UNLIMITED, stream_mode=mode)]

        if is_async:
            return lambda: check(bench.wait(read())[-1], {"n": steps})
        return lambda: check(list(graph.stream({"n": 0}, UNLIMITED, stream_mode=mode))[-1], {"n": steps})

    return workload


def streamed_sends(bench: Bench, width: int) -> Trial:
    graph, expected = fanning(bench, double), list(range(0, width * 2, 2))
    return lambda: check(sorted(chunk["work"]["results"][0] for chunk in graph.stream({"n": width})), expected)


def stepped(bench: Bench, steps: int) -> Trial:
    graph = looping(bench, steps).compile()

    def trial() -> None:
        result = graph.step({"n": 0})
        while not result.is_complete:
            result = graph.step(result)
        check(result.state, {"n": steps})

    return trial


def started(bench: Bench, calls: int) -> Trial:
    graph, expected = chained(bench, 3).compile(), [{"n": n + 3} for n in range(calls)]
    return lambda: check([run.result() for run in [graph.start({"n": n}) for n in range(calls)]], expected)


def command_line(bench: Bench, threads: int) -> Trial:
    graph = chained(bench, 1).compile(bench.saver())
    graph.batch([{"n": 0}] * threads, [on_thread(f"thread-{n}") for n in range(threads)])
    command = [sys.executable, "-m", "actorgraph", "threads", str(bench.folder / "store")]
    return lambda: check("thread-0" in subprocess.check_output(command, text=True, cwd=SCRATCH.parent), True)
