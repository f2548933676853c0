import asyncio
import enum
from typing import Literal

import pytest

from actorgraph import END, START, Command, GraphRecursionError, Send, StateGraph, UnknownRouteError
from tests.small_graphs import Log, chain, counter, logging_nodes, says, wired


def ran(builder, **options):
    return " ".join(builder.compile(**options).invoke({"n": 0})["log"])


@pytest.mark.parametrize(
    ("edges", "order"),
    [
        (">a a>b b>c", "a b c"),
        (">c >a >b", "a b c"),
        (">a a>b a>b", "a b"),
        (">a >b a>j b>b2 b2>j", "a b b2 j"),
        (">a a>j a>b b>j j>k", "a b j k"),
        (">a >b a>j b>b2 b2>j a>k j>k", "a b b2 j k"),
        (">j >a a>j", "a j j"),
    ],
)
def test_plain_edges_run_a_node_once_every_live_branch_has_come(edges, order):
    assert ran(wired(edges)) == order


def test_defer_false_runs_a_node_for_each_arrival():
    assert ran(wired(">a >b a>j b>b2 b2>j", j={"defer": False})) == "a b b2 j j"


def test_deferred_nodes_wait_for_all_other_work_and_go_in_graph_order():
    assert ran(wired(">z >y >a a>b b>c", z={"defer": True}, y={"defer": True})) == "a b c z y"


def test_a_join_does_not_wait_for_a_branch_that_was_not_chosen():
    builder = wired("a>j b>j >x x>y y>z").set_conditional_entry_point(lambda state: "a", ["a", "b"])
    assert ran(builder) == "a x j y z"


def test_conditional_edges_alone_make_no_join():
    def routed(**options):
        builder = wired(">a >b b>b2").add_node("j", says("j"), **options)
        for source in ("a", "b2"):
            builder.add_conditional_edges(source, lambda state: "j", ["j"])
        return builder

    assert ran(routed()) == "a b b2 j j"
    assert ran(routed(defer=True)) == "a b b2 j"


def test_the_head_of_a_loop_is_no_join():
    builder = wired(">a a>head back>head >x x>y y>z")
    builder.add_conditional_edges("head", lambda state: END if "back" in state["log"] else "back", ["back", END])
    assert ran(builder) == "a x head y back z head"


def test_a_join_inside_a_loop_runs_once_a_round():
    builder = wired(">s s>a s>b b>b2 a>j b2>j")
    builder.add_conditional_edges("j", lambda state: END if state["log"].count("j") == 2 else "s", ["s", END])
    assert ran(builder) == "s a b b2 j s a b b2 j"


def test_a_join_waits_for_a_loop_that_can_still_reach_it():
    builder = wired(">a >spin a>j out>j")
    builder.add_conditional_edges("spin", lambda s: "out" if s["log"].count("spin") == 3 else "spin", ["spin", "out"])
    assert ran(builder) == "a spin spin spin out j"


@pytest.mark.parametrize("target", ["j", Send("j", {})])
def test_goto_and_send_never_wait(target):
    builder = wired(">b b>b2 b2>j b>j").add_node("jump", lambda state: Command(goto=target)).set_entry_point("jump")
    assert ran(builder) == "b b2 j j"


def test_an_edge_from_a_list_waits_for_all_and_resets():
    builder = wired(">s s>a s>b b>b2").add_node("j", says("j")).add_edge(["a", "b2"], "j")
    builder.add_conditional_edges("j", lambda state: END if state["log"].count("j") == 2 else "s")
    assert ran(builder) == "s a b b2 j s a b b2 j"


def test_a_half_met_edge_from_a_list_is_reported_as_stranded():
    builder = logging_nodes("a", "b", "j").set_conditional_entry_point(lambda state: "a").add_edge(["a", "b"], "j")
    outcome = builder.compile().invoke_detailed({})
    assert outcome.state == {"log": ["a"]}
    assert outcome.stranded == (("j", ("a",), ("b",)),)


class Choice(enum.StrEnum):
    B = "b"


async def later(state):
    await asyncio.sleep(0)
    return "b"


def annotated(state) -> Literal["b", "c"]:
    return "b"


@pytest.mark.parametrize(
    ("router", "paths", "order"),
    [
        (lambda state: "b", None, "a b"),
        (lambda state: ["c", "b"], ["b", "c"], "a b c"),
        (lambda state: True, {True: "b", False: "c"}, "a b"),
        (lambda state: END, None, "a"),
        (lambda state: [], None, "a"),
        (lambda state: Choice.B, None, "a b"),
        (lambda state: [Send("c", {}), Send("b", {}), "c"], ["b", "c"], "a c c b"),
        (lambda state, config: config["metadata"]["langgraph_node"], {"a": "b", "x": "c"}, "a b"),
        (later, None, "a b"),
        (annotated, None, "a b"),
    ],
)
def test_a_router_chooses(router, paths, order):
    assert ran(logging_nodes("a", "b", "c").set_entry_point("a").add_conditional_edges("a", router, paths)) == order


def commanding(command):
    builder = logging_nodes("b", "c").add_node("a", lambda state: command, destinations=["b", "c"])
    return builder.set_entry_point("a")


def test_goto_adds_to_the_nodes_edges():
    assert ran(commanding(Command(update={"log": ["a"]}, goto="c")).add_edge("a", "b")) == "a b c"
    assert ran(commanding(Command(update={"log": ["a"]}, goto=END))) == "a"


@pytest.mark.parametrize(("route", "order"), [("left", "b"), (["left", "right"], "b c"), ("stop", "")])
def test_a_node_picks_a_labelled_edge(route, order):
    builder = commanding(Command(route=route)).add_conditional_edges("a", {"left": "b", "right": "c", "stop": END})
    assert ran(builder) == order


@pytest.mark.parametrize(
    ("builder", "cause"),
    [
        (commanding(Command(goto="bb")), "'a' leads to 'bb'.*'b'"),
        (commanding(Command(goto=Send("bb", {}))), "'bb'"),
        (commanding(Command(goto=START)), "__start__"),
        (commanding(Command(route="left")), "does not declare"),
        (commanding(Command(route="lefty")).add_conditional_edges("a", {"left": "b"}), "'left'"),
        (commanding(None).add_conditional_edges("a", {"left": "b"}), "chose no route"),
        (commanding(None).add_conditional_edges("a", lambda state: "nowhere"), "'nowhere'"),
        (commanding(None).add_conditional_edges("a", lambda state: None), "Return END"),
        (commanding(None).add_conditional_edges("a", lambda state: "c", ["b"]), "does not declare"),
    ],
)
def test_going_nowhere_is_an_error(builder, cause):
    with pytest.raises(UnknownRouteError, match=cause):
        ran(builder)


def test_sends_fan_out_in_order_and_their_successor_runs_once():
    builder = logging_nodes("sum").add_node("work", lambda word: {"log": [word]}).add_edge("work", "sum")
    builder.set_conditional_entry_point(lambda state: [Send("work", word) for word in "cab"], ["work"])
    assert ran(builder) == "c a b sum"


def test_exactly_the_limit_of_supersteps_may_run():
    assert counter(100).invoke({"n": 0})["n"] == 100
    with pytest.raises(GraphRecursionError, match="100 supersteps"):
        counter(101).invoke({"n": 0})
    assert counter(3, recursion_limit=2).invoke({"n": 0}, {"recursion_limit": 3})["n"] == 3
    with pytest.raises(GraphRecursionError):
        counter(3).with_config(recursion_limit=2).invoke({"n": 0})


def test_a_subgraph_hands_back_its_writes_not_its_state():
    assert chain(Log, says("p"), chain(Log, says("c"), says("d"))).invoke({}) == {"log": ["p", "c", "d"]}


def test_a_subgraph_hands_back_only_the_keys_that_it_wrote():
    builder = StateGraph(Log).add_node("child", chain(Log, says("c"))).add_node("other", lambda state: {"n": 2})
    graph = builder.add_parallel_edges(START, ["child", "other"]).compile()
    assert graph.invoke({"n": 1}) == {"log": ["c"], "n": 2}


def test_a_subgraph_with_no_reducer_hands_back_its_final_value_once():
    child = chain(None, lambda state: {"log": ["first"]}, lambda state: {"log": ["last"]})
    assert chain(Log, child).invoke({"log": ["p"]}) == {"log": ["p", "last"]}


def test_a_subgraph_steers_its_parent():
    child = chain(Log, lambda state: Command(graph=Command.PARENT, update={"log": ["up"]}, goto="b"), says("never"))
    assert ran(logging_nodes("b").add_node("child", child, destinations=["b"]).set_entry_point("child")) == "up b"
    assert child.invoke_detailed({}).goto_parent == ("b",)


def test_many_sends_to_one_source_of_a_join_meet_it_once_and_strand_nothing():
    builder = logging_nodes("a", "work", "j").add_edge(["a", "work"], "j")
    builder.set_conditional_entry_point(lambda state: ["a", *[Send("work", {})] * 3])
    outcome = builder.compile().invoke_detailed({})
    assert (outcome.state["log"], outcome.stranded) == (["a", "work", "work", "work", "j"], ())


@pytest.mark.parametrize(("returned", "order"), [(Send("b", {}), "b"), ([{"log": ["a"]}, Send("c", {})], "a c")])
def test_a_node_may_return_a_send(returned, order):
    assert ran(commanding(returned)) == order
