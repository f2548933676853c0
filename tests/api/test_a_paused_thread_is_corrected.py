"""A person corrects the state of a thread that waits for them. That must neither skip nor repeat anything."""

import pytest

from actorgraph import START, Command, InMemorySaver, ResumeError, Send, StateGraph, ToolNode, get_runtime, interrupt
from tests.api.threads import Log, T, asks, chain, questions, says


def fail(state):
    raise ConnectionError


WAYS = {
    "fallback": (fail, {"fallback": "human"}),
    "handler": (fail, {"error_handler": lambda state, error: Command(goto="human"), "destinations": ["human"]}),
}


def guarded(check, options):
    builder = StateGraph(Log).add_node("check", check, **options).add_node("human", asks("pay?"))
    return builder.add_edge(START, "check")


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("way", WAYS)
def test_an_update_does_not_pass_a_check_that_failed(way, durability):
    graph = guarded(*WAYS[way]).add_node("pay", says("paid")).add_edge("check", "pay").compile(InMemorySaver())
    graph.invoke({}, T, durability=durability)
    for note in (1, 2):
        graph.update_state(T, {"note": note})
        assert graph.get_state(T).next == ("human",)
    assert graph.invoke(Command(resume="no"), T) == {"log": ["no"], "note": 2}


def test_an_update_as_the_failed_node_does_stand_in_for_it():
    graph = guarded(*WAYS["fallback"]).add_node("pay", says("paid")).add_edge("check", "pay").compile(InMemorySaver())
    graph.invoke({}, T)
    graph.update_state(T, {"log": ["checked"]}, as_node="check")
    assert graph.invoke(None, T) == {"log": ["checked", "paid"]}


@pytest.mark.parametrize("order", [Command(goto="human"), Command(goto=Send("human", {})), Command(route="ask")])
@pytest.mark.parametrize("is_forked", [False, True])
def test_an_update_keeps_the_task_that_a_node_chose(order, is_forked):
    builder = guarded(lambda state: order, {"destinations": ["human"]})
    graph = (builder.add_conditional_edges("check", {"ask": "human"}) if order.route else builder).compile(
        InMemorySaver()
    )
    graph.invoke({}, T)
    if is_forked:
        graph.fork_from(T)
    graph.update_state(T, {"note": 1})
    assert list(questions(graph.invoke(None, T))) == ["pay?"]
    assert graph.invoke(Command(resume="yes"), T) == {"log": ["yes"], "note": 1}


def test_an_update_does_not_repeat_a_recorded_effect_though_the_next_turn_does():
    paid = []

    def pay(state, runtime):
        runtime.once("pay", lambda: paid.append(1))
        return {"log": [interrupt("ship?")]}

    graph = chain(InMemorySaver(), a=pay)
    for turn in (1, 2):
        graph.invoke({}, T)
        graph.update_state(T, {"note": 1})
        graph.update_state(T, {"note": 2})
        graph.invoke(Command(resume="yes"), T)
        assert len(paid) == turn


def test_an_answer_that_an_update_has_cut_off_is_told_what_to_do():
    graph = chain(InMemorySaver(), a=chain(inner=asks("ok?")))
    graph.invoke({}, T)
    graph.update_state(T, {"note": 1})
    with pytest.raises(ResumeError, match=r"updated.*\nPass None"):
        graph.invoke(Command(resume="yes"), T)


def test_a_key_that_is_used_again_asks_again():
    graph = chain(InMemorySaver(), a=lambda state: {"log": [interrupt(amount, key="approve") for amount in (5, 7000)]})
    graph.invoke({}, T)
    assert list(questions(graph.invoke(Command(resume="yes"), T))) == [7000]
    assert graph.invoke(Command(resume="no"), T) == {"log": ["yes", "no"]}


def test_each_tool_call_has_once_keys_of_its_own():
    paid = []

    def refund(amount: int):
        return [get_runtime().once("pay", lambda: paid.append(amount) or amount), interrupt("more?")]

    calls = [{"id": str(amount), "name": "refund", "args": {"amount": amount}} for amount in (5, 7)]
    graph = StateGraph().add_node(ToolNode([refund])).add_edge(START, "tools").compile(InMemorySaver())
    graph.invoke({"messages": [{"role": "assistant", "tool_calls": calls}]}, T)
    graph.invoke(Command(resume="no"), T)
    replies = graph.invoke(Command(resume="no"), T)["messages"]
    assert ([each.content for each in replies], sorted(paid)) == (['[5, "no"]', '[7, "no"]'], [5, 7])
