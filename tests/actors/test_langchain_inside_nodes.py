import asyncio
import subprocess
import sys
import threading
from uuid import uuid4

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langchain_core.tools import tool

from actorgraph import START, InMemorySaver, MessagesState, StateGraph

QUESTION = {"messages": [HumanMessage("hi")]}


def model(text="one two", **fields):
    return GenericFakeChatModel(messages=iter([AIMessage(text)]), **fields)


def one_node(fn, name="chat", **policy):
    return StateGraph(MessagesState).add_node(name, fn, **policy).add_edge(START, name).compile()


def streamed(graph):
    chunks = graph.stream(QUESTION, stream_mode="messages")
    return [(chunk.content, about["langgraph_node"]) for chunk, about in chunks if chunk.content]


def astreamed(graph):
    async def read():
        chunks = graph.astream(QUESTION, stream_mode="messages")
        return [(chunk.content, about["langgraph_node"]) async for chunk, about in chunks if chunk.content]

    return asyncio.run(read())


def plain(state):
    return {"messages": [model().invoke(state["messages"])]}


def passing_config(state, config):
    return {"messages": [model().invoke(state["messages"], config)]}


async def awaiting(state, config):
    return {"messages": [await model().ainvoke(state["messages"], config)]}


def chain():
    return RunnableLambda(lambda state: state["messages"]) | model() | (lambda reply: {"messages": [reply]})


TOKENS = [("one", "chat"), (" ", "chat"), ("two", "chat")]


@pytest.mark.parametrize("read", [streamed, astreamed])
@pytest.mark.parametrize("node", [plain, passing_config, awaiting, chain])
def test_tokens_stream_once_with_no_change_to_the_node(read, node):
    assert read(one_node(chain() if node is chain else node)) == TOKENS


def test_a_call_with_callbacks_of_its_own_streams_too():
    class Counter(BaseCallbackHandler):
        calls = 0

        def on_llm_end(self, response, **details):
            self.calls += 1

    counter = Counter()
    assert streamed(one_node(lambda _: {"messages": [model().invoke("hi", {"callbacks": [counter]})]})) == TOKENS
    assert counter.calls == 1


def test_a_model_that_cannot_stream_is_sent_whole_and_a_silenced_one_not_at_all():
    def chat(state):
        model("private", tags=["nostream"]).invoke("think")
        return {"messages": [model(disable_streaming=True).invoke("say")]}

    assert streamed(one_node(chat)) == [("one two", "chat")]


def test_parallel_nodes_keep_their_own_tokens():
    builder = StateGraph(MessagesState)
    for name in "ab":
        builder.add_node(name, lambda _, name=name: {"messages": [model(f"{name} {name}").invoke("x")]})
        builder.add_edge(START, name)
    assert sorted(each for each in streamed(builder.compile()) if each[0] != " ") == [("a", "a")] * 2 + [("b", "b")] * 2


def test_a_subgraphs_tokens_come_once_under_its_own_path():
    graph = one_node(one_node(plain), "outer")
    chunks = graph.stream(QUESTION, stream_mode="messages", subgraphs=True)
    seen = [(len(path), chunk.content, about["langgraph_node"]) for path, (chunk, about) in chunks if chunk.content]
    assert seen == [(1, *each) for each in TOKENS]
    assert streamed(graph) == [("one two", "outer")]


def test_a_tool_is_a_node():
    @tool
    def add(a: int, b: int) -> dict:
        """Add two numbers."""
        return {"total": a + b}

    graph = StateGraph().add_node(add).add_edge(START, "add").compile()
    assert graph.invoke({"a": 1, "b": 2})["total"] == asyncio.run(graph.ainvoke({"a": 1, "b": 2}))["total"] == 3


@pytest.mark.parametrize("policy", [{}, {"executor": "process"}])
def test_a_runnable_node_gets_the_runs_config(policy):
    node = RunnableLambda(lambda state, config: {"messages": [config["configurable"]["user"]]})
    graph = one_node(node, **policy)
    assert graph.invoke(QUESTION, {"configurable": {"user": "ada"}})["messages"][-1].content == "ada"


def test_streaming_messages_does_not_import_langchain():
    program = """
import sys
from actorgraph import START, MessagesState, StateGraph
graph = StateGraph(MessagesState).add_node("a", lambda _: {"messages": ["hi"]}).add_edge(START, "a").compile()
assert len(list(graph.stream({}, stream_mode="messages"))) == 1
assert not {"langchain_core", "loky", "cloudpickle", "opentelemetry"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True)


class Calls(BaseCallbackHandler):
    def __init__(self):
        self.seen, self.lock = [], threading.Lock()

    def on_chat_model_start(self, serialized, messages, **details):
        self.seen.append(details)


@pytest.mark.parametrize("form", ["invoke", "ainvoke", "stream"])
@pytest.mark.parametrize("node", [plain, passing_config, awaiting, chain, "subgraph"])
def test_the_runs_callbacks_tags_and_metadata_reach_each_model_once(form, node):
    graph = one_node(one_node(plain), "outer") if node == "subgraph" else one_node(chain() if node is chain else node)
    graph, calls, run_id = graph.with_config(checkpointer=InMemorySaver()), Calls(), uuid4()
    config = {"callbacks": [calls], "tags": ["beta"], "metadata": {"user": "ada"}, "run_id": run_id}
    config["configurable"] = {"thread_id": "t"}
    if form == "stream":
        list(graph.stream(QUESTION, config, stream_mode="messages"))
    else:
        graph.invoke(QUESTION, config) if form == "invoke" else asyncio.run(graph.ainvoke(QUESTION, config))
    (seen,) = calls.seen
    assert "beta" in seen["tags"]
    assert (seen["metadata"]["user"], seen["metadata"]["langgraph_node"]) == ("ada", "chat")
    assert seen["run_id"] != run_id
    model().invoke("outside the run")
    assert len(calls.seen) == 1


def test_a_tool_that_is_given_no_config_sees_the_runs():
    @tool
    def whoami(config: RunnableConfig):
        """Name the user."""
        return config["configurable"]["user"]

    graph = one_node(lambda state: {"messages": [whoami.invoke({})]})
    states = graph.batch([QUESTION] * 2, [{"configurable": {"user": name}} for name in ("ann", "bob")])
    assert [state["messages"][-1].content for state in states] == ["ann", "bob"]


def test_the_callbacks_of_a_runnable_around_the_graph_still_reach_its_models():
    graph, calls = one_node(plain), Calls()
    RunnableLambda(lambda given: graph.invoke(given, {"tags": ["inner"]})).invoke(QUESTION, {"callbacks": [calls]})
    RunnableLambda(graph.invoke).invoke(QUESTION, {"callbacks": [calls]})
    assert [bool(seen["parent_run_id"]) for seen in calls.seen] == [True, True]


def test_callbacks_stay_behind_when_a_node_runs_on_an_executor():
    graph = one_node(lambda state, config: {"messages": [str("callbacks" in config)]}, executor="process")
    assert graph.invoke(QUESTION, {"callbacks": [Calls()]})["messages"][-1].content == "False"


def test_a_calls_callbacks_and_tags_add_to_the_graphs():
    default, given = Calls(), Calls()
    graph = one_node(plain).with_config(callbacks=[default], tags=["a"])
    graph.invoke(QUESTION, {"callbacks": [given], "tags": ["b"]})
    assert [sorted(seen["tags"]) for seen in default.seen + given.seen] == [["a", "b"]] * 2
