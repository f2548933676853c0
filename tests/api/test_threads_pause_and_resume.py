import operator
from typing import Annotated

import pytest
from pydantic import BaseModel

from actorgraph import (
    END,
    START,
    Command,
    EmptyInputError,
    GraphConfigError,
    InMemorySaver,
    InvalidUpdateError,
    LmdbSaver,
    ResumeError,
    RetryPolicy,
    Send,
    SerializationError,
    StateGraph,
    interrupt,
)
from tests.api.threads import Log, T, abc, asks, chain, entries, questions, says, side_by_side, thread

EACH_DURABILITY = pytest.mark.parametrize("durability", ["sync", "async", "exit"])


def test_new_input_starts_a_turn_on_the_same_state():
    graph = abc()
    graph.invoke({"log": ["1"]}, T)
    assert graph.invoke({"log": ["2"]}, T)["log"] == list("1abc2abc")
    assert graph.invoke(None, T)["log"] == list("1abc2abc")
    assert graph.invoke({}, thread("other"))["log"] == list("abc")


def test_an_empty_thread_reads_as_empty_and_cannot_be_continued():
    graph = abc()
    assert (graph.get_state(T).values, list(graph.get_state_history(T))) == ({}, [])
    with pytest.raises(EmptyInputError):
        graph.invoke(None, T)
    with pytest.raises(GraphConfigError, match="thread_id"):
        graph.invoke({})
    assert entries(graph.checkpointer) == []


@EACH_DURABILITY
def test_questions_of_one_node_are_answered_in_order_across_restarts(tmp_path, durability):
    def call(given):
        with LmdbSaver(tmp_path) as saver:
            graph = chain(saver, a=says("a"), form=lambda state: {"log": [interrupt("name?"), interrupt("age?")]})
            return graph.invoke(given, T, durability=durability)

    assert list(questions(call({}))) == ["name?"]
    assert list(questions(call(Command(resume="Ada")))) == ["age?"]
    assert call(Command(resume=0)) == {"log": ["a", "Ada", 0]}


def test_keyed_questions_keep_their_answers_when_the_order_changes():
    order = ["x", "y"]
    graph = chain(InMemorySaver(), form=lambda state: {"note": {key: interrupt(key, key=key) for key in order}})
    graph.invoke({}, T)
    order.reverse()
    assert list(questions(graph.invoke(Command(resume="for x"), T))) == ["y"]
    assert graph.invoke(Command(resume="for y"), T)["note"] == {"x": "for x", "y": "for y"}


@EACH_DURABILITY
def test_parallel_questions_are_answered_by_id_and_a_finished_sibling_runs_once(durability):
    calls = []
    graph = side_by_side(InMemorySaver(), y=asks("y?"), x=asks("x?"), w=says("w", calls))
    ids = questions(graph.invoke({}, T, durability=durability))
    assert (graph.get_state(T).next, graph.get_state(T).values) == (("y", "x"), {"log": ["w"]})
    with pytest.raises(ResumeError, match="several"):
        graph.invoke(Command(resume="which?"), T)
    assert questions(graph.invoke(Command(resume={ids["y?"]: "Y"}), T, durability=durability)) == {"x?": ids["x?"]}
    assert graph.invoke(Command(resume="X"), T, durability=durability) == {"log": ["w", "X", "Y"]}
    assert calls == ["w"]


def test_each_send_and_each_pass_of_a_loop_asks_afresh():
    builder = StateGraph(Log).add_node("fan", says("fan")).add_node("ask", lambda item: {"log": [interrupt(item)]})
    builder.add_edge(START, "fan").add_conditional_edges("fan", lambda state: [Send("ask", 1), Send("ask", 2)])
    builder.add_conditional_edges("ask", lambda state: "fan" if len(state["log"]) < 4 else END)
    graph = builder.compile(InMemorySaver())
    first = questions(graph.invoke({}, T))
    second = questions(graph.invoke(Command(resume={first[2]: "b", first[1]: "a"}), T))
    assert len({*first.values(), *second.values()}) == 4
    assert graph.invoke(Command(resume={second[1]: "c", second[2]: "d"}), T)["log"] == ["fan", *"ab", "fan", *"cd"]


def test_gates_stop_before_and_after():
    graph = abc(interrupt_before=["a"], interrupt_after=["b"])
    assert [graph.invoke(given, T)["log"] for given in ({"log": []}, None, None)] == [[], ["a", "b"], list("abc")]


def test_a_bad_answer_changes_nothing():
    graph = chain(InMemorySaver(), a=asks("ok?"))
    graph.invoke({}, T)
    stored = entries(graph.checkpointer)
    with pytest.raises(ResumeError, match="not open"):
        graph.invoke(Command(resume={"0" * 32: True}), T)
    with pytest.raises(SerializationError, match="an answer"):
        graph.invoke(Command(resume=object()), T)
    with pytest.raises(InvalidUpdateError, match="lgo"):
        graph.invoke(Command(resume=True, update={"lgo": []}), T)
    with pytest.raises(SerializationError, match="note"):
        graph.invoke(Command(resume=True, update={"note": object()}), T)
    assert entries(graph.checkpointer) == stored
    assert graph.invoke(Command(resume=False), T) == {"log": [False]}
    stored = entries(graph.checkpointer)
    with pytest.raises(ResumeError, match="done"):
        graph.invoke(Command(resume=True), T)
    assert entries(graph.checkpointer) == stored


def test_except_exception_does_not_swallow_a_pause():
    def careless(state):
        try:
            return {"log": [interrupt("ok?")]}
        except Exception:
            return {"log": ["swallowed"]}

    assert list(questions(chain(InMemorySaver(), a=careless).invoke({}, T))) == ["ok?"]


def test_an_update_sent_with_an_answer_is_applied_once():
    graph = chain(InMemorySaver(), a=lambda state: {"log": [interrupt(1), interrupt(2)]})
    graph.invoke({}, T)
    graph.invoke(Command(resume="x", update={"log": ["extra"]}), T)
    assert graph.get_state(T).values["log"] == ["extra"]
    assert graph.invoke(Command(resume="y"), T)["log"] == ["extra", "x", "y"]


def test_the_state_can_be_corrected_before_answering():
    graph = chain(InMemorySaver(), a=says("a"), b=lambda state: {"log": [interrupt("ok?"), state["note"]]})
    old = questions(graph.invoke({"note": "draft"}, T))
    graph.update_state(T, {"note": "better"})
    graph.update_state(T, {"note": "best"})
    with pytest.raises(ResumeError, match="not open"):
        graph.invoke(Command(resume={old["ok?"]: "to the draft"}), T)
    assert graph.invoke(Command(resume="yes"), T)["log"] == ["a", "yes", "best"]


def test_resuming_from_inside_the_stream_works():
    graph = chain(InMemorySaver(), a=asks("ok?"))
    results = [graph.invoke(Command(resume="yes"), T) for chunk in graph.stream({}, T) if "__interrupt__" in chunk]
    assert results == [{"log": ["yes"]}]


@EACH_DURABILITY
def test_a_finished_task_is_not_run_again_after_its_sibling_fails(durability):
    calls, faults = [], [OSError("down")]

    def flaky(state):
        if faults:
            raise faults.pop()
        return {"log": ["b"]}

    graph = side_by_side(InMemorySaver(), options={"max_concurrency": 1}, a=says("a", calls), b=flaky)
    with pytest.raises(OSError, match="down"):
        graph.invoke({}, T, durability=durability)
    assert "down" in graph.get_state(T).tasks[1].error
    assert [each.status for each in graph.list_threads()] == ["failed"]
    assert (graph.invoke(None, T)["log"], calls) == (["a", "b"], ["a"])


@EACH_DURABILITY
@pytest.mark.parametrize("source", [START, "a"])
def test_a_router_that_fails_once_does_not_skip_the_rest(source, durability):
    calls, faults = [], [KeyError("once")]

    def router(state):
        if faults:
            raise faults.pop()
        return "b"

    builder = StateGraph(Log).add_node("a", says("a", calls)).add_node("b", says("b")).add_edge(START, "a")
    graph = builder.add_conditional_edges(source, router).compile(InMemorySaver())
    with pytest.raises(KeyError):
        graph.invoke({"log": ["in"]}, T, durability=durability)
    assert (graph.invoke(None, T)["log"], calls) == (["in", "a", "b"], ["a"])


@EACH_DURABILITY
def test_once_survives_a_retry_a_pause_and_a_restart(tmp_path, durability):
    charges, task_ids = [], set()

    def pay(state, runtime):
        task_ids.add(runtime.task_id)
        receipt = runtime.once("charge", lambda: charges.append(1) or ("receipt", len(charges)))
        if runtime.attempt == 1:
            raise OSError("try again")
        return {"log": [receipt, interrupt("ship?")]}

    def call(given):
        builder = StateGraph(Log).add_node(pay, retry_policy=RetryPolicy(initial_interval=0.001)).add_edge(START, "pay")
        with LmdbSaver(tmp_path) as saver:
            return builder.compile(saver).invoke(given, T, durability=durability)

    call({})
    assert call(Command(resume="yes"))["log"] == [("receipt", 1), "yes"]
    assert (len(charges), len(task_ids)) == (1, 1)
    call({})
    assert (len(charges), len(task_ids)) == (2, 2)


class Order(BaseModel):
    count: int = 0
    log: Annotated[list[str], operator.add] = []


def test_a_wrongly_typed_update_is_refused_and_the_old_state_still_reads():
    graph = chain(InMemorySaver(), schema=Order, a=asks("ok?"))
    graph.invoke({"count": 1}, T)
    stored = entries(graph.checkpointer)
    for call in (
        lambda: graph.update_state(T, {"count": "many"}),
        lambda: graph.update_state(T, {"count": "many"}, as_node="a"),
        lambda: graph.invoke({"count": "many"}, T),
        lambda: graph.invoke(Command(resume="yes", update={"count": "many"}), T),
        lambda: graph.fork_from(T, state={"count": "many"}),
    ):
        with pytest.raises((InvalidUpdateError, ValueError), match="count"):
            call()
        assert entries(graph.checkpointer) == stored
    assert graph.invoke(Command(resume="yes"), T) == {"count": 1, "log": ["yes"]}


def test_a_number_serves_as_a_key():
    def node(state, runtime):
        return {"log": [runtime.once(1, lambda: "done"), interrupt("first?"), interrupt("keyed?", key=1)]}

    graph = chain(InMemorySaver(), a=node)
    graph.invoke({}, T)
    assert list(questions(graph.invoke(Command(resume="x"), T))) == ["keyed?"]
    assert graph.invoke(Command(resume="y"), T) == {"log": ["done", "x", "y"]}
