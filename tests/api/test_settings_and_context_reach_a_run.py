import asyncio
from dataclasses import dataclass
from typing import TypedDict

import pytest

from actorgraph import (
    GraphConfigError,
    GraphRecursionError,
    Interrupted,
    MemorySaver,
    RetentionPolicy,
    StateGraph,
    TimeoutPolicy,
    interrupt,
)
from tests.small_graphs import Log, chain, counter, says

THREAD = {"configurable": {"thread_id": "t"}}


def test_a_copy_takes_other_options_and_the_original_keeps_its_own():
    graph = chain(Log, says("a"), says("b"))
    options = {"interrupt_before": ["n1"], "interrupt_after": "n1", "recursion_limit": 7}
    gated = graph.with_config(checkpointer=MemorySaver(), retention=RetentionPolicy(keep_last=1), **options)
    assert (gated.interrupt_before, gated.interrupt_after, gated.recursion_limit) == (("n1",), ("n1",), 7)
    assert (graph.interrupt_before, graph.interrupt_after, graph.recursion_limit) == ((), (), 100)
    assert (gated.invoke({}, THREAD), graph.invoke({})) == ({"log": ["a"]}, {"log": ["a", "b"]})
    assert len(list(gated.get_state_history(THREAD))) == 1
    with pytest.raises(GraphConfigError, match="time_travel needs a checkpointer"):
        graph.time_travel("t")


def test_the_latest_limit_wins_whether_it_is_a_config_or_an_option():
    tight = counter(5).with_config({"recursion_limit": 2})
    with pytest.raises(GraphRecursionError):
        tight.invoke({"n": 0})
    assert tight.with_config(recursion_limit=5).invoke({"n": 0})["n"] == 5


def test_a_nodes_timeout_is_its_own_or_the_default():
    builder = StateGraph().add_sequence([("a", says("a")), ("b", says("b"))]).set_entry_point("a")
    graph = builder.set_node_defaults(timeout=9).with_policy("b", timeout=2).compile()
    assert [graph.policy_for(name).timeout for name in "ab"] == [TimeoutPolicy(run_timeout=n) for n in (9, 2)]


@dataclass
class Caller:
    user: str


@pytest.mark.parametrize("schema", [Caller, TypedDict("Caller", {"user": str})])
def test_a_dict_becomes_the_context_schema(schema):
    builder = StateGraph(Log, schema).add_node("a", lambda state, runtime: {"log": [runtime.context]})
    assert builder.set_entry_point("a").compile().invoke({}, context={"user": "ada"})["log"] == [schema(user="ada")]


def test_a_pause_ends_the_events_with_its_questions_and_what_is_next():
    graph = chain(Log, says("a"), lambda state: interrupt("sure?"), checkpointer=MemorySaver(), interrupt_after=["n0"])
    assert list(graph.stream({}, THREAD, stream_mode="events"))[-1] == Interrupted(1, (), ("n1",))
    *_, asked = graph.stream(None, THREAD, stream_mode="events")
    assert (type(asked), asked.next, [each.value for each in asked.interrupts]) == (Interrupted, ("n1",), ["sure?"])


def test_arecover_continues_what_close_cut_short():
    async def work():
        saver, began, may_end = MemorySaver(), asyncio.Event(), asyncio.Event()

        async def first(state):
            began.set()
            await may_end.wait()

        graph = chain(Log, first, says("b"), checkpointer=saver)
        run = await graph.astart({}, THREAD)
        await began.wait()
        await graph.aclose(0)
        await asyncio.gather(run, return_exceptions=True)
        may_end.set()
        return [await run for run in await chain(Log, first, says("b"), checkpointer=saver).arecover()]

    assert asyncio.run(work()) == [{"log": ["b"]}]
