import asyncio

from actorgraph import START, StateGraph


def test_ainvoke_detailed_gives_each_branchs_writes():
    builder = StateGraph().add_node("a", lambda state: {"a": 1}).add_node("b", lambda state: {"b": 2})
    graph = builder.add_parallel_edges(START, ["a", "b"]).compile()
    outcome = asyncio.run(graph.ainvoke_detailed({}))
    assert (outcome.state, outcome.steps) == ({"a": 1, "b": 2}, 1)
    assert outcome.branches == ((1, "a", {"a": 1}), (1, "b", {"b": 2}))
