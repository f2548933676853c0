import asyncio
import threading
from typing import Annotated, TypedDict

import pytest
from langchain_core.language_models import GenericFakeChatModel

from actorgraph import (
    END,
    Command,
    End,
    Error,
    GraphConfigError,
    InMemorySaver,
    MessagesState,
    NodeEnd,
    NodeStart,
    RouteDispatched,
    Send,
    StateGraph,
    StateUpdate,
    StreamOverflowError,
    get_stream_writer,
)
from tests.small_graphs import WAIT, Log, abreast, chain, counter, says, wired

BUFFER = 1024


def plainly(graph, given, config=None, **options):
    return list(graph.stream(given, config, **options))


def on_a_loop(graph, given, config=None, **options):
    async def collect():
        return [chunk async for chunk in graph.astream(given, config, **options)]

    return asyncio.run(collect())


both_forms = pytest.mark.parametrize("read", [plainly, on_a_loop])


@both_forms
def test_updates_is_the_default_and_values_starts_with_the_input(read):
    graph = chain(Log, says("a"), lambda state: None, says("c"))
    assert read(graph, {}) == [{"n0": {"log": ["a"]}}, {"n1": None}, {"n2": {"log": ["c"]}}]
    assert read(graph, {"log": []}, stream_mode="values") == [{"log": []}, {"log": ["a"]}, {"log": ["a", "c"]}]


@both_forms
def test_a_list_of_modes_tags_each_chunk(read):
    async def speak(state):
        get_stream_writer()("async")

    graph = chain(Log, lambda state, writer: writer("plain"), speak)
    assert read(graph, {}, stream_mode=["custom", "updates"]) == [
        ("custom", "plain"),
        ("updates", {"n0": None}),
        ("custom", "async"),
        ("updates", {"n1": None}),
    ]
    assert graph.invoke({}) == {"log": []}


@both_forms
def test_subgraphs_are_heard_only_when_asked_for(read):
    graph = chain(Log, chain(Log, says("inner")))
    assert len(read(graph, {})) == 1
    ((inner,), chunk), (outer, _) = read(graph, {}, subgraphs=True)
    assert inner.startswith("n0:") and chunk == {"n0": {"log": ["inner"]}} and outer == ()


@both_forms
def test_tasks_pairs_each_start_with_its_result(read):
    start, result = read(chain(Log, says("a")), {"n": 1}, stream_mode="tasks")
    assert (start["name"], start["input"], start["id"]) == ("n0", {"log": [], "n": 1}, result["id"])
    assert (result["result"], result["error"]) == ({"log": ["a"]}, None)


@both_forms
def test_checkpoints_and_debug_follow_what_is_stored(read):
    graph, config = chain(Log, says("a"), checkpointer=InMemorySaver()), {"configurable": {"thread_id": "t"}}
    chunks = read(graph, {"n": 1}, config, stream_mode=["checkpoints", "debug"])
    streamed = [(each["config"], each["values"], tuple(each["next"])) for mode, each in chunks if mode != "debug"]
    assert streamed == [(each.config, each.values, each.next) for each in graph.get_state_history(config)][::-1]
    kinds = [each["type"] for mode, each in chunks if mode == "debug"]
    assert kinds == ["checkpoint", "checkpoint", "task", "task_result", "checkpoint"]


@both_forms
def test_messages_gives_each_new_message_with_its_node(read):
    graph = chain(MessagesState, lambda state: {"messages": [*state["messages"], ("ai", "hello")]})
    ((message, metadata),) = read(graph, {"messages": ["hi"]}, stream_mode="messages")
    assert (message.content, metadata["langgraph_node"]) == ("hello", "n0")


@both_forms
def test_messages_gives_a_chat_models_tokens_and_not_the_whole_again(read):
    model = GenericFakeChatModel(messages=iter(["two words"]))
    graph = chain(MessagesState, lambda state: {"messages": model.invoke(state["messages"])})
    tokens = [token.content for token, _ in read(graph, {"messages": ["hi"]}, stream_mode="messages")]
    assert [token for token in tokens if token] == ["two", " ", "words"]


@both_forms
def test_events_are_typed_and_in_order(read):
    graph = wired(">a").add_conditional_edges("a", lambda state: END).compile()
    events = read(graph, {}, stream_mode="events")
    assert list(map(type, events)) == [StateUpdate, NodeStart, NodeEnd, RouteDispatched, StateUpdate, End]
    assert (events[2].update, events[4].keys, events[5].state) == ({"log": ["a"]}, ("log",), {"log": ["a"]})


@both_forms
def test_a_nodes_events_carry_private_states_that_are_made_only_when_read(read):
    reduced = []

    def extend(log, more):
        reduced.append(more)
        log += more
        return log

    nodes = (lambda state: Command(update={"log": ["a"]}, goto=END), says("b"))
    graph = abreast(TypedDict("State", {"log": Annotated[list, extend]}), *nodes)
    events, calls = read(graph, {"log": ["given"]}, stream_mode="events"), len(reduced)
    graph.invoke({"log": ["given"]})
    assert len(reduced) == 2 * calls
    assert {each.node: each.goto for each in events if type(each) is NodeEnd} == {"n0": (END,), "n1": ()}
    seen = {}
    for event in (each for each in events if isinstance(each, NodeStart | NodeEnd)):
        seen[type(event), event.node] = [*event.state["log"]]
        event.state["log"].append("scribble")
    assert seen == {
        (NodeStart, "n0"): ["given"],
        (NodeStart, "n1"): ["given"],
        (NodeEnd, "n0"): ["given", "a"],
        (NodeEnd, "n1"): ["given", "b"],
    }
    assert events[-1].state == {"log": ["given", "a", "b"]}


def test_a_failure_is_raised_after_the_chunks_that_came_before_it():
    chunks = []
    with pytest.raises(ZeroDivisionError) as raised:
        chunks.extend(chain(Log, says("a"), lambda state: 1 / 0).stream({}, stream_mode=["updates", "events"]))
    assert ("updates", {"n0": {"log": ["a"]}}) in chunks
    assert chunks[-1] == ("events", Error(2, "n1", raised.value))


@pytest.mark.parametrize("mode", ["value", ["values", "update"], []])
def test_an_unknown_mode_is_refused(mode):
    with pytest.raises(GraphConfigError, match="stream_mode"):
        chain(Log, says("a")).stream({}, stream_mode=mode)


@pytest.mark.parametrize("mode", ["custom", "events"])
def test_live_chunks_arrive_while_the_node_still_runs(mode):
    heard = threading.Event()

    def node(state, writer):
        writer("started")
        assert heard.wait(WAIT)

    for chunk in chain(Log, node).stream({}, stream_mode=mode):
        if chunk == "started" or isinstance(chunk, NodeStart):
            heard.set()


def test_a_quick_sibling_is_streamed_before_a_slow_one_ends():
    heard = threading.Event()
    stream = abreast(Log, lambda state: {"n": int(heard.wait(WAIT))}, says("quick")).stream({})
    assert next(stream) == {"n1": {"log": ["quick"]}}
    heard.set()
    assert list(stream) == [{"n0": {"n": 1}}]


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_run_never_gets_more_than_the_buffer_ahead_of_its_reader(is_nested):
    ran = []
    graph = counter(4000, lambda state: ran.append(0) or {"n": len(ran)}, recursion_limit=4000)
    graph = chain(Log, graph) if is_nested else graph
    for taken, _ in enumerate(graph.stream({"n": 0}, subgraphs=is_nested), 1):
        assert len(ran) - taken <= BUFFER + 1
    assert len(ran) == 4000


def test_a_wide_step_never_gets_more_than_the_buffer_ahead_of_its_reader():
    ran = []
    builder = StateGraph(Log).add_node("work", ran.append)
    graph = builder.set_conditional_entry_point(lambda state: [Send("work", n) for n in range(3000)]).compile()
    for taken, _ in enumerate(graph.stream({}, {"max_concurrency": 4}), 1):
        assert len(ran) - taken <= BUFFER


def test_a_plain_nodes_writer_blocks_at_the_limit_and_slows_no_other_run():
    written, full = [], threading.Event()

    def flood(state, writer):
        for n in range(state["n"]):
            writer(n)
            written.append(n)
            if n == BUFFER - 1:
                full.set()

    graph = chain(Log, flood)
    stream = graph.stream({"n": 5000}, stream_mode="custom")
    assert next(stream) == 0 and full.wait(WAIT)
    assert graph.invoke({"n": 0})["n"] == 0
    for taken, chunk in enumerate(stream, 1):
        assert chunk == taken and len(written) <= taken + BUFFER + 1
    assert len(written) == 5000


@both_forms
def test_an_async_nodes_burst_is_kept_whole(read):
    async def burst(state, writer):
        for n in range(3 * BUFFER):
            writer(n)

    assert read(chain(Log, burst), {}, stream_mode="custom") == list(range(3 * BUFFER))


def test_an_async_nodes_endless_burst_raises():
    async def endless(state, writer):
        while True:
            writer(0)

    with pytest.raises(StreamOverflowError, match="'n0'"):
        on_a_loop(chain(Log, endless), {}, stream_mode="custom")


def test_closing_a_stream_stops_its_run():
    ran = []
    graph = chain(Log, says("a"), ran.append)
    stream = graph.stream({})
    next(stream)
    stream.close()
    assert graph.close(WAIT) == ran == []


def test_closing_a_stream_frees_a_blocked_writer():
    ended = threading.Event()

    def flood(state, writer):
        try:
            for n in range(5000):
                writer(n)
        finally:
            ended.set()

    stream = chain(Log, flood).stream({}, stream_mode="custom")
    next(stream)
    stream.close()
    assert ended.wait(WAIT)


def test_closing_an_async_stream_cancels_its_node():
    async def main():
        cancelled = asyncio.Event()

        async def forever(state, writer):
            try:
                writer("started")
                await asyncio.Event().wait()
            finally:
                cancelled.set()

        stream = chain(Log, forever).astream({}, stream_mode="custom")
        await anext(stream)
        await stream.aclose()
        await asyncio.wait_for(cancelled.wait(), WAIT)

    asyncio.run(main())


def test_a_run_is_held_at_the_barrier_after_an_async_nodes_burst():
    async def burst(state, writer):
        for n in range(3 * BUFFER):
            writer(n)

    taken = []
    graph = chain(Log, burst, lambda state: {"n": len(taken)})
    for chunk in graph.stream({}, stream_mode=["custom", "updates"]):
        taken.append(chunk)
    assert taken[-1][1]["n1"]["n"] >= 2 * BUFFER
