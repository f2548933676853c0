import asyncio
import operator
import os
import subprocess
import sys
import threading
from functools import partial
from typing import Annotated

import langgraph.graph
import langgraph.prebuilt
import langgraph.types
import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolArg, InjectedToolCallId, StructuredTool, Tool, tool
from pydantic import BaseModel

import actorgraph
from actorgraph import (
    START,
    Command,
    GraphConfigError,
    InMemorySaver,
    InvalidUpdateError,
    MessagesState,
    NodeCrashedError,
    Send,
    StateGraph,
    ToolArgumentError,
    ToolNode,
    get_stream_writer,
    interrupt,
    tools_condition,
)
from tests.small_graphs import WAIT, Log, chain

THREAD = {"configurable": {"thread_id": "t"}}
both_forms = pytest.mark.parametrize(
    "invoke",
    [lambda graph, *given: graph.invoke(*given), lambda graph, *given: asyncio.run(graph.ainvoke(*given))],
    ids=["invoke", "ainvoke"],
)
both_kinds = pytest.mark.parametrize("kind", [lambda fn: fn, tool], ids=["function", "langchain"])


def asks(*calls):
    calls = [{"name": name, "args": args, "id": str(at)} for at, (name, args) in enumerate(calls)]
    return {"messages": [AIMessage("", tool_calls=calls)]}


def replies(state):
    return [message.content for message in state["messages"] if message.type == "tool"]


def tooled(*tools, saver=None, **options):
    return chain(MessagesState, ToolNode(tools, **options), checkpointer=saver)


def add(a: int, b: int):
    """Add."""
    return a + b


def fail():
    """Fail."""
    raise ValueError("no")


async def look_up(city: str):
    """Look up."""
    return {"city": city, "days": [1, None]}


@both_forms
@both_kinds
def test_the_usual_agent_gives_what_langgraph_gives(invoke, kind):
    def history(graphs, prebuilt, invoke):
        calls = asks(("add", {"a": "6", "b": 7}), ("look_up", {"city": "Zürich"}))["messages"]
        model = GenericFakeChatModel(messages=iter([*calls, AIMessage("13")]))
        builder = graphs.StateGraph(graphs.MessagesState).add_node(prebuilt.ToolNode([kind(add), kind(look_up)]))
        builder.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
        builder.add_edge(START, "model").add_conditional_edges("model", prebuilt.tools_condition)
        state = invoke(builder.add_edge("tools", "model").compile(), {"messages": [HumanMessage("hi")]})
        return [message.model_dump(exclude={"id"}) for message in state["messages"]]

    theirs = history(langgraph.graph, langgraph.prebuilt, lambda graph, given: asyncio.run(graph.ainvoke(given)))
    assert history(actorgraph, actorgraph, invoke) == theirs
    assert len(theirs) == 5


@both_forms
@both_kinds
def test_many_plain_calls_overlap(invoke, kind):
    everyone = threading.Barrier(40)

    def meet(n: int):
        """Meet."""
        everyone.wait(WAIT)
        return n

    state = invoke(tooled(kind(meet)), asks(*[("meet", {"n": n}) for n in range(40)]))
    assert replies(state) == [str(n) for n in range(40)]


@both_kinds
def test_the_models_mistakes_go_back_to_it(kind):
    calls = asks(("ad", {}), ("add", {"a": 1}), ("add", {"a": "x", "b": 1}), ("add", {"a": 1, "b": 2}))
    *mistakes, right = tooled(kind(add)).invoke(calls)["messages"][1:]
    assert [each.status for each in (*mistakes, right)] == ["error", "error", "error", "success"]
    assert "Did you mean 'add'" in mistakes[0].content
    assert "a: " in mistakes[2].content
    with pytest.raises(ToolArgumentError, match=r"\bb\b"):
        tooled(kind(add), handle_tool_errors=False).invoke(asks(("add", {"a": 1})))


class Point(BaseModel):
    x: int


@both_kinds
def test_a_validation_error_inside_a_tool_is_not_the_models_mistake(kind):
    def move(to: Point):
        """Move."""
        return Point(x="east" if to.x < 0 else to.x).x

    graph = tooled(kind(move))
    assert replies(graph.invoke(asks(("move", {"to": {"x": 1}})))) == ["1"]
    assert "arguments are wrong" in replies(graph.invoke(asks(("move", {"to": {}}))))[0]
    with pytest.raises(ValueError, match="east"):
        graph.invoke(asks(("move", {"to": {"x": -1}})))


def on_lookup(error: KeyError | IndexError):
    return "missing"


def on_value(error: "ValueError"):
    return f"bad: {error}"


@pytest.mark.parametrize(
    ("handling", "reply"),
    [
        (True, "Error: ValueError('no')"),
        ("Sorry.", "Sorry."),
        ((KeyError, ValueError), "Error: ValueError('no')"),
        (lambda error: "handled", "handled"),
        (on_value, "bad: no"),
    ],
)
def test_a_handled_error_is_a_reply(handling, reply):
    assert replies(tooled(tool(fail), handle_tool_errors=handling).invoke(asks(("fail", {})))) == [reply]


@pytest.mark.parametrize("options", [{}, *({"handle_tool_errors": each} for each in (False, KeyError, on_lookup))])
def test_any_other_error_fails_the_node(options):
    with pytest.raises(ValueError, match=r"^no"):
        tooled(fail, add, **options).invoke(asks(("add", {"a": 1, "b": 2}), ("fail", {})))


@both_forms
def test_a_tool_that_exits_fails_only_its_node(invoke):
    with pytest.raises(NodeCrashedError, match="SystemExit"):
        invoke(tooled(lambda: sys.exit(2), handle_tool_errors=True), asks(("<lambda>", {})))


def test_a_result_that_is_no_json_is_sent_as_text():
    assert replies(tooled(lambda: {(1, 2): {3}}).invoke(asks(("<lambda>", {})))) == ["{(1, 2): {3}}"]


ASKER = chain(Log, lambda state: {"log": [interrupt(state["log"][0])]})


def ask_in_a_subgraph(who):
    return ASKER.invoke({"log": [who]})["log"][-1]


@both_forms
@both_kinds
@pytest.mark.parametrize(
    "ask", [interrupt, partial(interrupt, key="pay"), ask_in_a_subgraph], ids=["order", "key", "graph"]
)
def test_an_answer_reaches_the_call_that_asked_whichever_is_first(invoke, kind, ask):
    turn = {}

    def pay(who: str):
        """Pay."""
        if who != turn["first"]:
            assert turn["has_asked"].wait(WAIT)
        try:
            return f"{who}: {ask(who)}"
        finally:
            turn["has_asked"].set()

    graph = tooled(kind(pay), saver=InMemorySaver(), handle_tool_errors=True)
    given = asks(("pay", {"who": "ann"}), ("pay", {"who": "bob"}))
    for first in ("ann", "bob", "ann"):
        turn.update(first=first, has_asked=threading.Event())
        state = invoke(graph, given, THREAD)
        given = Command(resume={each.id: f"for {each.value}" for each in state.get("__interrupt__", ())})
        if not given.resume:
            break
    assert replies(state) == ["ann: for ann", "bob: for bob"]


class Desk(MessagesState):
    notes: Annotated[list, operator.add]


def hand_over(id: Annotated[str, InjectedToolCallId]):
    """Hand over."""
    return Command(update={"messages": [ToolMessage("done", tool_call_id=id)], "notes": ["handed"]}, goto="expert")


async def hand_over_later(id: Annotated[str, InjectedToolCallId]):
    """Hand over."""
    return hand_over(id)


class HandOver(BaseTool):
    name: str = "hand_over"
    description: str = "Hand over."
    args_schema: type = tool(hand_over).args_schema

    def _run(self, id):
        return hand_over(id)


@pytest.mark.parametrize("given", [tool(hand_over), tool("hand_over")(hand_over_later), HandOver()])
def test_a_tool_may_return_a_command(given):
    builder = StateGraph(Desk).add_node(ToolNode([given, add]), destinations=["expert"]).add_edge(START, "tools")
    graph = builder.add_node("expert", lambda state: {"notes": ["expert"]}).compile()
    state = graph.invoke(asks(("hand_over", {}), ("add", {"a": 1, "b": 2})))
    assert (replies(state), state["notes"]) == (["done", "3"], ["handed", "expert"])


@both_kinds
def test_only_commands_and_tool_messages_are_taken_as_they_are(kind):
    def several():
        """Several."""
        return [Command(update={"notes": ["noted"]}), ToolMessage("own", tool_call_id="0")]

    def relay():
        """Relay."""
        return AIMessage("from another model")

    state = chain(Desk, ToolNode([kind(several), kind(relay)])).invoke(asks(("several", {}), ("relay", {})))
    own, relayed = replies(state)
    assert (state["notes"], own) == (["noted"], "own")
    assert "from another model" in relayed


def test_tools_with_a_json_schema_an_artifact_or_one_text_argument():
    async def search(**arguments):
        return arguments["q"], {"hits": 1}

    schema = {"type": "object", "properties": {"q": {"type": "string"}}}
    options = {"args_schema": schema, "response_format": "content_and_artifact", "description": "Search."}
    tools = StructuredTool(name="search", coroutine=search, **options), Tool("shout", lambda text: text.upper(), "")
    _, found, shouted = tooled(*tools).invoke(asks(("search", {"q": "x"}), ("shout", {"__arg1": "y"})))["messages"]
    assert (found.content, found.artifact, shouted.content) == ("x", {"hits": 1}, "Y")


def test_langgraphs_command_from_a_tool_is_refused():
    stale = StructuredTool.from_function(lambda: langgraph.types.Command(goto="x"), name="stale", description="Go.")
    with pytest.raises(InvalidUpdateError, match="Import Command from actorgraph"):
        tooled(stale).invoke(asks(("stale", {})))


@pytest.mark.parametrize("marker", [InjectedToolArg, langgraph.prebuilt.InjectedState])
def test_a_tool_gets_the_state_store_config_and_writer_whatever_the_model_says(marker):
    @tool
    def peek(n: int, state: Annotated[dict, marker], store: Annotated[object, InjectedToolArg], config: RunnableConfig):
        """Peek."""
        get_stream_writer()("peeking")
        return f"{state['notes'].pop()}, {store}, {config['configurable']['user']}"

    graph = chain(Desk, ToolNode([peek]), store="the store")
    given = asks(("peek", {"n": 1, "state": {"notes": ["forged"]}}), ("peek", {})) | {"notes": ["secret"]}
    chunks = dict(graph.stream(given, {"configurable": {"user": "ada"}}, stream_mode=["custom", "values"]))
    seen, mistake = replies(chunks["values"])
    assert seen == "secret, the store, ada"
    assert (chunks["custom"], chunks["values"]["notes"]) == ("peeking", ["secret"])
    assert mistake == "Error: the arguments are wrong: n: Field required. Mend them and call again."


def needs_runtime(runtime: langgraph.prebuilt.ToolRuntime):
    """Need."""


def needs_a_key(state: Annotated[list, langgraph.prebuilt.InjectedState("notes")]):
    """Need."""


def needs_config(config: RunnableConfig):
    """Need."""


@pytest.mark.parametrize(
    ("tools", "named"),
    [
        ([tool(needs_runtime)], "injected argument 'runtime'"),
        ([tool(needs_a_key)], "injected argument 'state'"),
        ([needs_config], "'config' must not"),
        ([hand_over], "'id' must not"),
        ([add, tool(add)], "same name"),
        (["add"], "a str is no tool"),
    ],
)
def test_a_tool_that_could_not_work_is_refused(tools, named):
    with pytest.raises(GraphConfigError, match=named):
        ToolNode(tools)


@both_kinds
def test_a_tool_cannot_change_the_history_through_its_arguments(kind):
    def scribble(rows):
        """Scribble."""
        rows[0].append("scribble")

    given = asks(("scribble", {"rows": [[]]}))
    given["messages"][:0] = ["filler"] * 100
    assert tooled(kind(scribble)).invoke(given)["messages"][-2].tool_calls[0]["args"] == {"rows": [[]]}


def test_other_shapes_of_state():
    given = asks(("add", {"a": 1, "b": 2}), ("add", {"a": 3, "b": 4}))
    history, node = given["messages"], ToolNode([add])
    assert [each.content for each in chain(Annotated[list, operator.add], node).invoke(history)[1:]] == ["3", "7"]
    assert len(ToolNode([add], messages_key="chat").invoke({"chat": history})["chat"]) == 2
    builder = StateGraph(MessagesState).add_node(node)
    builder.add_conditional_edges(START, lambda state: [Send("tools", [call]) for call in history[0].tool_calls])
    assert replies(builder.compile().invoke(given)) == ["3", "7"]
    with pytest.raises(InvalidUpdateError, match="messages_key"):
        tools_condition({"chat": history})
    with pytest.raises(InvalidUpdateError, match="tools_condition"):
        node.invoke({"messages": ["hi"]})


def test_tools_run_in_a_worker_process():
    builder = StateGraph(MessagesState).add_node(ToolNode([os.getpid]), executor="process").add_edge(START, "tools")
    asked = {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "getpid"}}]}
    assert int(*replies(builder.compile().invoke({"messages": [asked]}))) != os.getpid()


def test_a_clients_own_messages_need_no_langchain():
    program = """
import sys
from actorgraph import START, MessagesState, StateGraph, ToolNode, tools_condition
def double(n: int): return n * 2
graph = StateGraph(MessagesState).add_node(ToolNode([double])).add_conditional_edges(START, tools_condition).compile()
calls = [{"id": "1", "function": {"name": "double", "arguments": text}} for text in ('{"n": 4}', '{"n": ')]
_, reply, mistake = graph.invoke({"messages": [{"role": "assistant", "tool_calls": calls}]})["messages"]
assert reply == {"role": "tool", "content": "8", "tool_call_id": "1"}
assert "not a JSON object" in mistake.content
assert "langchain_core" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
