"""A graph written as a definition comes back as the same graph, in every format."""

import enum
import operator
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal, TypedDict

import pytest

from actorgraph import (
    END,
    START,
    CachePolicy,
    CircuitBreaker,
    Command,
    EphemeralValue,
    GraphConfigError,
    NamedBarrierValue,
    NodeTimeoutError,
    RateLimit,
    RestartPolicy,
    RetryPolicy,
    StateGraph,
    TimeoutPolicy,
    Topic,
    reducers,
)

every_format = pytest.mark.parametrize("format", [None, "json", "yaml", "toml"])


class State(TypedDict, total=False):
    n: int
    log: Annotated[list, operator.add]


class Given(TypedDict):
    n: int


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


@dataclass
class Context:
    user: str = ""


class Counter:
    def __call__(self, state):
        return None

    def visit(self, state):
        return None


def idle(state):
    return None


def note(state, runtime):
    return {"log": [runtime.node]}


def choose(state) -> Command[Literal["last"]]:
    return Command(goto="last")


def label(state):
    return Command(route="no")


def is_big(state):
    return state["n"] > 9


def recover(state, error):
    return None


REGISTRY = {
    each.__name__: each for each in (State, Given, Colour, Context, Counter, idle, note, choose, label, is_big, recover)
}


def reloaded(graph, format, registry=REGISTRY):
    written = graph.to_definition(registry, format=format)
    again = StateGraph.from_definition(written, registry).compile()
    assert again.to_definition(registry, format=format) == written
    assert again.edges == graph.edges
    assert list(again.nodes) == list(graph.nodes)
    return again


def single(fn=idle, schema=None, **options):
    return StateGraph(schema).add_node("a", fn, **options).add_edge(START, "a")


@every_format
def test_every_kind_of_edge_runs_as_before(format):
    builder = StateGraph(State, name="kinds").add_node(choose).add_node(label)
    for name in ("a", "b", "small", "big", "spare", "last"):
        builder.add_node(name, note)
    builder.add_node("both", note, defer=True, fallback="spare", metadata={"team": ["no", 1.5, {"on": True}]})
    builder.add_parallel_edges(START, ["a", "b"]).add_edge(["a", "b"], "both")
    builder.add_conditional_edges("both", is_big, {True: "big", False: "small"})
    builder.add_edge("big", "choose").add_edge("small", "label")
    graph = builder.add_conditional_edges("label", {"no": "last", "yes": END}).compile()
    again = reloaded(graph, format)
    assert again.invoke({"n": 1})["log"] == ["a", "b", "both", "small", "last"]
    assert again.invoke({"n": 10})["log"] == ["a", "b", "both", "big", "last"]
    assert again.name == "kinds"
    assert again.nodes["both"].defer is True
    assert again.nodes["both"].metadata == graph.nodes["both"].metadata


@every_format
@pytest.mark.parametrize(
    "labels", [[True, "true"], [1, "1", 2.5], [None, "None"], [Colour.RED, Colour.BLUE], ["no", "010", "1e3"]]
)
def test_labels_keep_their_types(format, labels):
    graph = single().add_conditional_edges("a", is_big, dict.fromkeys(labels, END)).compile()
    found = [edge.label for edge in reloaded(graph, format).edges if edge.kind == "conditional"]
    assert [(type(each), each) for each in found] == [(type(each), each) for each in labels]


@every_format
def test_a_router_with_no_map_may_still_reach_any_node(format):
    registry = REGISTRY | {"onward": lambda state: "b"}
    builder = single(schema=State).add_node("b", note).add_conditional_edges("a", registry["onward"])
    assert reloaded(builder.compile(), format, registry).invoke({"n": 0})["log"] == ["b"]


@every_format
def test_every_policy(format):
    registry = REGISTRY | {"pool": ThreadPoolExecutor(1)}
    retries = [RetryPolicy(retry_on=(KeyError, NodeTimeoutError), jitter=False), RetryPolicy(retry_on=is_big)]
    builder = single(
        retry_policy=retries,
        timeout=TimeoutPolicy(2, 0.5),
        circuit_breaker=CircuitBreaker(2, when_open="wait"),
        error_handler=recover,
        cache_policy=CachePolicy(is_big, 1e-7),
        max_concurrency=2,
        rate_limit=RateLimit(5, 60),
        mailbox_size=7,
        max_abandoned=3,
        executor=registry["pool"],
    )
    builder.add_node("b", Counter, restart_policy=RestartPolicy(max_restarts=1, restart_on=OSError))
    builder.add_node("c", idle, retry_policy=None, timeout=None, executor="process")
    builder.set_node_defaults(retry_policy=RetryPolicy(), timeout=9)
    graph = builder.add_parallel_edges("a", ["b", "c"]).compile()
    again = reloaded(graph, format, registry)
    assert [again.policy_for(name) for name in "abc"] == [graph.policy_for(name) for name in "abc"]


@every_format
def test_built_in_channels_need_no_entry(format):
    rules = {
        "sum": operator.add,
        "items": reducers.append,
        "recent": reducers.last_n(2),
        "news": Topic(str),
        "hint": EphemeralValue,
        "ready": NamedBarrierValue(str, {"x", "y"}),
    }
    registry = {"append": lambda state: {"sum": 2, "items": 1, "recent": [1, 2, 3], "news": "n", "ready": "x"}}
    builder = single(registry["append"])
    for key, rule in rules.items():
        builder.add_reducer(key, rule)
    result = reloaded(builder.compile(), format, registry).invoke({"sum": 1, "ready": "y", "hint": 0})
    assert result == {"sum": 3, "items": [1], "recent": [2, 3], "news": ["n"], "ready": None}


@every_format
def test_subgraphs_with_mappers(format):
    registry = REGISTRY | {
        "child": single(note, State).compile(),
        "down": lambda state: {"n": 0},
        "up": lambda result: {"n": len(result["log"])},
    }
    builder = StateGraph(State).add_subgraph("part", registry["child"], registry["down"], registry["up"])
    assert reloaded(builder.add_edge(START, "part").compile(), format, registry).invoke({"n": 7})["n"] == 1


@every_format
def test_schemas_and_compile_options(format):
    builder = StateGraph(State, Context, input_schema=Given, output_schema=Given)
    builder.add_node("a", note, input_schema=Given).add_node("lost", idle).add_edge(START, "a")
    graph = builder.compile(recursion_limit=7, max_concurrency=2, allow_unreachable=True)
    again = reloaded(graph, format)
    assert again.invoke({"n": 1}) == {"n": 1}
    written = again.to_definition(REGISTRY)
    assert written["context_schema"] == "Context"
    assert written["nodes"]["a"]["input_schema"] == "Given"
    assert written["options"] == {"recursion_limit": 7, "max_concurrency": 2, "allow_unreachable": True}


@every_format
def test_names_may_hold_anything(format):
    pieces = ["no", "1e3", "010", "null", "<<", "~", " ", "\n", "\r", "\t", "\x85", "\u2028", "\x1b", "\0"]
    pieces += ["'", '"', "\\", "#", ": ", "//", "/*", ",]", "- ", "&a", "*a", "検", "🙂", "END", "START", "="]
    chance = random.Random(1)
    made = ["".join(chance.choices(pieces, k=chance.randint(2, 4))) for _ in range(100)]
    names = list(dict.fromkeys(pieces + made))
    builder = StateGraph().add_sequence((name, idle) for name in names).add_edge(START, names[0])
    reloaded(builder.add_conditional_edges(names[-1], dict.fromkeys(names, END)).compile(), format)


@every_format
def test_gates(format):
    again = reloaded(single().compile(interrupt_before="*", interrupt_after=["a"]), format)
    assert (again.interrupt_before, again.interrupt_after) == (("*",), ("a",))


def test_an_edited_graph_is_written_as_it_is_now():
    graph = single(note, State).compile()
    with graph.edit() as edit:
        edit.add_node("b", note).add_edge("a", "b")
    assert reloaded(graph, "yaml").invoke({"n": 0})["log"] == ["a", "b"]


def test_without_a_registry_code_goes_by_its_own_name():
    written = single(schema=State).compile().to_definition()
    assert written == {
        "format": 1,
        "name": "graph",
        "state_schema": "State",
        "nodes": {"a": {"run": "idle"}},
        "edges": [[START, "a"]],
    }


def test_a_bound_method_is_found_in_the_registry():
    one, other = Counter(), Counter()
    written = single(other.visit).compile().to_definition({"one": one.visit, "other": other.visit})
    assert written["nodes"]["a"]["run"] == "other"


def test_two_objects_with_one_name_are_refused():
    graph = single(lambda state: None).add_node("b", lambda state: None).add_edge("a", "b").compile()
    with pytest.raises(GraphConfigError, match=r"node 'b' and node 'a' .* both named '<lambda>'"):
        graph.to_definition()
    with pytest.raises(GraphConfigError, match="both named 'idle'"):
        single(partial(idle)).compile().to_definition(REGISTRY)


def test_an_error_class_is_not_mistaken_for_the_built_in_of_its_name():
    retry = RetryPolicy(retry_on=type("ConnectionError", (Exception,), {"__module__": "client"}))
    written = single(retry_policy=retry).compile().to_definition()
    assert written["nodes"]["a"]["retry_policy"] == {"retry_on": "client.ConnectionError"}


def test_metadata_that_a_format_cannot_hold_is_named():
    metadata = {"client": object()}
    graph = single(metadata=metadata).compile()
    with pytest.raises(GraphConfigError, match=r"metadata of node 'a' .* not plain data"):
        graph.to_definition()
    assert reloaded(graph, "toml", REGISTRY | {"extra": metadata}).nodes["a"].metadata == metadata
    with pytest.raises(GraphConfigError, match=r"nodes\.a\.metadata\.owner: TOML has no null"):
        single(metadata={"owner": None}).compile().to_definition(format="toml")


def test_importing_the_package_loads_no_format_or_layout_library():
    script = "import sys, actorgraph; print({'yaml', 'tomli_w', 'fast_sugiyama', 'wcwidth'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_a_node_that_an_edit_left_unreachable_comes_back():
    registry = {"work": lambda state: None}
    graph = StateGraph().add_node("a", registry["work"]).set_entry_point("a").compile()
    graph.inject_node("later", registry["work"])
    assert list(StateGraph.from_definition(graph.to_definition(registry), registry).compile().nodes) == ["a", "later"]
