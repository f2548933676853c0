"""LangChain sees a message's id, and a model client does not."""

import json

import httpx
import openai
import pytest
from langchain_core.messages import convert_to_messages, filter_messages, trim_messages
from langchain_core.tools import tool

from actorgraph import MessagesState, RemoveMessage, add_messages
from tests.small_graphs import chain

CHAT = ["a", ("ai", "b"), "c"]


def last_two(messages):
    return trim_messages(messages, max_tokens=2, token_counter=len)


def contents_after(write):
    graph = chain(MessagesState, lambda state: {"messages": write(state["messages"])})
    return [message.content for message in graph.invoke({"messages": CHAT})["messages"]]


@pytest.mark.parametrize("helper", [last_two, filter_messages, convert_to_messages])
def test_what_a_langchain_helper_returns_is_not_added_again(helper):
    assert contents_after(helper) == ["a", "b", "c"]


def test_a_trimming_node_removes_only_the_oldest():
    def trim(messages):
        kept = {message.id for message in last_two(messages)}
        return [RemoveMessage(message.id) for message in messages if message.id not in kept]

    assert contents_after(trim) == ["b", "c"]


def test_a_copy_replaces_its_message_and_a_spread_dict_is_new():
    def edit(messages):
        edited = messages[0].copy()
        edited.content = "A"
        return [edited, {**messages[1], "content": "B", "id": messages[1].id}, {**messages[2], "content": "C"}]

    assert contents_after(edit) == ["A", "B", "c", "C"]


def test_a_clients_request_has_no_ids():
    requests = []

    def answer(request):
        requests.append(json.loads(request.content))
        return httpx.Response(200, json={"choices": []})

    messages = add_messages([], CHAT)
    assert [each.id for each in convert_to_messages(messages)] == [each.id for each in messages]
    messages[1] = messages[1].copy()
    messages[2]["role"] = messages[2].pop("role")
    transport = httpx.Client(transport=httpx.MockTransport(answer))
    with openai.OpenAI(api_key="none", base_url="http://127.0.0.1", http_client=transport) as client:
        client.chat.completions.create(model="any", messages=messages)
    assert [sorted(each) for each in requests[0]["messages"]] == [["content", "role"]] * 3


@pytest.mark.parametrize(
    "call",
    [
        {"id": "1", "name": "double", "args": {"n": 3}},
        {"id": "1", "type": "function", "function": {"name": "double", "arguments": '{"n": 3}'}},
    ],
)
def test_a_langchain_tool_takes_a_tool_call(call):
    @tool
    def double(n: int):
        """Twice n."""
        return 2 * n

    graph = chain(MessagesState, lambda state: {"messages": double.invoke(state["messages"][-1].tool_calls[0])})
    answered = graph.invoke({"messages": {"role": "assistant", "content": "", "tool_calls": [call]}})["messages"][-1]
    assert (answered.content, answered.tool_call_id) == ("6", "1")
