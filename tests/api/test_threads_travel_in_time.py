import asyncio
import time

import pytest

from actorgraph import (
    END,
    START,
    CheckpointNotFoundError,
    Command,
    InMemorySaver,
    InvalidUpdateError,
    ResumeError,
    StateGraph,
)
from tests.api.threads import Log, T, abc, asks, before, chain, questions, says, side_by_side, thread


@pytest.fixture
def graph():
    graph = abc()
    graph.invoke({"log": ["in"]}, {**T, "metadata": {"user": "ada"}})
    return graph


def steps(snapshots):
    return [each.metadata["step"] for each in snapshots]


def test_history_is_newest_first_and_can_be_narrowed(graph):
    graph.update_state(T, {"log": ["edit"]})
    history = list(graph.get_state_history(T))
    assert steps(history) == [4, 3, 2, 1, 0, -1]
    assert [each.parent_config for each in history] == [*(each.config for each in history[1:]), None]
    assert steps(graph.get_state_history(T, before=history[1].config, limit=2)) == [2, 1]
    assert steps(graph.get_state_history(T, filter={"source": "loop", "user": "ada"}, limit=3)) == [3, 2, 1]
    assert steps(graph.get_state_history(history[2].config)) == [2]
    assert graph.get_state(history[2].config) == history[2]

    async def read():
        return [each async for each in graph.aget_state_history(T)]

    assert asyncio.run(read()) == history


def test_changing_a_snapshot_changes_nothing_else(graph):
    history = list(graph.get_state_history(T))
    history[1].values["log"].append("scribble")
    graph.get_state(T).values["log"].append("scribble")
    assert (history[0].values["log"], history[2].values["log"]) == (["in", *"abc"], ["in", "a"])
    assert graph.invoke(None, T)["log"] == ["in", *"abc"]


@pytest.mark.parametrize("checkpoint_id", ["000000000099", "0", "nonsense"])
def test_an_unknown_checkpoint_is_an_error(graph, checkpoint_id):
    config = thread(checkpoint_id=checkpoint_id)
    for call in (graph.get_state, lambda c: graph.invoke(None, c), lambda c: graph.update_state(c, {})):
        with pytest.raises(CheckpointNotFoundError):
            call(config)
    with pytest.raises(CheckpointNotFoundError):
        list(graph.get_state_history(config))


def test_the_newer_turn_wins_when_the_clock_steps_back(graph, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1000.0)
    graph.invoke({"log": ["later"]}, T)
    assert graph.get_state(T).values["log"][-4:] == ["later", *"abc"]
    assert steps(graph.get_state_history(T)) == list(range(8, -2, -1))


def test_an_update_acts_as_a_node(graph):
    graph.update_state(T, {"log": ["edit"]}, as_node="a")
    assert graph.get_state(T).next == ("b",)
    graph.update_state(T, None, as_node=END)
    assert graph.get_state(T).next == ()
    with pytest.raises(InvalidUpdateError, match="no node"):
        graph.update_state(T, {}, as_node="z")


def test_standing_in_for_a_paused_task_keeps_its_siblings_work():
    graph = side_by_side(InMemorySaver(), a=says("a"), b=asks("b?"))
    graph.invoke({}, T)
    graph.update_state(T, {"log": ["by hand"]}, as_node="b")
    assert (graph.get_state(T).values["log"], graph.get_state(T).next) == (["a", "by hand"], ())


@pytest.mark.parametrize("as_node", [None, "a"])
def test_an_update_leaves_a_join_that_is_due(as_node):
    builder = StateGraph(Log).add_node("a", says("a")).add_node("b", says("b")).add_node("j", says("j"))
    builder.add_edge(START, "a").add_edge(START, "b").add_edge(["a", "b"], "j")
    graph = builder.compile(InMemorySaver(), interrupt_before=["j"])
    graph.invoke({}, T)
    graph.update_state(T, {"log": ["edit"]}, as_node=as_node)
    assert graph.invoke(None, T)["log"] == ["a", "b", "edit", "j"]


def test_a_replay_asks_again_and_an_old_question_cannot_be_answered():
    graph = chain(InMemorySaver(), a=says("a"), b=asks("ok?"), c=asks("sure?"))
    graph.invoke({}, T)
    graph.invoke(Command(resume="first"), T)
    old = before(graph, "b").config
    with pytest.raises(ResumeError, match="newest"):
        graph.invoke(Command(resume="second"), old)
    assert list(questions(graph.invoke(None, old))) == ["ok?"]
    assert graph.invoke(Command(resume="second"), T)["log"] == ["a", "second"]


def test_fork_from_replaces_values_and_leaves_the_old_timeline_whole(graph):
    old = list(graph.get_state_history(T))
    assert graph.fork_from(before(graph, "b").config, state={"log": ["new"]})["log"] == ["new", "b", "c"]
    assert graph.fork_from(old[-2].config, continue_at="c")["log"] == ["in", "c"]
    assert list(graph.get_state_history(T))[-len(old) :] == old
    with pytest.raises(InvalidUpdateError, match="no checkpoint"):
        graph.fork_from(thread("empty"))


def test_a_fork_has_the_whole_step_limit():
    graph = abc(recursion_limit=3)
    graph.invoke({}, T)
    assert graph.fork_from(T, continue_at="a")["log"] == list("abcabc")


def test_time_travel_follows_the_current_timeline(graph):
    travel = graph.time_travel("t")
    assert steps(travel.steps()) == [-1, 0, 1, 2, 3]
    assert travel.state_at(1) == {"log": ["in", "a"]}
    assert travel.resume_from(1)["log"] == ["in", *"abc"]
    assert [each.metadata["source"] for each in travel.steps()] == ["input", "loop", "loop", "fork", "loop", "loop"]
    with pytest.raises(CheckpointNotFoundError, match="no step 9"):
        travel.state_at(9)


def test_fork_at_copies_a_step_into_a_thread_of_its_own(graph):
    copy = graph.time_travel("t").fork_at(1, 7)
    with pytest.raises(InvalidUpdateError, match="exists"):
        graph.time_travel("t").fork_at(1, "t")
    graph.delete_thread("t")
    assert graph.get_state(copy).next == ("b",)
    graph.update_state(copy, {"log": ["edit"]})
    assert graph.invoke(None, copy)["log"] == ["in", "a", "edit", "b", "c"]
