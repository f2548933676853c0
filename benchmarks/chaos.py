"""Puts runs through a graph in which a fifth of calls fail, hang or crash, while its actors are being killed.

    python benchmarks/chaos.py --runs 100000

Exits with 1 if a run is lost, stuck or wrong, or if threads or memory do not return to where they began.
"""

import argparse
import asyncio
import gc
import json
import operator
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from random import Random
from typing import Annotated, Any, TypedDict

import actorgraph as ag
from actorgraph import testing

TIMEOUT, HANG = 0.1, 0.2
STUCK_AFTER, MAX_CALLS = 60.0, 50
THREADS, LOOPS, TASKS_A_LOOP = 8, 2, 50
WARM_UP = 1000
"""Enough runs to fill the store's cache of recent threads, which is bounded."""
SPARE_BLOCKS = 5000
RESUMABLE = (ConnectionError, ag.NodeCrashedError, ag.NodeTimeoutError, ag.NodeHungError, ag.StoreError)


class State(TypedDict):
    n: int
    log: Annotated[list, operator.add]


def expected(n: int) -> State:
    return {"n": n, "log": [f"fetch {n}", f"score {n}", f"score {-n}", f"record {n}"]}


class Chaos:
    def __init__(self, folder: str, seed: int) -> None:
        self.random = Random(seed)
        self.counts: Counter[str] = Counter()
        self.problems: list[str] = []
        self._lock = threading.Lock()
        self.graph, self.nodes = self._build(folder)

    def count(self, what: str) -> None:
        with self._lock:
            self.counts[what] += 1

    def hangs(self) -> bool:
        """Decides the fate of one call."""
        luck = self.random.random()
        fate = "failed" if luck < 0.13 else "crashed" if luck < 0.18 else "hung" if luck < 0.2 else "healthy"
        self.count(f"calls {fate}")
        if fate in ("failed", "crashed"):
            raise ConnectionError if fate == "failed" else SystemExit
        return fate == "hung"

    def plain(self, word: str, state: State) -> dict[str, Any]:
        if self.hangs():
            time.sleep(HANG)
            word = "late"
        return {"log": [f"{word} {state['n']}"]}

    async def score(self, n: int) -> dict[str, Any]:
        await (asyncio.Event().wait() if self.hangs() else asyncio.sleep(0))
        return {"log": [f"score {n}"]}

    def _build(self, folder: str) -> tuple[Any, list[tuple[Any, str]]]:
        retry = ag.RetryPolicy(initial_interval=0.001)
        recorder = ag.StateGraph(State).add_node(
            "record",
            partial(Recorder, self),
            retry_policy=retry,
            timeout=TIMEOUT,
            max_concurrency=32,
            restart_policy=ag.RestartPolicy(max_restarts=10_000, within=0.1, initial_interval=0),
        )
        child = recorder.add_edge(ag.START, "record").compile()
        builder = ag.StateGraph(State).set_node_defaults(retry_policy=retry, timeout=TIMEOUT)
        builder.add_node("fetch", partial(self.plain, "fetch"), max_concurrency=32, fallback="mirror")
        builder.with_policy("fetch", circuit_breaker=ag.CircuitBreaker(1, reset_after=0.005))
        builder.add_node("mirror", partial(self.plain, "fetch"), rate_limit=ag.RateLimit(50, 0.01))
        builder.add_node("score", self.score, max_concurrency=64)
        builder.add_node("child", child, retry_policy=None, timeout=None)
        for source in ("fetch", "mirror"):
            builder.add_conditional_edges(source, lambda s: [ag.Send("score", n) for n in (s["n"], -s["n"])], ["score"])
        graph = builder.add_edge(ag.START, "fetch").add_edge("score", "child").compile(ag.LmdbSaver(folder))
        return graph, [(child, "record"), *((graph, name) for name in graph.nodes)]

    def kill_actors(self, stop: threading.Event) -> None:
        kills = [partial(testing.kill_node_actor, *node) for node in self.nodes]
        kills += [partial(kill, self.graph) for kill in (testing.kill_checkpoint_actor, testing.kill_metrics_actor)]
        while not stop.wait(0.01):
            self.random.choice(kills)()
            self.count("actors killed")

    def calls(self, n: int) -> Iterator[tuple[Any, dict[str, Any]]]:
        """The first call of a run, then those that continue it after it fails."""
        config = {"configurable": {"thread_id": n}}
        yield {"n": n, "log": []}, config
        for _ in range(MAX_CALLS):
            self.count("runs continued after an error")
            snapshot = self.graph.get_state(config)
            yield None if snapshot.values or snapshot.next else {"n": n, "log": []}, config
        self.problems.append(f"run {n} never finished")

    def judge(self, n: int, config: dict[str, Any], outcome: Any) -> bool:
        """Returns whether the run is over."""
        if isinstance(outcome, RESUMABLE):
            return False
        stored = self.graph.get_state(config)
        if outcome == stored.values == expected(n) and not stored.next:
            self.count("runs correct")
        else:
            self.problems.append(f"run {n} gave {outcome!r} and stored {stored.values!r}")
        return True

    def on_a_thread(self, numbers: Iterator[int]) -> None:
        for n in numbers:
            for given, config in self.calls(n):
                try:
                    outcome = self.graph.invoke(given, config, deadline=STUCK_AFTER)
                except Exception as error:
                    outcome = error
                if self.judge(n, config, outcome):
                    break

    async def on_a_task(self, numbers: Iterator[int]) -> None:
        for n in numbers:
            for given, config in self.calls(n):
                try:
                    outcome = await self.graph.ainvoke(given, config, deadline=STUCK_AFTER)
                except Exception as error:
                    outcome = error
                if self.judge(n, config, outcome):
                    break

    async def on_a_loop(self, numbers: Iterator[int]) -> None:
        await asyncio.gather(*(self.on_a_task(numbers) for _ in range(TASKS_A_LOOP)))

    def storm(self, runs: range) -> None:
        numbers, stop = iter(runs), threading.Event()
        with ThreadPoolExecutor(THREADS + LOOPS + 1) as executor:
            killer = executor.submit(self.kill_actors, stop)
            callers = [executor.submit(self.on_a_thread, numbers) for _ in range(THREADS)]
            callers += [executor.submit(asyncio.run, self.on_a_loop(numbers)) for _ in range(LOOPS)]
            try:
                for caller in callers:
                    caller.result()
            finally:
                stop.set()
            killer.result()


class Recorder:
    def __init__(self, chaos: Chaos) -> None:
        self.chaos = chaos

    def on_start(self) -> None:
        self.chaos.count("instances started")

    def on_stop(self) -> None:
        self.chaos.count("instances stopped")

    def __call__(self, state: State) -> dict[str, Any]:
        return self.chaos.plain("record", state)


def at_rest(graph: Any) -> dict[str, int]:
    """Threads and Python's memory blocks, once idle workers have gone."""
    graph.metrics()  # Folds the counts that runs have left for the metrics actor.
    deadline = time.monotonic() + STUCK_AFTER
    while time.monotonic() < deadline and any("worker" in each.name for each in threading.enumerate()):
        time.sleep(0.05)
    gc.collect()
    return {"threads": threading.active_count(), "blocks": sys.getallocatedblocks()}


def run(runs: int, seed: int = 0) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        chaos = Chaos(folder, seed)
        chaos.storm(range(runs + 1, runs + 1 + WARM_UP))
        before, began = at_rest(chaos.graph), time.monotonic()
        del chaos.counts["runs correct"]
        warm = chaos.counts.copy()
        chaos.storm(range(1, runs + 1))
        seconds, after = time.monotonic() - began, at_rest(chaos.graph)
        counts = chaos.counts - warm
        for graph in {graph for graph, _ in chaos.nodes}:
            chaos.problems += [f"run {name} was left unfinished" for name in graph.close()]
        chaos.graph.checkpointer.close()
    checks = {
        "some runs were lost": counts["runs correct"] == runs,
        "threads were left behind": after["threads"] <= before["threads"],
        "memory was left behind": after["blocks"] <= before["blocks"] + SPARE_BLOCKS,
        "instances were not stopped": chaos.counts["instances started"] == chaos.counts["instances stopped"],
    }
    problems = chaos.problems[:20] + [problem for problem, holds in checks.items() if not holds]
    measured = {"seconds": round(seconds, 1), "before": before, "after": after}
    return {"runs": runs, **dict(sorted(counts.items())), **measured, "problems": problems}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    report = run(**vars(parser.parse_args()))
    print(json.dumps(report, indent=2))
    return bool(report["problems"])


if __name__ == "__main__":
    sys.exit(main())
