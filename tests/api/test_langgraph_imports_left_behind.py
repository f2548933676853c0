"""An import that still names LangGraph either works or is refused by name."""

from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langgraph import channels, config, managed, types
from langgraph.graph.message import add_messages
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.store.memory import InMemoryStore

from actorgraph import GraphConfigError, InvalidUpdateError, MessagesState, StateGraph
from tests.small_graphs import Log, chain


@pytest.mark.parametrize(
    ("hint", "remedy"),
    [
        (Annotated[list, channels.Topic(int)], "Topic. Use actorgraph's"),
        (Annotated[int, channels.EphemeralValue], "EphemeralValue. Use actorgraph's"),
        (managed.RemainingSteps, "runtime.remaining_steps"),
    ],
)
def test_its_channels_are_refused(hint, remedy):
    with pytest.raises(GraphConfigError, match=remedy):
        chain(TypedDict("State", {"key": hint}), lambda state: None)


@pytest.mark.parametrize("returned", [types.Command(goto="a"), [types.Send("a", {})], {"log": types.Overwrite([])}])
def test_its_commands_are_refused(returned):
    with pytest.raises(InvalidUpdateError, match="from actorgraph"):
        chain(Log, lambda state: returned).invoke({})


def test_its_reducer_and_its_store_work():
    def remember(state, store):
        store.put(("notes",), "last", {"text": state["messages"][-1].content})
        return {"messages": "noted"}

    store = InMemoryStore()
    graph = chain(TypedDict("State", {"messages": Annotated[list, add_messages]}), remember, store=store)
    assert [each.content for each in graph.invoke({"messages": "hi"})["messages"]] == ["hi", "noted"]
    assert store.get(("notes",), "last").value == {"text": "hi"}


def test_a_runnable_is_a_node_and_tools_condition_a_router():
    reply = AIMessage("", tool_calls=[{"name": "add", "args": {}, "id": "1"}])
    builder = StateGraph(MessagesState).add_node("model", RunnableLambda(lambda state: {"messages": reply}))
    builder.add_node("tools", lambda state: {"messages": "ran"}).add_conditional_edges("model", tools_condition)
    assert builder.set_entry_point("model").compile().invoke({"messages": "hi"})["messages"][-1].content == "ran"


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"retry_policy": types.RetryPolicy()}, "RetryPolicy"),
        ({"retry_policy": [types.RetryPolicy()]}, "RetryPolicy"),
        ({"cache_policy": types.CachePolicy()}, "CachePolicy"),
        ({"timeout": types.TimeoutPolicy(run_timeout=1)}, "TimeoutPolicy"),
    ],
)
def test_its_policies_are_refused(options, name):
    with pytest.raises(GraphConfigError, match=f"LangGraph's {name}. Import {name} from actorgraph"):
        StateGraph(Log).add_node("a", lambda state: None, **options)


@pytest.mark.parametrize("cls", [ToolNode, type("Tools", (ToolNode,), {})])
def test_its_tool_node_is_refused(cls):
    with pytest.raises(GraphConfigError, match=r"LangGraph's ToolNode. Import ToolNode from actorgraph"):
        StateGraph(MessagesState).add_node("tools", cls([]))


@pytest.mark.parametrize("schema", [Log, None, list])
def test_its_command_is_no_input(schema):
    with pytest.raises(InvalidUpdateError, match="Import Command from actorgraph"):
        chain(schema, lambda state: None).invoke(types.Command(resume="yes"))


@pytest.mark.parametrize(
    ("node", "name"),
    [
        (lambda state: types.interrupt("sure?"), "interrupt"),
        (lambda state: config.get_stream_writer(), "get_stream_writer"),
        (lambda state: config.get_store(), "get_store"),
    ],
)
def test_its_getters_are_named(node, name):
    with pytest.raises((KeyError, RuntimeError), match=f"Import {name} from actorgraph"):
        chain(Log, node).invoke({})
