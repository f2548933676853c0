"""A person corrects the state of a thread that waits for them. That must neither skip nor repeat anything."""

import random
from typing import Annotated

import pytest

from actorgraph import (
    END,
    START,
    Command,
    EphemeralValue,
    InMemorySaver,
    InvalidUpdateError,
    MessagesState,
    Migration,
    ResumeError,
    Send,
    StateGraph,
    ToolNode,
    get_runtime,
    interrupt,
)
from tests.api.threads import Log, T, asks, chain, questions, says, side_by_side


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


def random_graph(rng, effects):
    """Nodes that ask, fail, jump, fan out, wait and join. Each has an effect, and logs its name and its payload."""
    names = [f"n{index}" for index in range(rng.randint(2, 6))]
    builder = StateGraph(Log).add_edge(START, "n0")
    for at, name in enumerate(names):
        target = rng.choice(names[at + 1 :] or [None])
        kind = rng.choice(["plain", "plain", "goto", "send", "fallback", "router"]) if target else "plain"

        def node(state, runtime, kind=kind, target=target, does_ask=rng.random() < 0.5):  # noqa: B008
            said = f"{runtime.node}{state.get('part', '')}"
            runtime.once("effect", lambda: effects.append(said))
            if does_ask and state.get("part") != 0:
                interrupt(said)
            if kind == "fallback":
                raise ConnectionError
            return Command(update={"log": [said]}, goto=target if kind == "goto" else ())

        options = {"fallback": {"fallback": target}, "goto": {"destinations": [target]}}.get(kind, {})
        builder.add_node(name, node, defer=rng.choice([None, None, None, True, False]), **options)
        if kind in ("send", "router"):
            answer = target if kind == "router" else [Send(target, {"part": part}) for part in range(2)]
            builder.add_conditional_edges(name, lambda state, answer=answer: answer, [target])
        sources = rng.sample(names[:at], min(at, rng.choice([1, 1, 2])))
        for source in [sources] if len(sources) > 1 and rng.random() < 0.4 else sources:
            builder.add_edge(source, name)
    return builder.compile(InMemorySaver())


def answer_to_the_end(seed, updates):
    effects = []
    graph = random_graph(random.Random(seed), effects)
    result = graph.invoke({}, T)
    while "__interrupt__" in result:
        for _ in range(updates):
            graph.update_state(T, {"note": 1})
        asked = graph.invoke(None, T)["__interrupt__"]
        result = graph.invoke(Command(resume={each.id: "yes" for each in asked}), T)
    return result["log"], sorted(effects)


@pytest.mark.parametrize("seed", range(150))
def test_an_update_that_nothing_reads_changes_nothing(seed):
    assert answer_to_the_end(seed, updates=1 + seed % 2) == answer_to_the_end(seed, updates=0)


@pytest.mark.parametrize("seed", range(150, 250))
def test_updates_and_forks_apply_each_write_once(seed):
    graph, rng, edits = random_graph(random.Random(seed), []), random.Random(seed), []
    result = graph.invoke({}, T)
    while "__interrupt__" in result:
        for _ in range(rng.randint(1, 2)):
            edits.append(f"edit{len(edits)}")
            point = graph.update_state(T, {"log": edits[-1:]})
        if rng.random() < 0.5:
            graph.invoke(Command(resume={each.id: "no" for each in graph.invoke(None, T)["__interrupt__"]}), T)
        asked = (graph.fork_from(point) if rng.random() < 0.5 else graph.invoke(None, point))["__interrupt__"]
        result = graph.invoke(Command(resume={each.id: "yes" for each in asked}), T)
    assert sorted(result["log"]) == sorted(answer_to_the_end(seed, updates=0)[0] + edits)


def test_a_router_sees_the_correction_and_a_deferred_node_waits_again():
    builder = StateGraph(Log).add_sequence([("a", says("a")), ("b", says("b"))]).add_edge(START, "a")
    builder.add_node("last", asks("done?"), defer=True).add_edge("a", "last").add_node("more", says("more"))
    graph = builder.add_conditional_edges("b", lambda state: state.get("note", END), ["more", END]).compile(
        InMemorySaver()
    )
    graph.invoke({}, T)
    graph.update_state(T, {"note": "more"})
    graph.invoke(None, T)
    assert graph.invoke(Command(resume="yes"), T)["log"] == ["a", "b", "more", "yes"]


def test_a_node_in_a_loop_keeps_its_recorded_effect():
    paid = []

    def pay(state, runtime):
        runtime.once("pay", lambda: paid.append(len(state["log"])))
        return {"log": [interrupt("again?")]}

    builder = StateGraph(Log).add_node(pay).add_edge(START, "pay")
    graph = builder.add_conditional_edges("pay", lambda state: state["log"][-1], ["pay", END]).compile(InMemorySaver())
    graph.invoke({}, T)
    graph.invoke(Command(resume="pay"), T)
    graph.update_state(T, {"note": 1})
    graph.invoke(Command(resume=END), T)
    assert paid == [0, 1]


def test_a_correction_lies_over_what_a_finished_sibling_wrote():
    class State(MessagesState):
        note: str

    calls = []

    def draft(state):
        calls.append(1)
        return {"messages": {"role": "assistant", "content": "wrong", "id": "m"}, "note": "wrong"}

    builder = StateGraph(State).add_node(draft).add_node("ask", lambda state: interrupt("ok?") and None)
    graph = builder.add_parallel_edges(START, ["draft", "ask"]).compile(InMemorySaver())
    graph.invoke({}, T)
    graph.update_state(T, {"messages": {"role": "assistant", "content": "right", "id": "m"}, "note": "right"})
    result = graph.invoke(Command(resume="yes"), T)
    assert ([each.content for each in result["messages"]], result["note"], calls) == (["right"], "right", [1])


def test_a_corrected_subgraph_hands_back_each_write_once():
    graph = chain(InMemorySaver(), sub=side_by_side(a=says("a"), ask=asks("ok?")))
    graph.invoke({}, T)
    graph.update_state(graph.get_state(T).tasks[0].state, {"log": ["edit"]})
    assert graph.invoke(Command(resume="yes"), T)["log"] == ["a", "edit", "yes"]


def test_a_correction_keeps_what_was_written_for_the_paused_step_alone():
    class State(Log):
        hint: Annotated[str, EphemeralValue]

    write, read = lambda state: {"hint": "psst"}, lambda state: {"log": [interrupt("ok?"), state["hint"]]}
    graph = chain(InMemorySaver(), State, write=write, read=read)
    graph.invoke({}, T)
    graph.update_state(T, {"log": ["edit"]})
    assert graph.invoke(Command(resume="yes"), T) == {"log": ["edit", "yes", "psst"]}


def test_a_correction_keeps_a_task_that_a_caller_added():
    graph = guarded(says("checked"), {"destinations": ["extra"]}).add_node("extra", asks("extra?"))
    graph = graph.add_edge("check", "human").compile(InMemorySaver())
    graph.invoke({}, T)
    graph.invoke(Command(goto="extra"), T)
    graph.update_state(T, {"note": 1})
    assert questions(graph.invoke(None, T)).keys() == {"pay?", "extra?"}


def test_standing_in_for_one_approval_leaves_the_other_to_be_given():
    builder = StateGraph(Log).add_node("legal", asks("legal?")).add_node("money", asks("money?"))
    builder.add_node("ship", says("shipped")).add_parallel_edges(START, ["legal", "money"]).add_edge("legal", "ship")
    graph = builder.compile(InMemorySaver())
    graph.invoke({}, T)
    edited = graph.update_state(T, {"log": ["by hand"]}, as_node="legal")
    assert (graph.get_state(T).next, graph.get_state(edited).values) == (("money",), {"log": ["by hand"]})
    assert graph.invoke(Command(resume="yes"), T)["log"] == ["by hand", "yes", "shipped"]


def test_standing_in_for_a_fanned_out_node_keeps_its_finished_tasks():
    builder = StateGraph(Log).add_node("work", lambda part: {"log": [interrupt("?") if part == 1 else part]})
    builder.add_conditional_edges(START, lambda state: [Send("work", part) for part in range(3)])
    graph = builder.compile(InMemorySaver())
    graph.invoke({}, T)
    graph.update_state(T, {"log": ["by hand"]}, as_node="work")
    assert graph.invoke(None, T)["log"] == [0, 2, "by hand"]


def test_an_approval_of_what_a_subgraph_asked_before_its_correction_does_not_count():
    graph = chain(InMemorySaver(), sub=chain(pay=lambda state: {"log": [interrupt(f"pay {state['note']}?")]}))
    old = questions(graph.invoke({"note": 5}, T))["pay 5?"]
    graph.update_state(graph.get_state(T).tasks[0].state, {"note": 5000})
    assert list(questions(graph.invoke(Command(resume={old: "yes"}), T))) == ["pay 5000?"]


@pytest.mark.parametrize("kept", [["pay"], ["pay", "ask"]])
def test_striking_out_or_moving_a_tool_call_repeats_no_other(kept):
    paid = []

    def pay():
        get_runtime().once("pay", lambda: paid.append(1))

    def ask():
        return interrupt("sure?")

    def calling(names):
        calls = [{"id": name, "name": name, "args": {}} for name in names]
        return {"messages": [{"role": "assistant", "tool_calls": calls}]}

    graph = StateGraph().add_node(ToolNode([pay, ask])).add_edge(START, "tools").compile(InMemorySaver())
    graph.invoke(calling(["ask", "pay"]), T)
    graph.update_state(T, calling(kept))
    graph.invoke(None, T)
    assert paid == [1]


@pytest.mark.parametrize("migrations", [{}, {1: Migration(rename_nodes={"old": "new"})}])
def test_a_thread_can_be_corrected_after_its_last_node_is_gone(migrations):
    saver = InMemorySaver()
    chain(saver, old=says("a"), ask=asks("ok?")).invoke({}, T)
    options = {"version": 1 + len(migrations), "migrations": migrations}
    graph = chain(saver, options=options, new=says("a"), ask=asks("ok?"))
    graph.update_state(T, {"note": 1})
    assert "after update_state" in graph.why("t")
    assert graph.invoke(Command(resume="yes"), T) == {"log": ["a", "yes"], "note": 1}


def charged_beside_a_question(calls):
    def charge(state):
        calls.append(1)
        return {"log": ["charged"], "note": 100}

    graph = side_by_side(InMemorySaver(), charge=charge, q=asks("ok?"))
    graph.invoke({}, T)
    return graph


GOING_BACK = {
    "fork_from": lambda graph, point: graph.fork_from(point) and T,
    "replay": lambda graph, point: graph.invoke(None, point, durability="exit") and T,
    "update": lambda graph, point: graph.update_state(point, None) and T,
    "fork_at": lambda graph, point: graph.time_travel("t").fork_at(1, "copy"),
    "twice": lambda graph, point: graph.fork_from(point) and graph.fork_from(T) and T,
}


@pytest.mark.parametrize("way", GOING_BACK)
@pytest.mark.parametrize("as_node", [None, "charge"])
def test_going_back_to_a_correction_keeps_it_and_doubles_nothing(way, as_node):
    graph = charged_beside_a_question(calls := [])
    point = graph.update_state(T, {"log": ["edit"], "note": 5}, as_node)
    graph.invoke(Command(resume="first"), T)
    config = GOING_BACK[way](graph, point)
    graph.invoke(None, config)
    assert graph.invoke(Command(resume="yes"), config) == {"log": ["charged", "edit", "yes"], "note": 5}
    assert calls == [1]


def test_an_update_with_an_answer_lies_over_what_a_finished_sibling_set():
    graph = charged_beside_a_question([])
    assert graph.invoke(Command(resume="yes", update={"note": 5}), T) == {"log": ["charged", "yes"], "note": 5}


def test_mending_what_a_router_failed_on_runs_no_node_again():
    calls = []
    builder = StateGraph(Log).add_node("a", says("a", calls)).add_edge(START, "a")
    graph = builder.add_conditional_edges("a", lambda state: state["note"]).compile(InMemorySaver())
    with pytest.raises(KeyError):
        graph.invoke({}, T)
    graph.update_state(T, {"note": END})
    assert (graph.invoke(None, T)["log"], calls) == (["a"], ["a"])


@pytest.mark.parametrize(("update", "as_node", "note"), [({"note": 3}, None, 3), (None, END, 2)])
def test_a_conflict_of_writes_can_be_settled(update, as_node, note):
    graph = side_by_side(InMemorySaver(), a=lambda state: {"note": 1}, b=lambda state: {"note": 2})
    with pytest.raises(InvalidUpdateError):
        graph.invoke({}, T)
    graph.update_state(T, update, as_node)
    assert graph.invoke(None, T)["note"] == note


def test_a_send_that_carries_the_state_keeps_its_effect_and_a_new_one_has_its_own():
    paid = []

    def pay(payload, runtime):
        runtime.once("pay", lambda: paid.append(payload["to"]))
        interrupt("ok?")

    def fan_out(state):
        return [Send("pay", {**state, "to": each}) for each in state["note"]]

    graph = StateGraph(Log).add_node(pay).add_conditional_edges(START, fan_out).compile(InMemorySaver())
    graph.invoke({"note": "ab"}, T)
    graph.update_state(T, {"note": "bc"})
    graph.invoke(None, T)
    assert sorted(paid) == ["a", "b", "c"]


def test_the_one_question_left_after_standing_in_can_be_answered_at_once():
    graph = side_by_side(InMemorySaver(), p=asks("p?"), q=asks("q?"))
    graph.invoke({}, T)
    graph.update_state(T, {"note": 1})
    graph.update_state(T, {"log": ["by hand"]}, as_node="p")
    assert graph.invoke(Command(resume="yes"), T)["log"] == ["by hand", "yes"]


def test_a_migration_never_sees_a_paused_step_without_its_finished_writes():
    saver = charged_beside_a_question([]).checkpointer
    options = {"version": 2, "migrations": {1: Migration(lambda values: {"note": values["note"] * 100})}}
    graph = side_by_side(saver, options=options, charge=says("again"), q=asks("ok?"))
    assert (graph.check_threads(), graph.get_state(T).values["note"]) == ([], 10_000)
    assert graph.invoke(Command(resume="yes"), T) == {"log": ["charged", "yes"], "note": 10_000}


@pytest.mark.parametrize(("removed", "log"), [("c", ["a", "c", "yes", "p", "j"]), ("p", ["a", "c", "yes", "j"])])
def test_a_join_that_loses_a_source_during_a_pause_still_runs(removed, log):
    builder = StateGraph(Log).add_node("ask", asks("ok?"))
    for name in "acpj":
        builder.add_node(name, says(name))
    builder.add_parallel_edges(START, ["a", "c"]).add_edge("a", "ask").add_edge("ask", "p")
    graph = builder.add_edge(["a", "c", "p"], "j").compile(InMemorySaver())
    graph.invoke({}, T)
    graph.remove_node(removed)
    assert graph.invoke(Command(resume="yes"), T)["log"] == log


@pytest.mark.parametrize("names", ["a", "ab"])
def test_an_update_at_an_input_checkpoint_takes_the_inputs_place(names):
    graph = side_by_side(InMemorySaver(), **{name: says(name) for name in names})
    graph.invoke({}, T)
    graph.invoke({"log": ["second"]}, T)
    point = next(graph.get_state_history(T, filter={"source": "input"}))
    assert graph.invoke(None, graph.update_state(point.config, {"log": ["edit"]}))["log"] == [*names, "edit"]
