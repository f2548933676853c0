"""The calls that look at a graph's structure."""

import asyncio
import operator
from typing import Annotated, TypedDict

import pytest
from langchain_core.runnables import RunnableLambda

from actorgraph import (
    END,
    START,
    Edge,
    GraphConfigError,
    InMemorySaver,
    InvalidUpdateError,
    Send,
    StateGraph,
    UnknownRouteError,
)


class State(TypedDict):
    n: int
    log: Annotated[list, operator.add]


STATE = {"n": 1, "log": []}


def bump(state):
    return {"n": state["n"] + 1}


def build(router=lambda state: "more" if state["n"] < 3 else "enough", **options):
    builder = StateGraph(State).add_node("a", bump).add_node("b", bump, fallback="spare").add_node("spare", bump)
    builder.add_node("join", bump, timeout=2, destinations=["spare"]).add_parallel_edges(START, ["b", "a"])
    builder.add_edge(["a", "b"], "join").add_conditional_edges("join", router, {"more": "a", "enough": END})
    return builder.compile(**options)


def test_nodes_are_callable_and_read_only():
    graph = build()
    assert list(graph.nodes) == ["a", "b", "spare", "join"]
    assert graph.nodes["a"]({"n": 1}) == {"n": 2}
    assert graph.nodes.get("x") is None
    with pytest.raises(TypeError):
        graph.nodes["x"] = bump


def test_edges_of_every_kind():
    graph = build()
    assert set(graph.edges) == {
        Edge(START, "a"),
        Edge(START, "b"),
        Edge("a", "join", "join", ("a", "b")),
        Edge("b", "join", "join", ("a", "b")),
        Edge("b", "spare", "fallback"),
        Edge("join", "spare", "goto"),
        Edge("join", "a", "conditional", "more"),
        Edge("join", END, "conditional", "enough"),
    }
    assert graph.entry_nodes == graph.upstream_nodes("join") == ["a", "b"]
    assert (graph.upstream_nodes("b"), graph.upstream_nodes(END)) == ([], ["join"])


@pytest.mark.parametrize(
    ("executed", "n", "following", "ends"),
    [
        ([START], 0, ["a", "b"], False),
        (["a"], 0, [], False),
        (["a", "b"], 0, ["join"], False),
        ("join", 0, ["a"], False),
        ("join", 3, [], True),
        (["spare"], 0, [], True),
    ],
)
def test_where_executed_nodes_lead(executed, n, following, ends):
    graph, state = build(), {"n": n, "log": []}
    assert (graph.next_nodes(executed, state), graph.leads_to_end(executed, state)) == (following, ends)


def test_route_dispatches_are_the_routers_choices_alone():
    assert build().route_dispatches(["a", "b", "join"], STATE) == [("join", ["a"])]
    assert build(lambda state: ["enough", Send("b", 1)]).route_dispatches("join", STATE) == [("join", [END, "b"])]
    for call in ("route_dispatches", "next_nodes"):
        with pytest.raises(UnknownRouteError, match="'less'"):
            getattr(build(lambda state: "less"), call)("join", STATE)


def test_a_set_of_targets_does_not_lead_to_the_end():
    graph = build(lambda state: {Send("a", 1), Send("b", 1)})
    assert (graph.next_nodes("join", STATE), graph.leads_to_end("join", STATE)) == (["a", "b"], False)


async def async_router(state):
    return "more"


@pytest.mark.parametrize(
    "router",
    [
        async_router,
        lambda state: [Send("a", {}), Send("a", {})],
        lambda state, config: config["configurable"].get("way", "more"),
        lambda state: state["log"].append("scribble") or "more",
        RunnableLambda(lambda state: "more"),
    ],
)
def test_any_router_can_be_asked_even_inside_a_loop(router):
    async def look():
        return build(router).next_nodes(["join"], STATE)

    assert asyncio.run(look()) == ["a"]
    assert STATE["log"] == []


def test_a_runnable_router_goes_by_its_registered_name():
    router = RunnableLambda(lambda state: "enough")
    registry = {"State": State, "bump": bump, "choose": router}
    assert StateGraph.from_definition(build(router).to_definition(registry), registry).compile().invoke(
        STATE, start_at="join"
    ) == {"n": 2, "log": []}


@pytest.mark.parametrize("call", ["policy_for", "upstream_nodes"])
def test_an_unknown_node_is_named_with_the_nearest(call):
    with pytest.raises(GraphConfigError, match=r"'joinn'.*'join'"):
        getattr(build(), call)("joinn")


def test_policies_gates_and_the_checkpointer():
    plain, gated = build(), build(checkpointer=(saver := InMemorySaver()), interrupt_before=["join"])
    assert (plain.policy_for("b").fallback, plain.policy_for("a").fallback) == ("spare", None)
    assert (plain.can_pause, plain.checkpointer, gated.can_pause, gated.checkpointer) == (False, None, True, saver)


def test_the_schema_is_shown_and_checked():
    graph = build()
    assert graph.state_schema() == {"log": "add", "n": "LastValue"}
    graph.validate_state(STATE)
    for state, key in (({**STATE, "nn": 1}, "nn"), ({**STATE, "n": "one"}, r"\bn\b"), ({"log": []}, r"\bn\b")):
        with pytest.raises(InvalidUpdateError, match=key):
            graph.validate_state(state)


def test_validate_remarks_on_a_repeated_edge():
    graph = build()
    assert graph.validate() == []
    graph.inject_edge(START, "a")
    assert "declared 2 times" in graph.validate()[0]


def test_get_graph_draws_the_newest_version():
    graph = build()
    graph.inject_node("newcomer", bump)
    assert "newcomer" in graph.get_graph().draw_mermaid()


def test_a_graph_with_a_checkpointer_may_be_put_inside_itself():
    graph = build(checkpointer=InMemorySaver())
    graph.inject_subgraph("again", graph)
    assert "subgraph" in graph.with_config(recursion_limit=5).draw_ascii()


def test_an_unknown_option_is_named_with_its_call():
    with pytest.raises(GraphConfigError, match=r"compile.*'strict_channel'.*'strict_channels'"):
        build(strict_channel=True)
    with pytest.raises(GraphConfigError, match=r"with_config\(\) has no option 'name'"):
        build().with_config(name="other")
