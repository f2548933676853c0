import operator
from typing import Annotated, TypedDict

import pytest

from actorgraph import (
    AnyValue,
    Command,
    EphemeralValue,
    GraphConfigError,
    InMemorySaver,
    InvalidUpdateError,
    LastValue,
    NamedBarrierValue,
    Overwrite,
    Send,
    StateGraph,
    Topic,
    UntrackedValue,
    reducers,
)
from tests.small_graphs import Log, abreast, chain, says


def state_with(kind, rule):
    return TypedDict("State", {"key": Annotated[kind, rule], "other": int}, total=False)


def writing(*values):
    return [lambda state, value=value: {"key": value} for value in values]


@pytest.mark.parametrize("run", [chain, abreast])
@pytest.mark.parametrize(
    ("kind", "rule", "writes", "expected"),
    [
        (int, reducers.overwrite, [1, 2], 2),
        (list, reducers.append, [1, [2]], [1, [2]]),
        (list, reducers.extend, [[1], (2, 3)], [1, 2, 3]),
        (dict, reducers.merge, [{"a": {"x": 1}}, {"a": {"y": 2}, "b": 3}], {"a": {"y": 2}, "b": 3}),
        (dict, reducers.deep_merge, [{"a": {"x": 1}}, {"a": {"y": 2}}], {"a": {"x": 1, "y": 2}}),
        (list, reducers.last_n(2), [[1, 2], 3], [2, 3]),
        (int, reducers.first, [None, 0, 2], 0),
        (list, Topic, [1, [2, 3]], [1, 2, 3]),
        (list, Topic(int, accumulate=True), [[], 1], [1]),
        (int, AnyValue, [1, 2], 2),
        (int, operator.add, [1, 2], 3),
        (str, operator.add, ["a", "b"], "ab"),
        (set, operator.or_, [{1}, {2}], {1, 2}),
        (int, max, [3, 2], 3),
        (int | None, lambda a, b: a * b, [3, 2], 6),
        (list, lambda a, b: sorted(a + b), [[2], [1]], [1, 2]),
    ],
)
def test_writes_merge_alike_across_steps_and_within_one(run, kind, rule, writes, expected):
    assert run(state_with(kind, rule), *writing(*writes)).invoke({}) == {"key": expected}


@pytest.mark.parametrize("rule", [LastValue, EphemeralValue, UntrackedValue])
def test_two_writes_to_a_single_value_name_both_nodes(rule):
    with pytest.raises(InvalidUpdateError, match="nodes 'n0' and 'n1' both wrote 'key' in step 1"):
        abreast(state_with(int, rule), *writing(1, 2)).invoke({})


@pytest.mark.parametrize("channel", [EphemeralValue, UntrackedValue])
def test_an_unguarded_channel_keeps_the_last_of_several_writes(channel):
    assert abreast(state_with(int, channel(int, guard=False)), *writing(1, 2)).invoke({}) == {"key": 2}


def test_an_ephemeral_value_is_seen_by_the_next_step_only():
    seen = []

    def look(state):
        seen.append(state.get("key"))

    assert not chain(state_with(int, EphemeralValue), look, *writing(2), look, look).invoke({"key": 1})
    assert seen == [1, 2, None]


def test_a_named_barrier_is_absent_until_every_name_has_come():
    schema = state_with(str, NamedBarrierValue(str, {"a", "b"}))
    graph = chain(schema, *writing("a", "b"))
    assert list(graph.stream({"other": 0}, stream_mode="values"))[-2:] == [{"other": 0}, {"other": 0, "key": None}]
    with pytest.raises(InvalidUpdateError, match="does not wait for 'c'"):
        chain(schema, *writing("c")).invoke({})


def test_overwrite_bypasses_the_reducer_and_beats_siblings():
    graph = abreast(Log, says("a"), lambda state: {"log": Overwrite(["only"])}, says("c"))
    assert graph.invoke({"log": ["old"]}) == {"log": ["only"]}
    assert chain(Log, lambda state: {"log": {"__overwrite__": [1]}}).invoke({"log": [0]}) == {"log": [1]}
    assert chain(Log, lambda state: {"n": Overwrite(1)}).invoke({})["n"] == 1
    with pytest.raises(InvalidUpdateError, match="two Overwrites"):
        abreast(Log, *[lambda state: {"log": Overwrite([])}] * 2).invoke({})


def test_an_in_place_reducer_is_applied_once_though_a_router_reads_it():
    def grow(value, written):
        value.extend(written)
        return value

    seen = []
    builder = StateGraph(state_with(list, grow))
    for name, node in zip("ab", writing(["a"], ["b"]), strict=True):
        builder.add_node(name, node).set_entry_point(name)
        builder.add_conditional_edges(name, lambda state: seen.append(state["key"]) or "__end__")
    assert builder.compile().invoke({"key": ["p"]}) == {"key": ["p", "a", "b"]}
    assert seen == [["p", "a"], ["p", "b"]]


def test_a_failing_reducer_names_the_key_and_the_writer():
    with pytest.raises(TypeError) as raised:
        abreast(Log, says("fine"), lambda state: {"log": "no list"}).invoke({})
    assert "'n1' wrote to 'log'" in "".join(raised.value.__notes__)


def test_extend_refuses_text_instead_of_splitting_it():
    with pytest.raises(TypeError, match="append takes one"):
        chain(state_with(list, reducers.extend), *writing("abc")).invoke({})


def test_bad_reducers_are_refused_at_compile_time():
    def compiled(key, rule):
        return StateGraph(Log).add_reducer(key, rule).add_node("a", says("a")).set_entry_point("a").compile()

    for key, rule, cause in [("n", lambda a: a, "two arguments"), ("lgo", max, "'log'"), ("n", 5, "no channel")]:
        with pytest.raises(GraphConfigError, match=cause):
            compiled(key, rule)
    assert compiled("n", max).state_schema() == {"log": "add", "n": "max"}


def test_a_list_of_results_is_applied_in_order():
    graph = chain(Log, lambda state: [{"log": ["a"]}, None, Command(update={"log": ["b"], "n": 1})])
    assert graph.invoke({}) == {"log": ["a", "b"], "n": 1}


def changed(change, wrap=lambda state: state):
    def node(state):
        change(state)
        return wrap(state)

    return node


@pytest.mark.parametrize("wrap", [lambda s: s, lambda s: {**s}, lambda s: Command(update=s), lambda s: s | {}])
@pytest.mark.parametrize(
    ("kind", "rule", "before", "change", "after"),
    [
        (list, operator.add, ["p"], lambda s: s["key"].append("c"), ["p", "c"]),
        (list, operator.add, ["p"], lambda s: None, ["p"]),
        (list, operator.add, ["p"] * 99, lambda s: s["key"].extend("cd"), ["p"] * 99 + ["c", "d"]),
        (list, Topic, ["p"], lambda s: s["key"].extend("cd"), ["p", "c", "d"]),
        (list, reducers.append, [], lambda s: s["key"].append("c"), ["c"]),
        (list, reducers.append, [], lambda s: s["key"].extend("cd"), ["c", "d"]),
        (dict, operator.or_, {"a": 1, "b": 1}, lambda s: s["key"].update(b=2), {"a": 1, "b": 2}),
        (dict, reducers.deep_merge, {"a": {"x": 1}}, lambda s: s["key"]["a"].update(y=2), {"a": {"x": 1, "y": 2}}),
    ],
)
def test_a_handed_container_writes_only_its_change(wrap, kind, rule, before, change, after):
    assert chain(state_with(kind, rule), changed(change, wrap)).invoke({"key": before}) == {"key": after}


@pytest.mark.parametrize(
    ("kind", "rule", "before", "change"),
    [
        (int, operator.add, 1, lambda state: state.update(key=2)),
        (list, operator.add, [1, 2], lambda state: state["key"].pop()),
        (list, lambda a, b: b + a, [1], lambda state: state["key"].append(2)),
        (dict, operator.or_, {"a": 1}, lambda state: state["key"].clear()),
    ],
)
def test_an_ambiguous_change_to_a_returned_state_shows_both_remedies(kind, rule, before, change):
    with pytest.raises(InvalidUpdateError, match=r"(?s)'n0' changed 'key'.*\{'key': change\}.*Overwrite"):
        chain(state_with(kind, rule), changed(change)).invoke({"key": before})


def test_a_returned_send_payload_is_an_ordinary_update():
    builder = StateGraph(Log).add_node("echo", lambda payload: payload)
    builder.set_conditional_entry_point(lambda state: [Send("echo", {"log": ["p"]}), Send("echo", state)])
    assert builder.compile().invoke({"log": ["p"]}) == {"log": ["p", "p", "p"]}


def test_a_list_given_as_input_to_an_appending_key_is_its_items():
    schema, thread = state_with(list, reducers.append), {"configurable": {"thread_id": "t"}}
    child = chain(schema, lambda state: {"key": len(state["key"])})
    graph = chain(schema, child, checkpointer=InMemorySaver())
    assert graph.invoke({"key": ["a", "b"]}, thread) == {"key": ["a", "b", 2]}
    assert graph.invoke({"key": "c"}, thread) == {"key": ["a", "b", 2, "c", 4]}
    assert child.invoke({"key": []}) == {"key": [0]}
