"""What the dashboard costs a graph that does nothing but step: python benchmarks/watching.py

Rounds without a dashboard alternate with rounds in which another process scrapes /metrics and makes the page's
requests, each once a second. With --browser, that process has the real page open in headless Chromium.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from http.client import HTTPConnection
from typing import NamedTuple, TypedDict

import actorgraph
from actorgraph import END, START, InMemorySaver, StateGraph

WARM_UP_SECONDS = 1.0
FLAGS = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync"


class State(TypedDict):
    left: int


class Case(NamedTuple):
    steps: int
    nodes: int = 1
    is_stored: bool = False


CASES = {
    "long runs": Case(1000),
    "short runs": Case(3),
    "stored runs": Case(100, is_stored=True),
    "200 nodes": Case(1000, nodes=200),
}


def countdown(case):
    """A ring of nodes that each take one off, and that is left when nothing remains."""
    names = [f"step{number}" for number in range(case.nodes)]
    builder = StateGraph(State).add_sequence([(name, lambda state: {"left": state["left"] - 1}) for name in names])
    first = names[0]
    builder.add_edge(START, first).add_conditional_edges(names[-1], lambda state: first if state["left"] > 0 else END)
    return builder.compile(InMemorySaver() if case.is_stored else None, recursion_limit=1000)


def steps_per_second(graph, steps, seconds):
    began, runs = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - began) < seconds:
        graph.invoke({"left": steps}, graph.checkpointer and {"configurable": {"thread_id": runs % 50}})
        runs += 1
    return runs * steps / elapsed


def read_for_ever(port, in_browser):
    connection = HTTPConnection("127.0.0.1", port)

    def get(path):
        connection.request("GET", path)
        response = connection.getresponse()
        body = response.read()
        assert response.status == 200, body
        return body

    if in_browser:
        from playwright.sync_api import sync_playwright

        browser = (
            sync_playwright().start().chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS.split())
        )
        page = browser.new_page()
        page.goto(f"http://127.0.0.1:{port}")
        page.wait_for_selector(".node")
    print("ready", flush=True)
    sample = 0
    while True:
        get("/metrics")
        if not in_browser:
            samples = json.loads(get(f"/api/overview?sample={sample}"))["samples"]
            sample = samples[-1]["seq"] if samples else sample
            get("/api/approvals")
        time.sleep(1 - time.time() % 1)


def one_round(case, is_watched, options):
    graph, steps, reader = countdown(case), case.steps, None
    with ExitStack() as stack:
        if is_watched:
            port = stack.enter_context(actorgraph.serve(graph)).port
            command = [sys.executable, __file__, "--read", str(port), *["--browser"] * options.browser]
            reader = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            stack.callback(reader.terminate)
            reader.stdout.readline()
        steps_per_second(graph, steps, WARM_UP_SECONDS)
        rate = steps_per_second(graph, steps, options.seconds)
        if reader and reader.poll() is not None:
            raise SystemExit("the reader failed, so nothing was measured")
        return rate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2.0)
    parser.add_argument("--browser", action="store_true")
    parser.add_argument("--read", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.read:
        read_for_ever(options.read, options.browser)
    print("| Case | Steps a second | Watched | Median drop | Range |\n|---|---|---|---|---|")
    for name, case in CASES.items():
        pairs = [(one_round(case, False, options), one_round(case, True, options)) for _ in range(options.rounds)]
        alone, watched = (statistics.median(rates) for rates in zip(*pairs, strict=True))
        drops = [1 - after / before for before, after in pairs]
        spread = f"{min(drops):.1%} to {max(drops):.1%}"
        print(f"| {name} | {alone:,.0f} | {watched:,.0f} | {statistics.median(drops):.1%} | {spread} |", flush=True)


if __name__ == "__main__":
    main()
