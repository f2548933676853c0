"""Whether time and memory a unit hold at ten times the size, and what idle things cost."""

import asyncio
import gc
import threading
import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import psutil

from actorgraph import serve
from benchmarks import durable, report, shapes, workloads
from benchmarks.bench import UNLIMITED, Bench, Trial, Workload, check
from benchmarks.measuring import timed, typical_times
from benchmarks.scraping import scrape_series
from benchmarks.workloads import END, START, Count, add_one, chained

HEADINGS = ("Name", "What", "Figure", "At ten times the size", "Ratio", "Target", "Result")
SECONDS = 3.0
MAX_GROWTH = 1.5


@contextmanager
def _tracing() -> Iterator[None]:
    gc.collect()
    tracemalloc.start()
    try:
        yield
    finally:
        tracemalloc.stop()


def _held() -> int:
    gc.collect()
    return tracemalloc.get_traced_memory()[0]


def _peak(trial: Trial) -> int:
    with _tracing():
        trial()
        return tracemalloc.get_traced_memory()[1]


@dataclass(frozen=True)
class Scaling:
    key: str
    title: str
    workload: Workload
    size: int
    units: int | None = None
    """How many units one trial does, if that is not the size."""

    def lines(self, seconds: float) -> Iterator[str]:
        sizes = (self.size, self.size * 10)
        with Bench() as small, Bench() as large:
            trials = [self.workload(small, sizes[0]), self.workload(large, sizes[1])]
            taken = typical_times(trials, seconds, [timed(trial) for trial in trials])
            peaks = [_peak(trial) for trial in trials]
        for what, figures, show in (("time", taken, report.duration), ("peak memory", peaks, report.size)):
            before, after = (figure / (self.units or size) for figure, size in zip(figures, sizes, strict=True))
            title, ratio = f"{self.title}, from {self.size:,}: {what} a unit", after / before
            outcome = (report.times(ratio), f"at most {report.times(MAX_GROWTH)}", report.verdict(ratio <= MAX_GROWTH))
            yield report.line(self.key, title, show(before), show(after), *outcome)


Reading = tuple[str, float, float, Callable[[float], str]]
"""What was read, its figure, the figure that it must stay under, and how to show them."""


@dataclass(frozen=True)
class Cost:
    key: str
    title: str
    read: Callable[[Bench], list[Reading]]

    def lines(self, _: float) -> Iterator[str]:
        with Bench() as bench:
            for what, figure, limit, show in self.read(bench):
                outcome = (f"under {show(limit)}", report.verdict(figure < limit))
                yield report.line(self.key, f"{self.title}: {what}", show(figure), "", "", *outcome)


def build_and_run(bench: Bench, length: int) -> Trial:
    return lambda: workloads.chain_run(bench, length)()


def waiting_run(bench: Bench, runs: int = 2000) -> list[Reading]:
    release, entered = asyncio.Event(), asyncio.Semaphore(0)

    async def wait(state: Count) -> dict[str, int]:
        entered.release()
        await release.wait()
        return {"n": 1}

    async def weigh(graph: Any) -> float:
        before = _held()
        tasks = [asyncio.create_task(graph.ainvoke({"n": 0})) for _ in range(runs)]
        for _ in tasks:
            await entered.acquire()
        held = _held() - before
        release.set()
        check(await asyncio.gather(*tasks), [{"n": 1}] * runs)
        return held / runs

    with _tracing():
        return [("memory", bench.wait(weigh(chained(bench, 1, wait).compile())), 10_000, report.size)]


def idle_actor(bench: Bench, nodes: int = 2000) -> list[Reading]:
    """Actors start on first use, so they are what a first run leaves behind."""
    graph, threads = chained(bench, nodes).compile(), threading.active_count()
    with _tracing():
        check(graph.invoke({"n": 0}, UNLIMITED), {"n": nodes})
        held = _held() / nodes
    started = max(threading.active_count() - threads, 0)
    return [("memory", held, 4000, report.size), ("threads", started / nodes, 0.01, "{:.2f}".format)]


def finished_run(bench: Bench, runs: int = 20_000) -> list[Reading]:
    trial = workloads.short_calls(bench, runs)
    trial()
    with _tracing():
        trial()
        # The limit is under any one object; what is left is the metrics' last batch.
        return [("memory", _held() / runs, 16, report.size)]


def inject_and_remove(bench: Bench, cycles: int = 100_000) -> list[Reading]:
    """Each cycle runs a node of a new name. Tracing so many would take minutes, so this reads the process's size."""
    graph = bench.StateGraph(Count).add_node("first", add_one).add_edge(START, "first").compile()

    def churn(numbers: range) -> None:
        for name in map("node{}".format, numbers):
            with graph.edit() as edit:
                edit.add_node(name, add_one).add_edge("first", name).add_edge(name, END)
            check(graph.invoke({"n": 0}), {"n": 2})
            graph.remove_node(name)

    def gauges(url: str) -> tuple[int, int, int]:
        series = scrape_series(url)
        gc.collect()
        return psutil.Process().memory_info().rss, len(gc.get_objects()), series

    with serve(graph, port=0) as server:
        churn(range(-5000, 0))
        before = gauges(server.url)
        churn(range(cycles))
        memory, objects, series = (late - early for early, late in zip(before, gauges(server.url), strict=True))
    return [
        ("resident memory gained", memory, 1e6, report.size),
        ("objects gained", objects, 1000, "{:,}".format),
        ("metric series gained", series, 1, str),
    ]


# The costs come first, before the large programs leave free memory in which a leak could hide.
ROWS = [
    Cost("churn", "100,000 inject-and-remove cycles", inject_and_remove),
    Cost("waiting-run", "A waiting run", waiting_run),
    Cost("idle-actor", "An idle node actor", idle_actor),
    Cost("finished-run", "A finished run", finished_run),
    Scaling("steps", "Steps", workloads.loop, 5000),
    Scaling("durable-steps", "Durable steps", durable.loop, 200),
    Scaling("nodes", "Nodes, built and run", build_and_run, 500),
    Scaling("fan-out-async", "`Send`s to an async node", workloads.sends_async, 500),
    Scaling("fan-out-plain", "`Send`s to a plain node", workloads.sends_plain, 500),
    Scaling("runs", "Runs at once", workloads.sleeping_runs, 500),
    Scaling("turns", "Durable chat turns", durable.chat, 100),
    Scaling("stored-threads", "Stored threads", shapes.turns_in_a_full_store, 1000, shapes.SAMPLE),
]
