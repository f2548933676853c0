import asyncio

import pytest

from actorgraph import (
    START,
    Command,
    GraphConfigError,
    IncompatibleThreadError,
    InMemorySaver,
    LmdbSaver,
    Send,
    StateGraph,
    interrupt,
)
from tests.api.threads import Log, T, asks, before, chain, entries, questions, says, side_by_side

EACH_DURABILITY = pytest.mark.parametrize("durability", ["sync", "async", "exit"])


def three_deep(saver, calls=None):
    inner = chain(i1=says("i1", calls), i2=says("i2", calls), ask=asks("deep?"))
    middle = chain(m1=says("m1", calls), inner=inner, m2=says("m2", calls))
    return chain(saver, o1=says("o1", calls), middle=middle, o2=says("o2", calls))


def innermost(graph):
    snapshot = graph.get_state(T, subgraphs=True)
    while snapshot.tasks[0].state:
        snapshot = snapshot.tasks[0].state
    return snapshot


def line_of(snapshot):
    return {"configurable": {**snapshot.config["configurable"], "checkpoint_id": None}}


@EACH_DURABILITY
def test_a_pause_three_deep_survives_a_restart(tmp_path, durability):
    calls = []
    with LmdbSaver(tmp_path) as saver:
        assert list(questions(three_deep(saver, calls).invoke({}, T, durability=durability))) == ["deep?"]
    graph = three_deep(LmdbSaver(tmp_path), calls)
    assert (innermost(graph).next, innermost(graph).values["log"]) == (("ask",), ["o1", "m1", "i1", "i2"])
    result = graph.invoke(Command(resume="yes"), T, durability=durability)
    assert result["log"] == ["o1", "m1", "i1", "i2", "yes", "m2", "o2"]
    assert calls == ["o1", "m1", "i1", "i2", "m2", "o2"]


def test_parallel_calls_of_one_subgraph_pause_apart():
    child = chain(ask=lambda state: {"log": [interrupt(state["note"])]})
    builder = StateGraph(Log).add_node("child", child)
    builder.add_conditional_edges(START, lambda state: [Send("child", {"note": n}) for n in range(3)], ["child"])
    graph = builder.compile(InMemorySaver())
    ids = questions(graph.invoke({}, T))
    assert [task.state.values["note"] for task in graph.get_state(T, subgraphs=True).tasks] == [0, 1, 2]
    assert list(questions(graph.invoke(Command(resume={ids[2]: "c", ids[0]: "a"}), T))) == [1]
    assert graph.invoke(Command(resume="b"), T)["log"] == list("abc")


def test_graphs_called_in_one_node_each_run_once():
    calls = []
    first, second = chain(a=says("a", calls)), chain(b=says("b", calls), ask=asks("ok?"))

    async def both(state, config):
        return {"log": (await first.ainvoke({}))["log"] + (await second.ainvoke({}, config))["log"]}

    graph = chain(InMemorySaver(), both=both)
    asyncio.run(graph.ainvoke({}, T))
    assert (graph.invoke(Command(resume="yes"), T)["log"], calls) == (["a", "b", "yes"], ["a", "b"])


def test_a_replay_from_a_childs_checkpoint_runs_only_what_follows_it():
    calls = []
    graph = three_deep(InMemorySaver(), calls)
    graph.invoke({}, T)
    point = before(graph, "i2", line_of(innermost(graph))).config
    graph.invoke(Command(resume="first"), T)
    calls.clear()
    assert (list(questions(graph.invoke(None, point))), calls) == (["deep?"], ["i2"])
    assert graph.invoke(Command(resume="second"), T)["log"] == ["o1", "m1", "i1", "i2", "second", "m2", "o2"]


@pytest.mark.parametrize("is_finished", [False, True])
def test_a_fork_from_a_childs_checkpoint_keeps_its_update(is_finished):
    graph = three_deep(InMemorySaver())
    graph.invoke({}, T)
    point = before(graph, "i2", line_of(innermost(graph))).config
    if is_finished:
        graph.invoke(Command(resume="first"), T)
    graph.invoke(None, graph.update_state(point, {"log": ["edit"]}))
    assert graph.invoke(Command(resume="yes"), T)["log"] == ["o1", "m1", "i1", "edit", "i2", "yes", "m2", "o2"]


def test_a_paused_child_can_be_corrected_and_then_answered():
    graph = three_deep(InMemorySaver())
    graph.invoke({}, T)
    graph.update_state(innermost(graph).config, {"log": ["edit"]})
    assert graph.invoke(Command(resume="yes"), T)["log"] == ["o1", "m1", "i1", "i2", "edit", "yes", "m2", "o2"]


def test_a_replay_from_the_parent_starts_the_child_afresh():
    calls = []
    graph = three_deep(InMemorySaver(), calls)
    graph.invoke({}, T)
    calls.clear()
    graph.invoke(None, before(graph, "middle").config)
    assert calls == ["m1", "i1", "i2"]


def test_a_replay_of_one_child_keeps_its_finished_sibling():
    calls = []
    graph = side_by_side(InMemorySaver(), child=chain(a=says("a"), ask=asks("ok?")), other=says("other", calls))
    graph.invoke({}, T)
    graph.invoke(None, before(graph, "a", graph.get_state(T).tasks[0].state).config)
    assert (graph.invoke(Command(resume="yes"), T)["log"], calls) == (["a", "yes", "other"], ["other"])


def counting(checkpointer):
    child = chain(checkpointer, count=says("tick"))
    return chain(InMemorySaver(), call=lambda state: {"note": len(child.invoke({})["log"])})


@EACH_DURABILITY
@pytest.mark.parametrize(("checkpointer", "counts"), [(True, [1, 2, 3]), (None, [1, 1, 1]), (False, [1, 1, 1])])
def test_only_a_child_with_its_own_history_remembers_earlier_calls(checkpointer, counts, durability):
    graph = counting(checkpointer)
    assert [graph.invoke({}, T, durability=durability)["note"] for _ in counts] == counts


def test_parallel_calls_of_a_child_with_its_own_history_take_turns():
    child = chain(True, count=says("tick"))
    builder = StateGraph(Log).add_node("call", lambda item: {"log": [len(child.invoke({})["log"])]})
    builder.add_conditional_edges(START, lambda state: [Send("call", n) for n in range(4)], ["call"])
    assert sorted(builder.compile(InMemorySaver()).invoke({}, T)["log"]) == [1, 2, 3, 4]


def test_parallel_pauses_in_a_child_with_its_own_history_are_refused_by_name():
    child = chain(True, ask=lambda state: {"note": interrupt(state["note"])})
    builder = StateGraph(Log).add_node("call", lambda item: {"log": [child.invoke({"note": item})["note"]]})
    builder.add_conditional_edges(START, lambda state: [Send("call", n) for n in range(2)], ["call"])
    graph = builder.compile(InMemorySaver())
    with pytest.raises(GraphConfigError, match="checkpointer=True"):
        graph.invoke({}, T)


def test_a_new_turn_drops_a_pause_in_a_child_with_its_own_history():
    graph = chain(InMemorySaver(), child=chain(True, ask=asks("ok?")))
    assert questions(graph.invoke({}, T)) != questions(graph.invoke({}, T))
    assert graph.invoke(Command(resume="yes"), T)["log"] == ["yes"]


def test_a_replay_rewinds_a_child_with_its_own_history():
    graph = counting(True)
    points = [graph.invoke({}, T) and before(graph, "call").config for _ in range(3)]
    assert [graph.invoke(None, points[at])["note"] for at in (1, 0, 2)] == [2, 1, 3]
    assert graph.invoke({}, T)["note"] == 4


def test_a_child_with_its_own_history_follows_the_new_timeline_through_pauses():
    child = chain(True, count=says("tick"))

    def call(state):
        return {"note": len(child.invoke({})["log"])}

    graph = chain(InMemorySaver(), first=says("first"), wait=asks("ok?"), call=call)
    for _ in range(2):
        graph.invoke({}, T)
        graph.invoke(Command(resume="yes"), T)
    graph.invoke(None, before(graph, "first").config)
    assert graph.invoke(Command(resume="yes"), T)["note"] == 2


def test_a_child_without_checkpoints_stores_nothing_and_starts_again_after_a_pause():
    calls = []
    graph = chain(InMemorySaver(), child=chain(False, a=says("secret", calls), ask=asks("ok?")))
    graph.invoke({}, T)
    assert not any(b"secret" in value for _, value in entries(graph.checkpointer))
    assert (graph.invoke(Command(resume="yes"), T)["log"], calls) == (["secret", "yes"], ["secret"] * 2)


def test_a_child_commands_its_parent_after_a_pause():
    def leave(state):
        return Command(graph=Command.PARENT, goto=interrupt("where?"), update={"log": ["left"]})

    builder = StateGraph(Log).add_node("child", chain(leave=leave), destinations=("x",)).add_node("x", says("x"))
    graph = builder.add_edge(START, "child").compile(InMemorySaver())
    graph.invoke({"log": ["in"]}, T)
    assert graph.invoke(Command(resume="x"), T)["log"] == ["in", "left", "x"]


def test_a_childs_failure_is_continued_where_it_happened():
    calls, faults = [], [OSError("down")]

    def flaky(state):
        if faults:
            raise faults.pop()

    graph = chain(InMemorySaver(), child=chain(a=says("a", calls), flaky=flaky))
    with pytest.raises(OSError, match="down"):
        graph.invoke({}, T)
    assert (graph.invoke(None, T)["log"], calls) == (["a"], ["a"])


def test_a_streamed_namespace_addresses_the_childs_state():
    graph = three_deep(InMemorySaver())
    namespace = next(ns for ns, chunk in list(graph.stream({}, T, subgraphs=True)) if "i1" in chunk)
    assert [part.partition(":")[0] for part in namespace] == ["middle", "inner"]
    assert "|".join(namespace) == innermost(graph).config["configurable"]["checkpoint_ns"]


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_copy_of_a_thread_has_its_childs_history_as_it_then_was(is_nested):
    child = counting(True)
    graph = chain(InMemorySaver(), child=chain(inner=child) if is_nested else child)
    counts = [graph.invoke({}, T)["note"] for _ in range(3)]
    travel = graph.time_travel("t")
    for turn, snapshot in enumerate(each for each in travel.steps() if each.next == ("child",)):
        copy = travel.fork_at(snapshot.metadata["step"], f"copy-{turn}")
        assert [graph.invoke(given, copy)["note"] for given in (None, {})] == [counts[turn], counts[turn] + 1]


def test_an_answer_for_a_child_that_no_longer_fits_changes_nothing():
    saver = InMemorySaver()
    old, new = (chain(saver, middle=chain(child=chain(**{name: asks("ok?")}))) for name in ("ask", "renamed"))
    old.invoke({}, T)
    stored = entries(saver)
    with pytest.raises(IncompatibleThreadError, match=r"in subgraph 'child'.*'ask'"):
        new.invoke(Command(resume="yes"), T)
    assert entries(saver) == stored
    assert old.invoke(Command(resume="no"), T) == {"log": ["no"]}
