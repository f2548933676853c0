import asyncio
import threading

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from actorgraph import START, InMemorySaver, NodeTimeoutError, RetryPolicy, StateGraph, interrupt
from actorgraph.otel import instrument


class Tracing:
    def __init__(self):
        self.exporter, self.provider = InMemorySpanExporter(), TracerProvider()
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.span = self.provider.get_tracer("test").start_as_current_span

    def traced(self, fn, saver=None, **policy):
        graph = StateGraph(name="g").add_node("a", fn, **policy).add_edge(START, "a").compile(saver)
        instrument(graph, self.provider)
        return graph

    def ended(self):
        """Each span's name, its parent's, and its status."""
        spans = self.exporter.get_finished_spans()
        names = {span.context.span_id: span.name for span in spans}
        return [
            (span.name, span.parent and names[span.parent.span_id], span.attributes.get("actorgraph.status"))
            for span in spans
        ]


@pytest.fixture
def tracing():
    return Tracing()


@pytest.mark.parametrize("is_async", [False, True])
def test_spans_nest_from_the_caller_to_the_nodes_client(tracing, is_async):
    def plain(state):
        with tracing.span("client"):
            pass

    async def awaiting(state):
        await asyncio.sleep(0)
        plain(state)

    graph = tracing.traced(awaiting if is_async else plain)
    instrument(graph, tracing.provider)
    with tracing.span("request") as request:
        asyncio.run(graph.ainvoke({})) if is_async else graph.invoke({})
        assert trace.get_current_span() is request
    assert tracing.ended() == [
        ("client", "node a", None),
        ("node a", "run g", "done"),
        ("run g", "request", "done"),
        ("request", None, None),
    ]


def test_each_attempt_has_its_own_span(tracing):
    graph = tracing.traced(lambda state: 1 / 0, retry_policy=RetryPolicy(max_attempts=2, initial_interval=0.001))
    with pytest.raises(ZeroDivisionError):
        graph.invoke({})
    first, second, run = spans = tracing.exporter.get_finished_spans()
    assert [span.attributes["actorgraph.attempt"] for span in (first, second)] == [1, 2]
    assert {(span.status.is_ok, span.attributes["error.type"]) for span in spans} == {(False, "ZeroDivisionError")}
    assert [event.name for event in run.events] == ["NodeRetry", "exception"]


def test_a_pause_is_no_error(tracing):
    tracing.traced(lambda state: interrupt("ok?"), InMemorySaver()).invoke({}, {"configurable": {"thread_id": "t"}})
    assert tracing.ended() == [("node a", "run g", "paused"), ("run g", None, "paused")]
    assert all(span.status.is_ok for span in tracing.exporter.get_finished_spans())


def test_a_call_that_never_returns_still_has_its_span_ended(tracing):
    release = threading.Event()
    with pytest.raises(NodeTimeoutError):
        tracing.traced(lambda state: release.wait(60) and None, timeout=0.01).invoke({})
    assert tracing.ended() == [("node a", "run g", "abandoned"), ("run g", None, "failed")]
    release.set()


def test_a_subgraph_is_traced_under_its_node(tracing):
    inner = StateGraph(name="inner").add_node("b", lambda state: None).add_edge(START, "b").compile()
    tracing.traced(inner).invoke({})
    assert [each[:2] for each in tracing.ended()[:2]] == [("node b", "run inner"), ("run inner", "node a")]


def test_graphs_that_hold_one_another_are_each_traced_once(tracing):
    first, second = (StateGraph(name=n).add_node("a", lambda state: None).add_edge(START, "a").compile() for n in "fs")
    first.inject_node("second", second)
    second.inject_node("first", first)
    instrument(first, tracing.provider)
    second.invoke({})
    assert tracing.ended() == [("node a", "run s", "done"), ("run s", None, "done")]
