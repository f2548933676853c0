"""Each incident is staged in a served graph, and one command must name it."""

import json
import signal
import socket
import subprocess
import sys
import threading
import time

import pytest

import actorgraph
from actorgraph import (
    CircuitBreaker,
    InMemorySaver,
    MailboxFullError,
    RestartLimitError,
    RestartPolicy,
    StoreError,
    interrupt,
)
from actorgraph.testing import FakeClock, FaultySaver
from tests.observing.staging import (
    Crashing,
    broken,
    command,
    eventually,
    idle,
    line_of,
    saying,
    single,
    thread,
)


def ask(graph, name, *rest):
    with actorgraph.serve(graph) as server:
        return command(name, server.url, *rest)


def test_a_hung_node():
    clock, release = FakeClock(), threading.Event()

    def search(state):
        release.wait()

    graph = single(search, "search", clock=clock)
    graph.start({}, thread(42))
    try:
        saying(graph, 42, line_of(search, 1))
        clock.advance(600)
        answer, status = ask(graph, "why", 42), ask(graph, "status")
    finally:
        release.set()
    assert f"Thread '42' waits at step 1 for 'search': it has run for 10 min, at {line_of(search, 1)}" in answer.out
    assert (answer.code, status.code) == (0, 1)


def test_an_open_circuit():
    graph = single(broken, "search", clock=FakeClock(), circuit_breaker=CircuitBreaker(1, 12))
    with pytest.raises(ConnectionError):
        graph.invoke({})
    code, out, _ = ask(graph, "status")
    assert code == 1
    assert "Node 'search': its circuit opened after 1 failure (ConnectionError: the supplier is down)" in out
    assert "the next probe is in 12 s; until then its tasks fail with CircuitOpenError" in out


def test_a_full_mailbox():
    release = threading.Event()
    graph = single(lambda state: release.wait() and None, max_concurrency=1, mailbox_size=2)
    try:
        for _ in range(3):
            graph.start({})
        eventually(lambda: graph.health().nodes["work"].waiting == 2)
        with pytest.raises(MailboxFullError):
            graph.invoke({})
        code, out, _ = ask(graph, "status")
    finally:
        release.set()
    assert code == 1
    assert "Node 'work': its mailbox is full with 2 runs, so others fail with MailboxFullError; its one slot" in out


def test_a_restart_loop():
    graph = single(Crashing, clock=FakeClock(), restart_policy=RestartPolicy(max_restarts=2, initial_interval=0))
    for error in (RuntimeError, RuntimeError, RuntimeError, RestartLimitError):
        with pytest.raises(error):
            graph.invoke({})
    answer = ask(graph, "status", "--json")
    node = answer.json["nodes"]["work"]
    assert (answer.code, node["status"], node["restarts"]) == (1, "restart", 3)
    assert "in a restart loop, with more than 2 crashes in 60 s (RuntimeError: bad driver)" in node["why"]


def test_a_failing_store(monkeypatch):
    saver = FaultySaver(InMemorySaver())
    graph = single(idle, saver=saver)
    with saver.fail_commits(OSError("no space left"), times=None):
        with pytest.raises(StoreError):
            graph.invoke({}, thread("t"))
        code, out, _ = ask(graph, "status")
        assert "the store is failing" in graph.why("t")
    assert code == 1
    assert "The store is failing: its last commit failed (OSError: no space left)" in out
    graph.invoke({}, thread("t"))
    code, out, _ = ask(graph, "status")
    assert code == 1 and "degraded" in out and "The store is unsteady" in out and "no space left" in out
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 61)
    answer = ask(graph, "status", "--json")
    assert (answer.code, answer.json["store"]["last_error"]) == (0, "OSError: no space left")
    assert 0 < answer.json["store"]["last_error_at"] <= now()


def test_a_thread_whose_node_is_missing():
    saver = InMemorySaver()
    single(lambda state: interrupt("go?"), "review", saver).invoke({}, thread("t"))
    out = ask(single(idle, "reviewer", saver), "why", "t").out
    assert "Thread 't' cannot go on" in out
    assert "is to run 'review' next, and the graph has no such node" in out


def test_exit_codes_of_live_commands(monkeypatch):
    monkeypatch.delenv("ACTORGRAPH_TOKEN", raising=False)
    with actorgraph.serve(single(idle), token="sesame") as server:
        assert command("status", server.url).code == 3
        assert "needs its token" in command("status", server.url).err
        assert "refused the token from --token" in command("status", server.url, "--token", "wrong").err
        assert "ACTORGRAPH_TOKEN" in command("status", server.url, "--token", "wrong", "--json").json["error"]
        assert command("status", server.url, "--token", "sesame").code == command("status", server.link).code == 0
        monkeypatch.setenv("ACTORGRAPH_TOKEN", "sesame")
        assert command("why", server.url, "--json").json == {"why": "No run is live."}
        assert command("why", server.url, "no body&x=é").code == 4
        assert command("status", f"{server.url}/elsewhere").code == 3
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert "nothing answers" in command("status", f"http://127.0.0.1:{deaf.getsockname()[1]}").err
    assert command("status", "some/folder").code == command("status", "http://").code == command().code == 2


def test_the_demo_serves_traffic_and_stops_cleanly():
    arguments = [sys.executable, "-m", "actorgraph", "demo", "--json", "--seconds", "100"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as demo:
        try:
            url = json.loads("".join(demo.stdout.readline() for _ in range(3)))["url"]
            eventually(lambda: command("status", url, "--json").json["nodes"]["send"]["succeeded"])
        finally:
            demo.send_signal(signal.SIGINT)
        assert (demo.wait(60), demo.stderr.read()) == (0, "")
