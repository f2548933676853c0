import json
from typing import Annotated

import pydantic
import pytest
from langchain_core import messages as langchain

from actorgraph import REMOVE_ALL_MESSAGES, InvalidUpdateError, MessagesState, Overwrite, RemoveMessage, add_messages
from tests.small_graphs import chain


def after(history, written):
    return chain(MessagesState, lambda state: {"messages": written}).invoke({"messages": history})["messages"]


def said(text, id):
    return {"role": "user", "content": text, "id": id}


@pytest.mark.parametrize(
    ("written", "role", "kind"),
    [
        ("hi", "user", "human"),
        (("ai", "hi"), "assistant", "ai"),
        ({"role": "system", "content": "hi"}, "system", "system"),
        ({"type": "human", "content": "hi"}, "user", "human"),
    ],
)
def test_plain_data_becomes_a_dict_that_a_client_accepts_and_that_reads_like_a_message(written, role, kind):
    (message,) = after([], written)
    assert json.loads(json.dumps(message)) == {"role": role, "content": "hi"}
    assert (message.content, message.type, message.tool_calls) == ("hi", kind, [])
    assert message.id


def test_langchain_messages_stay_as_they_are_and_the_callers_own_are_untouched():
    question = langchain.HumanMessage("hi")
    question.id = None
    history = after([question], langchain.AIMessage("hello"))
    assert [type(each) for each in history] == [langchain.HumanMessage, langchain.AIMessage]
    assert all(each.id for each in history) and question.id is None


def test_a_known_id_replaces_in_place():
    history = after([said("a", "1"), said("b", "2")], [said("c", "3"), said("A", "1")])
    assert [each.content for each in history] == ["A", "b", "c"]


@pytest.mark.parametrize("remove", [RemoveMessage, langchain.RemoveMessage])
def test_messages_are_removed_by_id(remove):
    history = [said("a", "1"), said("b", "2")]
    assert [each.id for each in after(history, [remove(id="1")])] == ["2"]
    assert [each.content for each in after(history, [remove(id=REMOVE_ALL_MESSAGES), "new"])] == ["new"]
    with pytest.raises(ValueError, match="no message has the id '9'"):
        after(history, [remove(id="9")])


def test_a_message_keeps_one_id_in_every_stream():
    graph = chain(MessagesState, lambda state: {"messages": "hi"})
    chunks = dict(graph.stream({"messages": []}, stream_mode=["updates", "values", "messages"]))
    assert chunks["updates"]["n0"]["messages"].id == chunks["values"]["messages"][0].id == chunks["messages"][0].id


@pytest.mark.parametrize("length", [1, 100])
@pytest.mark.parametrize("whole", [lambda state: state, lambda state: {"messages": state["messages"]}])
def test_a_handed_history_may_be_edited_and_returned(length, whole):
    def edit(state):
        state["messages"][0]["content"] = "edited"
        state["messages"].append(("ai", "added"))
        return whole(state)

    history = chain(MessagesState, edit).invoke({"messages": ["hi"] * length})["messages"]
    assert [each.content for each in history] == ["edited", *["hi"] * (length - 1), "added"]


def test_dropping_messages_in_place_is_refused_since_the_reducer_would_keep_them():
    def drop(state):
        del state["messages"][0]
        return state

    with pytest.raises(InvalidUpdateError, match="Overwrite"):
        chain(MessagesState, drop).invoke({"messages": ["a", "b"]})
    assert [each.content for each in after(["a"], Overwrite(["b"]))] == ["b"]


def test_a_history_plus_one_does_not_repeat_itself():
    graph = chain(MessagesState, lambda state: {"messages": state["messages"] + ["b"]})
    assert [each.content for each in graph.invoke({"messages": "a"})["messages"]] == ["a", "b"]


def test_a_model_state_holds_a_history():
    class Chat(pydantic.BaseModel):
        messages: Annotated[list[langchain.AnyMessage], add_messages]

    graph = chain(Chat, lambda state: {"messages": langchain.AIMessage(state.messages[-1].content * 2)})
    assert graph.invoke({"messages": [("user", "a")]})["messages"][-1].content == "aa"


def test_add_messages_works_alone_and_changes_neither_argument():
    left, right = [langchain.HumanMessage("a")], [langchain.AIMessage("b")]
    assert [each.content for each in add_messages(left, right)] == ["a", "b"]
    assert len(left) == len(right) == 1


@pytest.mark.parametrize("written", [5, {"content": "no role"}])
def test_what_is_no_message_is_refused(written):
    with pytest.raises(InvalidUpdateError, match="message"):
        after([], written)


def test_a_clients_tool_calls_read_as_langchains_and_stay_as_they_were(capsys):
    call = {"id": "1", "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}
    result = {"role": "tool", "content": [{"type": "text", "text": "2"}], "tool_call_id": "1"}
    asked, answered = after([], [{"role": "assistant", "content": None, "tool_calls": [call]}, result])
    assert asked.tool_calls == [{"name": "add", "args": {"a": 1}, "id": "1", "type": "tool_call"}]
    assert asked["tool_calls"] == [call]
    assert (answered.tool_call_id, answered.text) == ("1", "2")
    answered.content = "3"
    answered.pretty_print()
    assert capsys.readouterr().out == "[tool] 3\n"
