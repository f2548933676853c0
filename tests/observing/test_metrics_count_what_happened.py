import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
from prometheus_client import CollectorRegistry, Counter, generate_latest

from actorgraph import (
    START,
    CircuitBreaker,
    CircuitOpenError,
    Command,
    InMemorySaver,
    LmdbSaver,
    RetryPolicy,
    StateGraph,
    interrupt,
)
from actorgraph.testing import FakeClock, kill_metrics_actor
from tests.observing.staging import broken, eventually, idle, samples, single, thread, value


def test_a_scrape_counts_every_run_that_finished_before_it():
    graph = single(idle)
    with ThreadPoolExecutor(4) as callers:
        for round in range(1, 6):
            list(callers.map(graph.invoke, [{}] * 100))
            text = graph.metrics()
            assert value(text, "runs_total", outcome="done") == 100 * round
            assert value(text, "tasks_total", node="work", outcome="succeeded") == 100 * round
            assert value(text, "supersteps_total") == value(text, "node_seconds_count") == 100 * round
            assert value(text, "run_seconds_bucket", le="+Inf") == 100 * round


def test_counts_survive_a_crash_of_the_metrics_actor():
    graph = single(idle)
    graph.invoke({})
    kill_metrics_actor(graph)
    graph.invoke({})
    assert value(graph.metrics(), "runs_total", outcome="done") == 2


def test_faults_are_counted_by_kind():
    policy = {"retry_policy": RetryPolicy(max_attempts=3, initial_interval=0), "circuit_breaker": CircuitBreaker(1)}
    graph = single(broken, clock=FakeClock(), **policy)
    assert value(graph.metrics(), "circuit_state") == 0
    for error in (ConnectionError, CircuitOpenError):
        with pytest.raises(error):
            graph.invoke({})
    text = graph.metrics()
    assert (value(text, "retries_total"), value(text, "circuit_state")) == (2, 2)
    assert (value(text, "tasks_total", outcome="failed"), value(text, "tasks_total", outcome="refused")) == (1, 1)
    assert value(text, "runs_total", outcome="failed") == 2


def test_fallbacks_are_counted():
    builder = StateGraph().add_node("a", broken, fallback="b").add_node("b", idle).add_edge(START, "a")
    (graph := builder.compile()).invoke({})
    assert value(graph.metrics(), "fallbacks_total", node="a") == 1


def test_a_queue_shows_as_depth_and_then_as_wait():
    clock = FakeClock()
    graph = single(idle, clock=clock, mailbox_size=4)
    graph.pause_node("work")
    runs = [graph.start({}) for _ in range(3)]
    text = eventually(graph.metrics, lambda text: value(text, "mailbox_depth") == 3)
    assert [value(text, name) for name in ("live_runs", "node_paused", "mailbox_fill_ratio")] == [3, 1, 0.75]
    clock.advance(2)
    graph.resume_node("work")
    for run in runs:
        run.result(60)
    assert (value(graph.metrics(), "mailbox_depth"), value(graph.metrics(), "mailbox_wait_seconds_sum")) == (0, 6)


def test_open_interrupts_are_read_from_the_store_for_each_graph(tmp_path):
    def asking(saver, name):
        return single(lambda state: {"answer": interrupt("go?")}, saver=saver, graph_name=name)

    with LmdbSaver(tmp_path) as saver:
        for name in ("a", "b"):
            asking(saver, "shop").invoke({}, thread(name))
        asking(saver, "other").invoke({}, thread("c"))
    with LmdbSaver(tmp_path) as saver:
        graph = asking(saver, "shop")
        assert value(graph.metrics(), "open_interrupts") == 2
        graph.invoke(Command(resume="yes"), thread("a"))
        text = graph.metrics()
        assert (value(text, "open_interrupts"), value(text, "threads", status="done")) == (1, 1)
        assert value(text, "store_bytes") == saver.size()
        assert value(text, "commit_seconds_count") > 0


def test_no_label_names_a_run_or_a_thread():
    graph = single(idle, saver=InMemorySaver())
    graph.invoke({}, thread("first"))
    series = {(sample.name, *sample.labels.items()) for sample in samples(graph.metrics())}
    graph.invoke({}, thread("second"))
    assert {(sample.name, *sample.labels.items()) for sample in samples(graph.metrics())} == series
    assert {label for _, *labels in series for label, _ in labels} == {"graph", "node", "outcome", "status", "le"}


def test_a_removed_node_leaves_no_series():
    graph = single(idle)
    graph.inject_node("extra", idle)
    graph.inject_edge("work", "extra")
    graph.invoke({})
    assert value(graph.metrics(), "tasks_total", node="extra", outcome="succeeded") == 1
    graph.remove_node("extra")
    assert "extra" not in graph.metrics()
    assert value(graph.metrics(), "edits_total") == 3


@pytest.mark.parametrize(("name", "label"), [('a"b\\c\nd', 'a"b\\c\nd'), ("节点", "节点"), ("x\ud800", "x\\ud800")])
def test_any_name_can_be_scraped(name, label):
    graph = single(idle, name, graph_name=name)
    graph.invoke({})
    assert value(graph.metrics(), "tasks_total", graph=label, node=label, outcome="succeeded") == 1
    assert msgspec.json.decode(msgspec.json.encode(graph.health()))["nodes"][label]["succeeded"] == 1


@pytest.mark.parametrize("name", ["work", "100% %s %(a)r", '# a} 1\n"\r\u2028'])
def test_reused_text_says_what_a_registry_would(name):
    graph = single(idle, name, InMemorySaver(), graph_name=name)
    for change in (
        lambda: None,
        lambda: graph.invoke({}, thread("t")),
        lambda: graph.invoke({}, thread("u")),
        lambda: graph.inject_node("extra", idle),
        lambda: graph.replace_node("extra", idle, circuit_breaker=CircuitBreaker()),
        lambda: graph.open_circuit("extra"),
        lambda: (graph.remove_node("extra"), graph.inject_node("other", idle, circuit_breaker=CircuitBreaker())),
        lambda: graph.remove_node("other"),
    ):
        change()
        assert graph.metrics() == generate_latest(graph.collector()).decode()
    assert "actorgraph_threads" not in graph.with_config(checkpointer=None).metrics()


def test_graphs_of_one_name_share_the_applications_registry():
    registry = CollectorRegistry()
    Counter("orders", "The application's own.", registry=registry).inc()
    first, second = single(idle), single(idle)
    for graph in (first, second, first, first.with_config(recursion_limit=5)):
        graph.register_metrics(registry)
    second.invoke({})
    text = generate_latest(registry).decode()
    assert "orders_total 1.0" in text
    assert text.count("# TYPE actorgraph_runs_total") == 1
    assert [value(text, "runs_total", graph=name, outcome="done") for name in ("shop", "shop#2")] == [0, 1]
    series = [(sample.name, *sample.labels.items()) for sample in samples(text)]
    assert len(series) == len(set(series))


def test_a_registry_does_not_keep_a_graph_alive():
    registry, graph, kept = CollectorRegistry(), single(idle, saver=InMemorySaver()), single(idle)
    graph.register_metrics(registry)
    kept.register_metrics(registry)
    generate_latest(registry)
    saver = weakref.ref(graph.checkpointer)
    del graph
    eventually(lambda: gc.collect() >= 0 and saver() is None)
    assert {sample.labels["graph"] for sample in samples(generate_latest(registry).decode())} == {"shop#2"}


def test_a_store_that_hangs_on_reads_does_not_hang_a_scrape(monkeypatch):
    monkeypatch.setattr("actorgraph.api.insight.survey.PATIENCE", 0.05)
    mended, scans = threading.Event(), []

    class Stuck(InMemorySaver):
        def scan(self, *arguments):
            scans.append(arguments)
            mended.wait()
            return super().scan(*arguments)

    graph = single(idle, saver=Stuck())
    try:
        for _ in range(3):
            assert value(graph.metrics(), "live_runs") == 0
        assert len(eventually(lambda: scans)) == 1
        assert "a read has taken" in graph.health(slow_after=0).store.why
    finally:
        mended.set()
