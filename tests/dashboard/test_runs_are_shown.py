import gc
import threading
import weakref
from dataclasses import dataclass

import pytest

from actorgraph import END, START, CircuitBreaker, InMemorySaver, LmdbSaver, RetryPolicy, StateGraph, interrupt
from actorgraph.dashboard import history, recorder

THREAD = {"configurable": {"thread_id": "42"}}
TWICE = RetryPolicy(max_attempts=2, initial_interval=0.01, jitter=False)


def fail(state):
    raise ValueError("no stock")


def test_a_timeline_has_each_attempt_and_who_wrote_what(chain, served):
    outcomes = iter([fail, lambda state: {"price": 3}])
    graph = chain({"quote": (lambda s: next(outcomes)(s), {"retry_policy": TWICE}), "pay": lambda s: {"paid": [1]}})
    client = served(graph)
    graph.invoke({"item": "tea"})
    run = client.newest_timeline()
    assert (run["status"], run["steps"]) == ("done", 2)
    assert [(s["node"], s["attempt"], s["status"], s["error"], s["writes"]) for s in run["spans"]] == [
        ("input", 0, "done", None, [["item", "tea"]]),
        ("quote", 1, "failed", "ValueError: no stock", []),
        ("quote", 2, "done", None, [["price", "3"]]),
        ("pay", 1, "done", None, [["paid", "[1]"]]),
    ]
    assert run["spans"][2]["start"] - run["spans"][2]["ready"] >= 0.009
    assert [event["kind"] for event in client.read("overview")["events"]] == ["retry"]


def test_a_hung_node_shows_its_line_its_queue_and_why(chain, served):
    entered, release = threading.Event(), threading.Event()

    def wait_for_the_bank(state):
        entered.set()
        release.wait(100)

    graph = chain({"pay": (wait_for_the_bank, {"max_concurrency": 1})}, InMemorySaver())
    client = served(graph)
    runs = [graph.start({}, THREAD)]
    try:
        assert entered.wait(60)
        runs.append(graph.start({}, {"configurable": {"thread_id": "43"}}))
        client.until("overview", lambda seen: seen["nodes"][0]["queued"] == 1)
        assert "wait_for_the_bank" in client.read("stacks?node=pay")["stacks"][0]["lines"][0]
        assert "wait_for_the_bank" in client.read("why?thread=42")["why"]
        assert client.read("why?thread=nobody")["kind"] == "unknown"
        assert client.read("health")["live_runs"] == 2
        assert [client.read(f"run?id={run.id}")["spans"][-1]["status"] for run in runs] == ["running", "queued"]
    finally:
        release.set()


def test_a_timeout_ends_its_attempt_although_the_call_goes_on(chain, served):
    release = threading.Event()
    graph = chain({"pay": (lambda state: release.wait(100) and None, {"timeout": 0.05, "retry_policy": TWICE})})
    client = served(graph)
    with pytest.raises(TimeoutError):
        graph.invoke({})
    release.set()
    spans = [span for span in client.newest_timeline()["spans"] if span["node"] == "pay"]
    assert [(span["status"], span["error"].partition(":")[0]) for span in spans] == [("failed", "NodeTimeoutError")] * 2


def test_the_worst_node_comes_first_and_counters_reach_the_charts(chain, served):
    graph = chain({"a": lambda state: None, "b": (fail, {"circuit_breaker": CircuitBreaker(1, 600)})})
    client = served(graph)
    with pytest.raises(ValueError):
        graph.invoke({})
    graph.inject_node("c", lambda state: None)
    seen = client.until("overview", lambda seen: any(e["kind"] == "edit" for e in seen["events"]) and seen)
    assert [(node["name"], node["condition"]) for node in seen["nodes"]] == [
        ("b", "circuit open"),
        ("a", "ok"),
        ("c", "idle"),
    ]
    assert sorted(event["kind"] for event in seen["events"]) == ["circuit", "edit", "failed"]
    assert client.read(f"overview?event={seen['events'][-1]['seq']}")["events"] == []
    client.until("overview", lambda seen: any(each["failures"] for each in seen["samples"]))
    graph.close()
    assert client.request("/healthz").status == 503


@dataclass
class Card:
    number: str
    api_key: str


class Opaque:
    def __repr__(self):
        raise AssertionError("the dashboard must not call this")


@pytest.mark.parametrize(
    ("redact", "shown"),
    [
        (False, 'Card{number: "4242", api_key: [redacted]}'),
        (["Number"], "Card{number: [redacted], api_key: [redacted]}"),
        (lambda key, value: value[-1:] if key == "number" else value, 'Card{number: "2", api_key: [redacted]}'),
        (lambda key, value: 1 / 0, "[redacted]"),
        (True, "[redacted]"),
    ],
)
def test_state_is_redacted(chain, served, redact, shown):
    graph = chain({"pay": lambda state: {"card": Card("4242", "sk-1"), "password": "hunter2"}})
    client = served(graph, redact=redact)
    graph.invoke({})
    assert client.newest_timeline()["spans"][-1]["writes"] == [["card", shown], ["password", "[redacted]"]]


def test_history_is_short_text_and_keeps_no_state_alive(chain, served):
    graph = chain({"a": lambda state: {"big": ["x" * 10**6] * 10**4, "odd": "\ud800", "client": state["client"]}})
    client, opaque = served(graph), Opaque()
    graph.invoke({"client": opaque})
    writes = dict(client.newest_timeline()["spans"][-1]["writes"])
    assert (len(writes["big"]), writes["odd"], writes["client"]) == (160, "\ud800", "<Opaque>")
    reference, opaque = weakref.ref(opaque), None
    gc.collect()
    assert reference() is None


def test_history_is_bounded_and_keeps_failures(chain, served):
    graph = chain({"a": lambda state: fail(state) if state["n"] == 0 else None})
    client = served(graph)
    graph.batch([{"n": 0}], return_exceptions=True)
    for n in range(3 * history.MAX_RUNS):
        graph.invoke({"n": n + 1})
    statuses = [run["status"] for run in client.read("overview")["runs"]]
    assert statuses == ["done"] * history.MAX_RUNS + ["failed"]


def test_a_hot_loop_is_cut_off_and_recording_resumes(served, monkeypatch):
    now = [1e6]
    monkeypatch.setattr(recorder, "monotonic", lambda: now[0])
    builder = StateGraph().add_node("a", lambda state: {"n": state["n"] - 1}).add_edge(START, "a")
    graph = builder.add_conditional_edges("a", lambda state: "a" if state["n"] else END).compile(recursion_limit=9999)
    client = served(graph)
    graph.invoke({"n": 3000})
    graph.invoke({"n": 1})
    seen, run = client.read("overview"), client.newest_timeline()
    assert (len(seen["runs"]), run["status"], len(run["spans"])) == (1, "cut", history.MAX_SPANS)
    assert "sampled" in seen["note"]
    assert seen["nodes"][0]["succeeded"] == 3001
    now[0] += 1
    client.until("overview", lambda seen: graph.invoke({"n": 1}) and seen["runs"][0]["status"] == "done")


def test_a_store_is_shown_without_its_graph(chain, served, tmp_path):
    nodes = {"quote": lambda state: {"price": 3}, "pay": lambda state: {"ok": interrupt({"pay": 3, "token": "t"})}}
    with LmdbSaver(tmp_path) as saver:
        chain(nodes, saver).invoke({"item": "tea"}, THREAD)
    with LmdbSaver(tmp_path, readonly=True) as saver:
        client = served(saver)
        assert client.read("overview")["threads"]["paused"] == 1
        spans = client.newest_timeline()["spans"]
        assert [(s["node"], s["writes"]) for s in spans] == [("input", [["item", "tea"]]), ("quote", [["price", "3"]])]
        assert [node["name"] for node in client.read("graph?run=42")["nodes"]] == [START, "quote", "pay"]
        assert client.read("approvals")["approvals"][0]["text"] == "{pay: 3, token: [redacted]}"
        assert client.read("why?thread=42")["kind"] == "approval"
        assert client.request("/api/run?id=43").status == 404
