"""A long life: millions of steps with faults, pauses, edits, retention and scrapes. Exits with 1 unless all is flat."""

import argparse
import asyncio
import gc
import logging
import statistics
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from typing import Any, NamedTuple, TypedDict

import psutil

from actorgraph import (
    END,
    START,
    CircuitBreaker,
    Command,
    RetentionPolicy,
    RetryPolicy,
    StateGraph,
    interrupt,
    serve,
)
from benchmarks import report
from benchmarks.bench import Bench, check, on_thread
from benchmarks.scraping import scrape_series

PHASES, WARM_UP = 10, 2
IDLE_SECONDS = 5.0


class Job(TypedDict):
    n: int
    until: int
    then: str
    """The node to visit after the loop, or END."""


def job(until: int, then: str = END) -> Job:
    return {"n": 0, "until": until, "then": then}


def work(state: Job) -> dict[str, int]:
    return {"n": state["n"] + 1}


async def work_async(state: Job) -> dict[str, int]:
    return {"n": state["n"] + 1}


def broken(state: Job) -> None:
    raise ConnectionError(f"down at {time.monotonic()}")


async def stuck(state: Job) -> None:
    await asyncio.Event().wait()


def _builder() -> StateGraph[Job]:
    builder = StateGraph(Job).add_node(work, circuit_breaker=CircuitBreaker()).add_node(work_async, timeout=600.0)
    for name in ("work", "work_async"):
        builder.add_conditional_edges(name, lambda s, name=name: name if s["n"] < s["until"] else s["then"])
    retry, breaker = RetryPolicy(initial_interval=0.001), CircuitBreaker(failure_threshold=2, reset_after=0.05)
    builder.add_node("flaky", broken, retry_policy=retry, circuit_breaker=breaker, fallback="spare")
    builder.add_node("fatal", broken).add_node(stuck, timeout=0.005, fallback="spare").add_node("spare", work)
    return builder.add_node("ask", lambda state: {"n": state["n"] + interrupt("how many?")}).add_edge(START, "work")


class Service:
    """One graph for the whole soak, used with and without a store. Every result is checked."""

    def __init__(self, bench: Bench) -> None:
        self.bench, self.steps, self.durable_steps, self.numbers = bench, 0, 0, count()
        self.graph = _builder().compile(recursion_limit=10**6)
        self.stored = self.graph.with_config(checkpointer=bench.saver(), retention=RetentionPolicy(keep_last=10))
        self.url = bench.enter_context(serve(self.stored, port=0)).url

    def _expect(self, state: dict[str, Any], steps: int) -> None:
        check(state["n"], steps)
        self.steps += steps

    def round(self) -> None:
        graph = self.graph
        self._expect(graph.invoke(job(10_000)), 10_000)
        self._expect(list(graph.stream(job(2000), stream_mode="values"))[-1], 2000)
        for _ in range(200):
            self._expect(graph.invoke(job(5)), 5)
        background = [graph.start(job(10, then)) for then in ("flaky", "stuck") * 3]
        self.bench.wait(self._overlap())
        for run in background:
            self._expect(run.result(), 11)
        check(type(graph.batch([job(1, "fatal")], return_exceptions=True)[0]), ConnectionError)
        graph.start(job(10**6), start_at="work_async").cancel()
        self._persist()

    async def _overlap(self) -> None:
        runs = (self.graph.ainvoke(job(200), start_at="work_async") for _ in range(50))
        for state in await asyncio.gather(*runs):
            self._expect(state, 200)

    def _persist(self) -> None:
        """Long-lived threads are kept small by retention, and passing ones are deleted."""
        passing = f"passing-{next(self.numbers)}"
        for name in (*(f"lasting-{index}" for index in range(4)), passing):
            check(len(self.stored.invoke(job(19, "ask"), on_thread(name))["__interrupt__"]), 1)
            self._expect(self.stored.invoke(Command(resume=1), on_thread(name)), 20)
            self.durable_steps += 20
        self.stored.delete_thread(passing)

    def meddle(self, stop: threading.Event) -> None:
        """Edit and scrape while the rounds go on."""
        while not stop.wait(0.1):
            self.graph.inject_node(name := f"tool-{next(self.numbers)}", work, timeout=600.0)
            self.graph.replace_node("work", work)
            check(self.graph.invoke(job(1, name))["n"], 2)
            scrape_series(self.url)
            self.graph.remove_node(name)


class Gauges(NamedTuple):
    memory: int
    objects: int
    threads: int
    descriptors: int
    store: int
    series: int
    step_seconds: float
    """Of CPU time, which other work on the machine disturbs far less than the clock."""


def run_phase(service: Service, until: int) -> Gauges:
    stop, times = threading.Event(), []
    with ThreadPoolExecutor(1) as pool:
        meddling = pool.submit(service.meddle, stop)
        try:
            while not times or service.steps < until:
                began, steps = time.process_time(), service.steps
                service.round()
                times.append((time.process_time() - began) / (service.steps - steps))
        finally:
            stop.set()
        meddling.result()
    series, process = scrape_series(service.url), psutil.Process()
    gc.collect()
    usage = (process.memory_info().rss, len(gc.get_objects()), process.num_threads(), process.num_fds())
    return Gauges(*usage, service.bench.disk_bytes(), series, statistics.median(times))


# What each gauge may gain after warm-up: a share of itself, and a fixed amount.
ALLOWED = {
    "memory": (0.05, 0),
    "objects": (0.02, 0),
    "threads": (0, 2),
    "descriptors": (0, 1),
    "store": (0.1, 65_536),
    "series": (0, 0),
    "step_seconds": (0.5, 0),
}


def growing(phases: list[Gauges]) -> Iterator[str]:
    """The gauges whose median over the last three phases is too far above that of the first three."""
    for name, (share, amount) in ALLOWED.items():
        early, late = (statistics.median(getattr(each, name) for each in part) for part in (phases[:3], phases[-3:]))
        if late > early * (1 + share) + amount:
            yield f"{name} grew from {early:g} to {late:g}"


def idle_cpu_seconds() -> float:
    time.sleep(1)
    began = time.process_time()
    time.sleep(IDLE_SECONDS)
    return time.process_time() - began


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--steps", type=int, default=5_000_000)
    steps, phases = parser.parse_args().steps, []
    logging.getLogger("actorgraph").addHandler(logging.NullHandler())  # Logs are rendered, and not shown.
    print(report.heading("Steps", "Memory", "Objects", "Threads", "Descriptors", "Store", "Series", "CPU a step"))
    with Bench() as bench:
        service = Service(bench)
        for phase in range(1, PHASES + 1):
            phases.append(now := run_phase(service, steps * phase // PHASES))
            usage = (report.size(now.memory), f"{now.objects:,}", now.threads, now.descriptors, report.size(now.store))
            print(report.line(f"{service.steps:,}", *usage, now.series, report.duration(now.step_seconds)), flush=True)
        idle = idle_cpu_seconds()
    faults = [*growing(phases[WARM_UP:]), *(["the idle system used the CPU"] if idle > IDLE_SECONDS / 1000 else [])]
    print(f"\n{service.durable_steps:,} durable steps and {service.graph.version - 1:,} edits.")
    print(f"Idle for {IDLE_SECONDS:g} s, still served: {report.duration(idle)} of CPU.")
    print(f"Not flat: {'; '.join(faults)}." if faults else "Flat after warm-up.")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
