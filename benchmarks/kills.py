"""Kills a process at random moments of a run, and checks that each continued run ends as an undisturbed one does.

python benchmarks/kills.py [--kills 500] [--seed 0]
"""

import argparse
import multiprocessing
import operator
import random
import tempfile
import time
from collections import Counter
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Annotated, Any, TypedDict

from actorgraph import END, START, CompiledGraph, InMemorySaver, LmdbSaver, RetentionPolicy, Send, StateGraph

ROUNDS, WIDTH = 4, 3
MODES = [(durability, keep_last) for durability in ("sync", "sync", "async", "exit") for keep_last in (None, 2)]


class State(TypedDict, total=False):
    log: Annotated[list[str], operator.add]
    total: Annotated[int, operator.add]
    round: int


def step(name: str) -> Any:
    """What it writes depends on all before it, so a write that is lost or repeated shows."""
    return lambda state: {"log": [f"{name}:{len(state.get('log', ()))}"], "total": state.get("round", 0) + 1}


def workload(saver: Any, keep_last: int | None = None, rounds: int = ROUNDS) -> CompiledGraph[State]:
    """A loop around a fan-out of subgraphs, each with a subgraph of its own beside a plain node."""
    inner = StateGraph(State).add_sequence([("x", step("x")), ("y", step("y"))]).add_edge(START, "x")
    branch = StateGraph(State).add_node("inner", inner.compile()).add_node("beside", step("beside"))
    branch.add_edge(START, "inner").add_edge(START, "beside")
    builder = StateGraph(State).add_node("plan", step("plan")).add_node("branch", branch.compile())
    builder.add_node("gather", lambda state: {"round": state["round"] + 1, "log": [f"total:{state['total']}"]})
    builder.add_edge(START, "plan").add_edge("branch", "gather")
    builder.add_conditional_edges("plan", lambda state: [Send("branch", {"round": n}) for n in range(WIDTH)])
    builder.add_conditional_edges("gather", lambda state: "plan" if state["round"] < rounds else END)
    return builder.compile(saver, retention=RetentionPolicy(keep_last) if keep_last else None)


def run_to_end(graph: CompiledGraph[State], thread_id: object, durability: Any = "sync") -> Any:
    config = {"configurable": {"thread_id": thread_id}}
    has_begun = graph.get_state(config).metadata is not None
    return graph.invoke(None if has_begun else {"round": 0}, config, durability=durability)


def work(path: str, first: int, finished: Connection) -> None:
    """Run thread after thread, from `first`, and report each result. It ends only by being killed."""
    saver = LmdbSaver(path)
    graphs = {keep_last: workload(saver, keep_last) for _, keep_last in MODES}
    finished.send(None)
    for number in range(first, 10**9):
        durability, keep_last = MODES[number % len(MODES)]
        finished.send(run_to_end(graphs[keep_last], number, durability))


def kill_once(path: str, first: int, delay: float) -> list[Any]:
    """The results that the process reported before it died."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["actorgraph"])
    reader, writer = context.Pipe(duplex=False)
    process = context.Process(target=work, args=(path, first, writer))
    process.start()
    writer.close()
    try:
        reader.recv()
        time.sleep(delay)
    finally:
        process.kill()
        process.join()
    assert process.exitcode == -9, f"the process ended by itself, with {process.exitcode}"
    results = []
    with reader, suppress(EOFError):
        while True:
            results.append(reader.recv())
    return results


def survive(path: str, kills: int, seed: int) -> Counter[str]:
    """Each process continues what the last one left, so one run may be killed many times."""
    rng, tally = random.Random(seed), Counter[str]()
    expected = run_to_end(workload(InMemorySaver()), 0)
    for _ in range(kills):
        results = kill_once(path, tally["runs"], rng.uniform(0, 0.12))
        tally.update(kills=1, runs=len(results), wrong=sum(result != expected for result in results))
        with LmdbSaver(path) as saver:
            graph = workload(saver)
            tally["kills in mid-run"] += any(graph.list_threads("running"))
            for number in range(tally["runs"] - len(results), tally["runs"]):
                tally["lost"] += graph.get_state({"configurable": {"thread_id": number}}).values != expected
    with LmdbSaver(path) as saver:
        tally.update(wrong=int(run_to_end(workload(saver), tally["runs"]) != expected), runs=1)
        saver.check()
    return tally


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as path:
        tally = survive(path, arguments.kills, arguments.seed)
    print(", ".join(f"{name}: {tally[name]}" for name in ("kills", "kills in mid-run", "runs", "wrong", "lost")))
    raise SystemExit(bool(tally["wrong"] or tally["lost"]))


if __name__ == "__main__":
    main()
