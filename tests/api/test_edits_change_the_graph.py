"""Each editing call, between runs."""

import gc
import operator
import threading
import weakref
from typing import Annotated, TypedDict

import pytest

from actorgraph import (
    END,
    START,
    CircuitBreaker,
    CircuitOpenError,
    Command,
    Edge,
    GraphConfigError,
    RetryPolicy,
    StateGraph,
)


class State(TypedDict):
    log: Annotated[list, operator.add]


def says(word):
    return lambda state: {"log": [word]}


def chain(*names, **options):
    builder = StateGraph(State).add_sequence([(name, says(name)) for name in names])
    return builder.add_edge(START, names[0]).compile(**options)


def log(graph):
    return graph.invoke({"log": []})["log"]


def test_a_node_may_come_before_the_edge_that_reaches_it():
    graph = chain("a", "b")
    graph.inject_node("x", says("x"))
    assert (log(graph), graph.version) == (["a", "b"], 2)
    assert "nothing leads to 'x'" in graph.validate()[0]
    graph.inject_edge("a", "x")
    assert (log(graph), graph.version, graph.validate()) == (["a", "b", "x"], 3, [])
    assert [node.origin for node in graph.nodes.values()] == ["compiled", "compiled", "injected"]
    assert "x" in graph.draw_ascii()


def test_an_edit_of_several_calls_is_one_version_and_shows_only_at_its_end():
    graph = chain("a", "b")
    with graph.edit() as edit:
        edit.remove_edge("a", "b").add_edge("a", "x").add_edge("x", "b").add_node("x", says("x"))
        assert log(graph) == ["a", "b"]
    assert (log(graph), graph.version) == (["a", "x", "b"], 2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda edit: edit.add_node("a", says("a")), "already a node named 'a'"),
        (lambda edit: edit.add_edge("a", "bb"), "'bb', which is no node.*'b'"),
        (lambda edit: edit.add_edge("b", "a"), "cycle"),
        (lambda edit: edit.remove_node("a"), "no entry"),
        (lambda edit: edit.remove_node("c"), "'c'"),
        (lambda edit: edit.remove_node("nobody"), "no node 'nobody'"),
        (lambda edit: edit.remove_edge("b", "a"), "no edge from 'b' to 'a'"),
        (lambda edit: edit.replace_node("nobody", says("")), "no node 'nobody'"),
        (lambda edit: edit.replace_node("a", 7), "cannot be called"),
        (lambda edit: edit.add_node("y", says("y"), fallback="nobody"), "'nobody'"),
        (lambda edit: edit.add_node("y", says("y"), retries=3), "retries"),
        (lambda edit: edit.add_subgraph("y", StateGraph(State)), "compile"),
        (lambda edit: edit.add_conditional_edges("a", {"go": "b"}).remove_node("b"), "'b', which is no node"),
    ],
)
def test_a_bad_edit_changes_nothing(change, message):
    graph = chain("a", "b", "c", interrupt_after=["c"])
    before = (graph.version, graph.edges, dict(graph.nodes))
    with pytest.raises(GraphConfigError, match=message), graph.edit() as edit:
        change(edit.add_node("good", says("good")))
    assert (graph.version, graph.edges, dict(graph.nodes)) == before


def test_a_block_that_raises_changes_nothing():
    graph = chain("a")
    with pytest.raises(ZeroDivisionError), graph.edit() as edit:
        edit.add_node("x", says("x")).add_edge("a", 1 / 0)
    assert (list(graph.nodes), graph.version) == (["a"], 1)


def test_misuse_of_an_edit_is_named():
    with chain("a").edit() as edit, pytest.raises(AttributeError, match="add_node"):
        edit.inject_node("x", says("x"))
    with pytest.raises(GraphConfigError, match="after its edit ended"):
        edit.add_node("x", says("x"))


def test_a_list_reused_within_a_block_counts_as_it_was():
    graph, sources = chain("a", "b", "c"), ["a", "b"]
    with graph.edit() as edit:
        edit.add_edge(sources, END)
        sources.append("c")
    assert [edge.source for edge in graph.edges if edge.kind == "join"] == ["a", "b"]


def test_overlapping_blocks_both_apply():
    graph = chain("a")
    with graph.edit() as outer:
        outer.add_edge("a", "x")
        graph.inject_node("x", says("x"))
    assert log(graph) == ["a", "x"]


def test_copies_share_edits_and_the_builder_does_not():
    builder = StateGraph(State).add_node("a", says("a")).add_edge(START, "a")
    graph, sibling = builder.compile(), builder.compile()
    graph.with_config(recursion_limit=5).replace_node("a", says("new"))
    assert (log(graph), log(sibling), log(builder.compile())) == (["new"], ["a"], ["a"])


def test_an_injected_node_has_its_policy_and_the_defaults():
    answers = iter([ConnectionError(), {"log": ["second try"]}])

    def flaky(state):
        if isinstance(answer := next(answers), Exception):
            raise answer
        return answer

    graph = StateGraph(State).set_node_defaults(max_concurrency=3).add_node("a", says("a")).add_edge(START, "a")
    graph = graph.compile()
    graph.inject_node("x", flaky, retry_policy=RetryPolicy(initial_interval=0.001))
    graph.inject_edge("a", "x")
    assert log(graph) == ["a", "second try"]
    assert graph.policy_for("x").max_concurrency == 3


def test_only_a_replacement_closes_the_circuit_and_it_keeps_the_policy():
    graph, breaker = chain("a", "b"), CircuitBreaker(failure_threshold=1, reset_after=3600)
    graph.replace_node("a", lambda state: 1 / 0, circuit_breaker=breaker)
    with pytest.raises(ZeroDivisionError):
        log(graph)
    graph.inject_node("unrelated", says(""))
    with pytest.raises(CircuitOpenError):
        log(graph)
    graph.replace_node("a", says("mended"))
    assert (log(graph), graph.policy_for("a").circuit_breaker) == (["mended", "b"], breaker)


def test_a_subgraph_is_injected_with_or_without_mappers():
    doubler = StateGraph().add_node("double", lambda state: {"n": state["n"] * 2}).add_edge(START, "double").compile()
    graph = chain("a")
    graph.inject_subgraph("same", chain("inner"))
    graph.inject_subgraph("mapped", doubler, lambda state: {"n": len(state["log"])}, lambda out: {"log": [out["n"]]})
    graph.inject_edge("a", "same")
    graph.inject_edge("same", "mapped")
    assert log(graph) == ["a", "inner", 4]


def test_every_kind_of_edge_can_be_removed():
    graph = chain("a", "b", "c")
    plain = graph.edges
    with graph.edit() as edit:
        edit.add_edge(["a", "b"], "c").add_conditional_edges("a", lambda state: "on", {"on": "c"})
        edit.replace_node("c", lambda state: Command(), destinations=[END])
    assert {edge.kind for edge in graph.edges} == {"plain", "join", "conditional", "goto"}
    graph.remove_edge(["b", "a"], "c")
    graph.remove_edge("a", "c")
    graph.remove_edge("c", END)
    assert graph.edges == plain
    graph.remove_node("b")
    assert (graph.edges, log(graph)) == ([Edge(START, "a")], ["a"])


def test_an_edit_may_bring_a_new_key():
    class Totals(TypedDict):
        total: Annotated[int, operator.add]

    graph = chain("a")
    with graph.edit() as edit:
        edit.add_parallel_edges("a", ["x", "y"])
        edit.add_node("x", lambda state: {"total": 1}).add_node("y", lambda state: {"total": 2})
        edit.add_node("z", lambda state: {"log": [state["total"]]}, input_schema=Totals).add_edge(["x", "y"], "z")
    assert log(graph) == ["a", 3]


def test_a_removed_stateful_node_is_stopped():
    stopped = threading.Event()

    class Client:
        def __call__(self, state):
            return {"log": ["client"]}

        def on_stop(self):
            stopped.set()

    graph = chain("a")
    graph.inject_node("x", Client)
    graph.inject_edge("a", "x")
    assert log(graph) == ["a", "client"]
    graph.remove_node("x")
    assert stopped.wait(30)


def test_injecting_and_removing_leaves_no_object_and_no_series():
    graph = chain("a")

    def churn(numbers):
        for name in map("node{}".format, numbers):
            graph.inject_node(name, node := says(name), circuit_breaker=CircuitBreaker(), timeout=3600)
            graph.inject_edge("a", name)
            assert log(graph) == ["a", name]
            if name == "node0":
                assert '"node0"' in graph.metrics()
            graph.remove_node(name)
            yield weakref.ref(node)

    def gauges():
        series = len(graph.metrics().splitlines())
        gc.collect()
        return series, len(gc.get_objects())

    first = list(churn(range(200)))
    series, objects = gauges()
    assert sum(1 for _ in churn(range(200, 3200))) == 3000
    assert gauges()[0] == series
    assert gauges()[1] - objects < 1500  # Under one object for every two cycles.
    assert not any(each() for each in first)
