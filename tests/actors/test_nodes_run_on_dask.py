import operator
import os
import signal
import time
from typing import Annotated, TypedDict

import pytest

from actorgraph import START, Command, InMemorySaver, NodeCrashedError, RetryPolicy, Send, StateGraph, interrupt

dask = pytest.importorskip("dask")
distributed = pytest.importorskip("distributed")


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]


@pytest.fixture(scope="module")
def client():
    dashboard = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, scheduler_kwargs=dashboard
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_a_remote_node_asks_and_steers(client):
    home = os.getpid()

    def ask(state):
        return Command(update={"log": [interrupt("ok?"), os.getpid() != home]}, goto="after")

    builder = StateGraph(State).add_node(ask, executor=client.get_executor(pure=False), destinations=["after"])
    graph = builder.add_node("after", lambda _: {"log": ["after"]}).add_edge(START, "ask").compile(InMemorySaver())
    config = {"configurable": {"thread_id": "t"}}
    assert graph.invoke({}, config)["__interrupt__"][0].value == "ok?"
    assert graph.invoke(Command(resume="yes"), config)["log"] == ["yes", True, "after"]


def test_a_retry_is_not_merged_with_the_attempt_before_it(client, tmp_path):
    def flaky(state):
        if not (tmp_path / "tried").exists():
            (tmp_path / "tried").touch()
            raise ConnectionError
        return {"log": ["ok"]}

    retry = RetryPolicy(max_attempts=2, initial_interval=0.001)
    builder = StateGraph(State).add_node(flaky, executor=client.get_executor(), retry_policy=retry)
    assert builder.add_edge(START, "flaky").compile().invoke({})["log"] == ["ok"]


def test_a_worker_killed_in_mid_run_is_a_failed_attempt(client, tmp_path):
    def square(number, runtime):
        if number == 3 and runtime.attempt == 1:
            (tmp_path / "new").write_text(str(os.getpid()))
            (tmp_path / "new").rename(tmp_path / "pid")
            time.sleep(100)
        return {"log": [number * number]}

    retry = RetryPolicy(initial_interval=0.001, retry_on=NodeCrashedError)
    builder = StateGraph(State).add_node(square, executor=client.get_executor(pure=False), retry_policy=retry)
    builder.add_conditional_edges(START, lambda _: [Send("square", number) for number in range(6)])
    run = builder.compile().start({})
    while not (tmp_path / "pid").exists() and not run.done():
        time.sleep(0.01)
    os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)
    assert run.result(90)["log"] == [0, 1, 4, 9, 16, 25]
