from functools import partial
from typing import Literal

import pytest

from actorgraph import END, START, Command, GraphConfigError, StateGraph, ToolNode
from tests.small_graphs import Log, logging_nodes, says, wired


def test_every_fault_is_reported_at_once():
    builder = wired(">fetch fetch>a a>b b>a").add_edge("fetch", "fetsh").add_node("island", says(""))
    with pytest.raises(GraphConfigError) as raised:
        builder.compile(interrupt_before=["nobody"])
    assert isinstance(raised.value, ValueError) and len(raised.value.faults) == 4
    for words in ("Did you mean 'fetch'", "nothing leads to 'island'", "cycle of 'a', 'b'", "'nobody'"):
        assert words in str(raised.value)


@pytest.mark.parametrize(
    ("builder", "cause"),
    [
        (StateGraph(Log), "no entry"),
        (logging_nodes("a"), "no entry"),
        (wired(">a").add_edge("ghost", "a"), "starts at 'ghost'"),
        (wired(">a").add_edge(END, "a"), "starts at '__end__'"),
        (wired(">a").add_edge("a", START), "leads to '__start__'"),
        (wired(">a").add_edge(["a", "ghost"], END), "'ghost'"),
        (wired(">a").add_conditional_edges("a", len, {1: "ghost"}), "'ghost'"),
        (wired(">a").add_conditional_edges("ghost", len), "'ghost'"),
        (wired(">a", a={"destinations": ["ghost"]}), "'ghost'"),
        (wired(">a", a={"fallback": "ghost"}), "'ghost'"),
        (wired(">a").add_node("b", lambda state, writer: None, executor="process"), "asks for 'writer'"),
        (wired(">a").add_edge("a", "END"), "Import END from actorgraph"),
        (wired(">a a>a"), "cycle of 'a'"),
        (wired(">a a>b").add_conditional_edges("b", len, ["a", "b"]), "no way out"),
    ],
)
def test_a_fault_is_named(builder, cause):
    with pytest.raises(GraphConfigError, match=cause):
        builder.compile()


def test_a_cycle_names_only_its_own_nodes():
    with pytest.raises(GraphConfigError, match="cycle of 'a', 'b', 'c', 'd',"):
        wired(">a a>b b>a b>bridge bridge>c c>d d>c d>tail").compile()


def hop(state) -> Command[Literal["b"]]:
    return Command(goto="b")


def quoted_hop(state: "Undefined") -> "Command[Literal['b']] | None":  # noqa: F821
    return Command(goto="b")


@pytest.mark.parametrize(
    "builder",
    [
        logging_nodes("a", "b", a={"fallback": "b"}),
        logging_nodes("a", "b", a={"destinations": ("b",)}),
        logging_nodes("a", "b", a={"destinations": {"b": "a label"}}),
        logging_nodes("b").add_node("a", hop),
        logging_nodes("b").add_node("a", quoted_hop),
        logging_nodes("a", "b").add_conditional_edges("a", lambda state: "b"),
        logging_nodes("a", "b", a={"destinations": ["b"]}, b={"destinations": ["a"]}),
    ],
)
def test_what_counts_as_a_way_to_a_node(builder):
    assert builder.set_entry_point("a").compile().validate() == []


def test_flags_allow_cycles_and_islands_and_validate_lists_what_is_odd():
    graph = wired(">a a>b a>b b>a").add_node("island", says("")).compile(allow_cycles=True, allow_unreachable=True)
    repeated, unreachable = graph.validate()
    assert "declared 2 times" in repeated and "'island'" in unreachable


def test_a_long_chain_needs_no_recursion():
    edges = " ".join(f"n{n}>n{n + 1}" for n in range(3000))
    assert wired(f">n0 n0>n3000 {edges}").compile(recursion_limit=3001).invoke_detailed({}).steps == 3001


def generating(state):
    yield {}


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda b: b.add_node("a", says("")), "already a node"),
        (lambda b: b.add_node(END, says("")), "cannot be named"),
        (lambda b: b.add_node("b", 5), "cannot be called"),
        (lambda b: b.add_node("b", generating), "generator"),
        (lambda b: b.add_node("b", lambda state, client: None), "requires 'client'"),
        (lambda b: b.add_node("b", lambda: None), "takes no state"),
        (lambda b: b.add_node("b", wired(">x")), "not compiled"),
        (lambda b: b.add_node("b", says(""), retry=3), "no option 'retry'"),
        (lambda b: b.add_node("b", says(""), retry_policy=3), "retry_policy=3 must be"),
        (lambda b: b.add_node("b", says(""), error_handler=lambda state, error, db: None), "requires 'db'"),
        (lambda b: b.add_node("b", says(""), error_handler=dict), "is the class dict"),
        (lambda b: b.add_node("b", ToolNode(says)), "a list of tools"),
        (lambda b: b.compile().get_graph(xray=True), "Leave out xray"),
        (lambda b: b.compile().invoke({}, thread_id="t"), "goes in the config"),
        (lambda b: b.compile().invoke({}, recursion_limit=5), "goes in the config"),
        (lambda b: b.add_edge("a", ["b"]), "add_parallel_edges"),
        (lambda b: b.compile(debug=True), "no option 'debug'"),
        (lambda b: b.compile(recursion_limit=0), "at least 1"),
    ],
)
def test_a_mistaken_call_is_refused_at_once(mistake, cause):
    with pytest.raises(GraphConfigError, match=cause):
        mistake(wired(">a"))


def test_any_callable_is_a_node_and_is_known_by_its_own_name():
    def tagged(tag, state, *, suffix):
        return {"log": [tag + suffix]}

    class Speaker:
        async def __call__(self, state):
            return {"log": ["instance"]}

        def method(self, state, runtime):
            return {"log": [runtime.node]}

    builder = StateGraph(Log).add_sequence([partial(tagged, "par", suffix="tial"), Speaker(), Speaker().method])
    graph = builder.set_entry_point("tagged").compile()
    assert list(graph.nodes) == ["tagged", "Speaker", "method"]
    assert graph.invoke({})["log"] == ["partial", "instance", "method"]


def test_a_compiled_graph_ignores_later_changes_to_its_builder():
    builder = wired(">a")
    graph = builder.compile()
    builder.add_node("b", says("b")).add_edge("a", "b")
    assert graph.invoke({})["log"] == ["a"]
    assert builder.compile().invoke({})["log"] == ["a", "b"]
