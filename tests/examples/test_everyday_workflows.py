"""Whole programs, of the kinds that people write first."""

import asyncio
import json
from dataclasses import dataclass, field
from typing import Annotated, TypedDict

import pytest

from actorgraph import (
    END,
    START,
    CircuitBreaker,
    CircuitOpen,
    Command,
    Edge,
    End,
    GraphConfigError,
    GraphRecursionError,
    InMemorySaver,
    InvalidUpdateError,
    LmdbSaver,
    NodeEnd,
    NodeFallback,
    NodeRetry,
    NodeStart,
    Plan,
    RetentionPolicy,
    RetryPolicy,
    RouteDispatched,
    StateGraph,
    TimeoutPolicy,
    Topic,
    UnknownRouteError,
    interrupt,
    reducers,
)
from tests.small_graphs import Log, chain, counter, logging_nodes, says, wired

THREAD = {"configurable": {"thread_id": "visit"}}


def test_a_node_object_logs_and_answers_on_a_state_with_no_schema():
    class Shout:
        async def __call__(self, state, runtime):
            return Command(update={"notes": "shouted", "result": state["input"].upper()})

    builder = StateGraph(name="shouting").add_reducer("notes", reducers.append)
    builder.add_reducer("result", reducers.overwrite).add_node("shout", Shout())
    graph = builder.add_edge(START, "shout").add_edge("shout", END).compile()
    assert asyncio.run(graph.ainvoke({"input": "hi"})) == {"input": "hi", "notes": ["shouted"], "result": "HI"}
    assert (graph.name, graph.state_schema()) == ("shouting", {"notes": "append", "result": "overwrite"})
    graph.validate_state({"input": "hi"})


@pytest.mark.parametrize(("query", "desk"), [("my invoice", "accounts"), ("it crashed", "engineers")])
def test_a_classifier_sends_a_ticket_down_a_labelled_edge(query, desk):
    def classify(state):
        kind = "money" if "invoice" in state["query"] else "fault"
        return Command(route=kind, update={"kind": kind})

    builder = StateGraph().add_node(classify).set_entry_point("classify")
    for name in ("accounts", "engineers"):
        builder.add_node(name, lambda state, runtime: {"desk": runtime.node}).set_finish_point(name)
    graph = builder.add_conditional_edges("classify", {"money": "accounts", "fault": "engineers"}).compile()
    assert graph.invoke({"query": query})["desk"] == desk
    assert Edge("classify", "accounts", "conditional", "money") in graph.edges


def test_three_tasks_fan_out_and_merge_once():
    builder = wired(">split a>merge b>merge c>merge").add_parallel_edges("split", ["a", "b", "c"])
    outcome = builder.set_finish_point("merge").compile(max_concurrency=10, recursion_limit=100).invoke_detailed({})
    assert outcome.state["log"] == ["split", "a", "b", "c", "merge"]
    assert [branch.node for branch in outcome.branches] == ["a", "b", "c"]


def down(state):
    raise ConnectionError("the service is down")


def test_a_failing_call_retries_opens_its_circuit_and_falls_back_in_view_of_the_stream():
    builder = logging_nodes("cached").add_node("call", down).set_entry_point("call")
    retry, breaker = RetryPolicy(max_attempts=4, initial_interval=0), CircuitBreaker(failure_threshold=1)
    graph = builder.with_policy("call", retry_policy=retry, circuit_breaker=breaker, fallback="cached").compile()
    events = list(graph.stream({}, stream_mode="events"))
    kinds = list(map(type, events))
    assert [kinds.count(kind) for kind in (NodeStart, NodeRetry, CircuitOpen, NodeFallback)] == [5, 3, 1, 1]
    assert "cached" in [event.node for event in events if isinstance(event, NodeEnd)]
    assert events[-1] == End(2, {"log": ["cached"]})


def test_a_debugger_steps_until_the_graph_is_complete():
    graph = wired(">parse parse>check check>save").compile()
    steps = [graph.step({})]
    while not steps[-1].is_complete:
        steps.append(graph.step(steps[-1]))
    assert [step.nodes for step in steps] == [("parse",), ("check",), ("save",)]


def test_declared_channels_catch_a_near_miss_only_when_strict():
    def summing(key, **options):
        builder = StateGraph().add_reducer("total", reducers.overwrite).add_node("sum", lambda state: {key: 3})
        return builder.set_entry_point("sum").compile(**options).invoke({})

    assert summing("total", strict_channels=True) == {"total": 3}
    assert summing("totl") == {"totl": 3}
    with pytest.raises(InvalidUpdateError):
        summing("totl", strict_channels=True)


def test_retention_keeps_a_long_thread_short():
    graph = counter(50).with_config(checkpointer=InMemorySaver(), retention=RetentionPolicy(keep_last=20))
    graph.invoke({"n": 0}, THREAD)
    assert [each.values["n"] for each in graph.get_state_history(THREAD)] == list(range(50, 30, -1))


def test_every_node_gets_the_default_policy_unless_it_has_its_own():
    builder = wired(">fetch fetch>save").set_node_defaults(retry_policy=RetryPolicy(max_attempts=3), timeout=9)
    graph = builder.with_policy("fetch", retry_policy=RetryPolicy(max_attempts=5)).compile()
    assert [graph.policy_for(name).retry_policy[0].max_attempts for name in graph.nodes] == [5, 3]
    assert graph.policy_for("fetch").timeout == TimeoutPolicy(9)


def test_a_handler_records_a_failure_and_names_the_node_that_recovers():
    def handle(state, error):
        return Command(update={"log": [f"{error.node}: {error.error}"]}, goto="recover")

    builder = logging_nodes("recover").add_node("call", down, error_handler=handle, destinations=["recover"])
    assert builder.set_entry_point("call").compile().invoke({})["log"] == ["call: the service is down", "recover"]


def test_a_tool_asks_a_graph_about_its_structure():
    builder = wired(">score").add_node("publish", says("publish")).set_finish_point("publish")
    graph = builder.add_conditional_edges("score", lambda state: state["n"], {0: END, 1: "publish"}).compile()
    assert (graph.entry_nodes, graph.upstream_nodes("publish")) == (["score"], ["score"])
    assert graph.next_nodes(["score"], {"n": 1}) == ["publish"]
    assert [graph.leads_to_end(["score"], {"n": n}) for n in (0, 1)] == [True, False]
    with pytest.raises(UnknownRouteError):
        graph.next_nodes(["score"], {"n": 2})
    assert RouteDispatched(1, "score", ("publish",)) in graph.stream({"n": 1}, stream_mode="events")
    assert graph.nodes["publish"]({}) == {"log": ["publish"]}
    assert (graph.checkpointer, graph.can_pause, graph.recursion_limit, graph.validate()) == (None, False, 100, [])
    assert all("publish" in text for text in (graph.draw_ascii(), graph.draw_mermaid()))


def test_a_graph_travels_as_json():
    registry = {"draft": says("draft")}
    graph = StateGraph().add_node("draft", registry["draft"]).set_entry_point("draft").compile()
    text = json.dumps(graph.to_definition(registry))
    assert StateGraph.from_definition(json.loads(text), registry).compile().invoke({}) == {"log": ["draft"]}


def test_an_editor_changes_the_state_at_a_gate():
    graph = wired(">draft draft>send").compile().with_config(checkpointer=InMemorySaver(), interrupt_before=["send"])
    assert (graph.can_pause, graph.interrupt_before, graph.interrupt_after) == (True, ("send",), ())
    graph.invoke({}, THREAD)
    assert graph.get_state(THREAD).next == ("send",)
    graph.update_state(THREAD, {"log": ["edited"]})
    assert graph.invoke(None, graph.get_state(THREAD).config)["log"] == ["draft", "edited", "send"]


def test_a_persons_answer_reaches_the_node_that_asked():
    graph = chain(Log, lambda state: {"log": [interrupt("refund?")]}, checkpointer=InMemorySaver())
    assert graph.invoke({}, THREAD)["__interrupt__"][0].value == "refund?"
    assert graph.invoke(Command(resume="yes"), THREAD) == {"log": ["yes"]}


def test_history_is_browsed_and_forked_without_being_changed():
    graph = wired(">a a>b b>c").compile(InMemorySaver())
    graph.invoke({"n": 0}, THREAD)
    history = list(graph.get_state_history(THREAD))
    assert len(graph.time_travel("visit").steps()) == len(history)
    before_b = next(each for each in history if each.next == ("b",))
    assert graph.fork_from(before_b.config, continue_at="c", state={"n": 7}) == {"log": ["a", "c"], "n": 7}
    assert graph.get_state(history[0].config).values == {"log": ["a", "b", "c"], "n": 0}
    with pytest.raises(GraphConfigError, match="checkpointer"):
        wired(">a").compile().time_travel("visit")


@dataclass
class Research:
    question: str = ""
    sources: Annotated[list[str], Topic] = field(default_factory=list)
    answer: str = ""


def research(**options):
    def retrieve(state):
        state.sources.append(f"a page on {state.question}")
        return state

    def generate(state):
        state.answer = f"from {len(state.sources)} source(s)"
        return state

    builder = StateGraph(Research).add_sequence([retrieve, generate])
    return builder.set_entry_point("retrieve").add_edge("generate", END).compile(**options)


def test_nodes_that_return_their_whole_state_retrieve_and_then_answer():
    result = research().invoke(Research(question="owls"))
    assert result == {"question": "owls", "sources": ["a page on owls"], "answer": "from 1 source(s)"}


def test_a_second_turn_adds_to_the_thread_after_a_restart(tmp_path):
    for question in ("owls", "bats"):
        with LmdbSaver(tmp_path / "store") as saver, research(checkpointer=saver) as graph:
            result = graph.invoke(Research(question=question), THREAD)
    assert result["sources"] == ["a page on owls", "a page on bats"]


@pytest.mark.parametrize(("needs_tool", "log"), [(1, ["classify", "tool"]), (0, ["classify"])])
def test_a_tool_runs_only_when_it_is_needed(needs_tool, log):
    builder = wired(">classify").add_node("tool", says("tool"))
    builder.add_conditional_edges("classify", lambda state: "tool" if state["n"] else END, ["tool", END])
    assert builder.compile().invoke({"n": needs_tool})["log"] == log


@pytest.mark.parametrize(("text", "size"), [("two words", "short"), ("word " * 101, "long")])
def test_async_nodes_count_words_and_flag_the_length(text, size):
    async def split(state):
        return {"words": state["text"].split()}

    async def count(state):
        return {"count": len(state["words"])}

    async def is_long(state):
        return state["count"] > 100

    builder = StateGraph().add_sequence([split, count]).set_entry_point("split")
    for name in ("long", "short"):
        builder.add_node(name, lambda state, runtime: {"size": runtime.node}).add_edge(name, END)
    graph = builder.add_conditional_edges("count", is_long, {True: "long", False: "short"}).compile()
    assert asyncio.run(graph.ainvoke({"text": text}))["size"] == size


def test_an_intended_cycle_stops_at_its_limit():
    updates = []
    with pytest.raises(GraphRecursionError):
        updates.extend(wired(">ping ping>pong pong>ping").compile(allow_cycles=True, recursion_limit=50).stream({}))
    assert len(updates) == 50


def test_a_node_and_a_mapped_subgraph_are_added_to_a_compiled_graph():
    class Sum(TypedDict):
        value: int

    graph, doubling = wired(">a").compile(), chain(Sum, lambda state: {"value": state["value"] * 2})
    graph.inject_node("audit", says("audit"))
    graph.inject_edge("a", "audit")
    graph.inject_subgraph("double", doubling, lambda state: {"value": state["n"]}, lambda sub: {"n": sub["value"]})
    graph.inject_edge("audit", "double")
    assert graph.invoke({"n": 4}) == {"log": ["a", "audit"], "n": 8}
    assert graph.invoke({"n": 1}, start_at="double") == {"log": [], "n": 2}


def test_a_planner_turns_a_task_submitted_mid_run_into_a_node():
    def planner(tasks, state):
        return Plan().add_sequence([(task, says(task)) for task in tasks])

    graph = chain(Log, lambda state: graph.submit_task("translate") and None)
    assert graph.invoke({}, planner=planner)["log"] == ["translate"]
