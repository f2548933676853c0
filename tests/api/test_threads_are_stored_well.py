import asyncio
import operator
import threading
import time
from array import array
from collections import ChainMap, Counter
from datetime import datetime, timedelta
from types import MappingProxyType
from typing import Annotated, TypedDict
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest

from actorgraph import (
    END,
    START,
    CheckpointNotFoundError,
    Command,
    InMemorySaver,
    LmdbSaver,
    MessagesState,
    RetentionPolicy,
    SerializationError,
    StateGraph,
    UntrackedValue,
    reducers,
)
from tests.api.threads import WAIT, Log, T, abc, asks, chain, entries, says, stored_bytes, thread
from tests.async_saver import AsyncSaver


def read_back(graph):
    """The newest state as the store has it. `get_state` may answer from memory."""
    return next(graph.get_state_history(T)).values


def test_values_come_back_with_their_types():
    note = [(1, 2), {(3, 4)}, Counter("aab"), datetime(2030, 1, 1, tzinfo=ZoneInfo("Europe/Oslo"))]
    graph = chain(InMemorySaver(), a=lambda state: {"note": note})
    graph.invoke({}, T)
    assert repr(read_back(graph)["note"]) == repr(note)


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_a_value_that_cannot_be_stored_is_refused_by_key_and_type(durability):
    saver = InMemorySaver()
    with pytest.raises(SerializationError, match=r"'note'.*lock"):
        chain(saver, a=says("a"), b=lambda state: {"note": threading.Lock()}).invoke({}, T, durability=durability)
    if durability == "exit":
        assert entries(saver) == []
    else:
        assert abc(saver).invoke(None, T)["log"] == list("abc")


def test_secrets_and_untracked_values_are_never_stored():
    class State(Log):
        client: Annotated[object, UntrackedValue]

    graph = chain(InMemorySaver(), State, child=chain(None, State, a=asks("ok?")))
    graph.invoke({"client": "hunter1"}, thread(api_key="hunter2"), context={"token": "hunter3"})
    assert not any(b"hunter" in value for _, value in entries(graph.checkpointer))


@pytest.mark.parametrize("name", [7, UUID(int=7), "ü/💬|:\0\ud800", "x" * 10_000], ids=["int", "uuid", "odd", "long"])
def test_any_reasonable_thread_id_works(tmp_path, name):
    graph = chain(LmdbSaver(tmp_path), child=chain(a=asks("ok?")))
    graph.invoke({}, thread(name))
    assert [(each.thread_id, each.status) for each in graph.list_threads()] == [(str(name), "paused")]
    assert graph.invoke(Command(resume="yes"), thread(str(name))) == {"log": ["yes"]}


@pytest.mark.parametrize("is_lmdb", [False, True])
def test_a_saver_deletes_a_thread_with_its_subgraphs(tmp_path, is_lmdb):
    saver = LmdbSaver(tmp_path) if is_lmdb else InMemorySaver()
    graph = chain(saver, own=chain(True, a=says("a")), child=chain(b=asks("ok?")))
    graph.invoke({}, thread("kept"))
    stored = entries(saver)
    for delete in (saver.delete_thread, lambda name: asyncio.run(saver.adelete_thread(name)), graph.delete_thread):
        assert graph.invoke({}, thread(1))["log"] == ["a"]
        delete(1)
        assert entries(saver) == stored


class Watched(InMemorySaver):
    def __init__(self):
        super().__init__()
        self.commits, self.is_open = 0, threading.Event()
        self.is_open.set()

    def commit(self, batches):
        assert self.is_open.wait(WAIT)
        self.commits += 1
        return super().commit(batches)


def loop(saver, node, until, **options):
    builder = StateGraph(Log).add_node("a", node).add_edge(START, "a")
    builder.add_conditional_edges("a", lambda state: "a" if len(state["log"]) < until else END)
    return builder.compile(saver, **options)


@pytest.mark.parametrize(("durability", "most"), [("sync", 0), ("async", 8)])
def test_a_run_is_only_so_far_ahead_of_its_store(durability, most):
    saver, lags = Watched(), []

    def node(state):
        lags.append(len(state["log"]) - len(graph.get_state(T).values.get("log", ())))
        if len(lags) == 7:
            saver.is_open.set()
        return {"log": [1]}

    graph = loop(saver, node, 60)
    if durability == "async":
        saver.is_open.clear()
    assert graph.invoke({"log": []}, T, durability=durability) == read_back(graph)
    assert most - 2 <= max(lags) <= most


def test_exit_durability_writes_once():
    graph = loop(Watched(), says("a"), 20)
    assert graph.invoke({}, T, durability="exit") == read_back(graph)
    assert (graph.checkpointer.commits, len(list(graph.get_state_history(T)))) == (1, 1)


def test_an_async_saver_serves_both_forms():
    options = {"retention": RetentionPolicy(keep_last=2)}
    graph = chain(AsyncSaver(), options=options, a=asks(1), child=chain(b=asks(2)), c=asks(3))
    graph.invoke({}, T)
    asyncio.run(graph.ainvoke(Command(resume="x"), T))
    graph.invoke(Command(resume="y"), T)
    asyncio.run(graph.aupdate_state(T, {"log": ["z"]}, "c"))
    assert asyncio.run(graph.aget_state(T)).values == {"log": list("xyz")}


class Growing(TypedDict, total=False):
    added: Annotated[list, operator.add]
    merged: Annotated[dict, reducers.merge]
    whole: list
    text: str


TEXT = "x" * 200


def reply(state):
    return {"messages": [("assistant", TEXT + state["messages"][-1].content[:1])]}


def whole_plus_one(state):
    return {"whole": [*(dict(each) for each in state.get("whole", ())), {"text": TEXT}]}


GROWING = {
    "add": (Growing, lambda state: {"added": [TEXT]}),
    "merge": (Growing, lambda state: {"merged": {str(len(state.get("merged", ()))): TEXT}}),
    "whole list plus one": (Growing, whole_plus_one),
    "whole list plus one in a subgraph": (Growing, chain(None, Growing, a=whole_plus_one)),
    "text": (Growing, lambda state: {"text": state.get("text", "") + TEXT}),
    "chat": (MessagesState, reply),
    "chat two subgraphs down": (MessagesState, chain(None, MessagesState, a=chain(None, MessagesState, b=reply))),
    "chat in a called graph": (MessagesState, lambda state: CHAT.invoke(state)),
}
CHAT = chain(None, MessagesState, b=reply)


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("kind", GROWING)
def test_stored_bytes_grow_linearly(kind, durability):
    schema, node = GROWING[kind]
    graph, sizes = chain(InMemorySaver(), schema, node=node), []
    for _ in range(2):
        for _ in range(60):
            graph.invoke({"messages": [("user", TEXT)]} if schema is MessagesState else {}, T, durability=durability)
        sizes.append(stored_bytes(graph.checkpointer))
    assert sizes[1] < 2.5 * sizes[0]  # Storing whole states would make it 4.


def test_retention_keeps_the_newest_checkpoints():
    graph = abc(retention=RetentionPolicy(keep_last=2))
    graph.invoke({}, T)
    dropped = graph.get_state(T).config
    graph.invoke({}, T)
    assert [each.values["log"] for each in graph.get_state_history(T)] == [list("abcabc"), list("abcab")]
    with pytest.raises(CheckpointNotFoundError, match="retention"):
        graph.get_state(dropped)


def test_retention_by_age_spares_the_newest(monkeypatch):
    graph, now = abc(retention=RetentionPolicy(max_age=timedelta(days=1))), time.time()
    graph.invoke({}, T)
    monkeypatch.setattr(time, "time", lambda: now + 2 * 86400)
    assert graph.get_state(T).values["log"] == list("abc")
    graph.update_state(T, {"log": ["late"]})
    assert [each.values["log"] for each in graph.get_state_history(T)] == [[*"abc", "late"]]


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("own_history", [None, True])
def test_retention_frees_space(tmp_path, own_history, durability):
    saver, counter = LmdbSaver(tmp_path), iter(range(10**6))
    child = chain(own_history, a=lambda state: {"note": f"{next(counter)}" + "x" * 3000})
    graph, sizes = chain(saver, options={"retention": RetentionPolicy(keep_last=3)}, child=child), []
    for _ in range(60):
        graph.invoke({}, T, durability=durability)
        sizes.append(stored_bytes(saver))
    assert max(sizes[30:]) < 1.3 * max(sizes[:30])


@pytest.mark.parametrize("key", ["note", "log"])
def test_a_write_is_stored_once_and_its_task_still_shows_it(key):
    writes = [{key: [f"{n} " * 5000]} for n in range(2)]
    graph = chain(InMemorySaver(), a=lambda state: writes[0], b=lambda state: writes[1])
    graph.invoke({"log": ["start " * 5000]}, T)
    assert [each.tasks[0].result for each in graph.get_state_history(T) if each.next in [("a",), ("b",)]] == writes[
        ::-1
    ]
    assert sum(value.count(b"1 " * 5000) for _, value in entries(graph.checkpointer)) == 1


def test_a_write_that_is_merged_into_a_large_dict_stores_no_other_key():
    class Table(TypedDict):
        table: Annotated[dict, operator.or_]

    graph = chain(InMemorySaver(), Table, a=lambda state: {"table": {"key 0": -1}})
    graph.invoke({"table": {f"key {n}": n for n in range(1000)}}, T)
    assert sum(value.count(b"key 999") for _, value in entries(graph.checkpointer)) <= 2  # The input, and its step.
    assert read_back(graph)["table"]["key 0"] == -1


@pytest.mark.parametrize("wrap", [ChainMap, MappingProxyType, dict])
def test_whatever_can_be_stored_is_stored_again_once_changed_in_place(wrap):
    def change(state):
        state["note"]["items"].append(2)
        return {"note": state["note"]}

    graph, note = chain(InMemorySaver(), a=change), wrap({"items": array("i", [1])})
    graph.invoke({"note": note}, T)
    assert (read_back(graph)["note"]["items"].tolist(), note["items"].tolist()) == ([1, 2], [1])


def test_an_update_reads_no_more_for_all_the_updates_before_it():
    class Counting(InMemorySaver):
        reads = 0

        def get(self, keys):
            self.reads += len(keys)
            return super().get(keys)

    graph, reads = abc(Counting(), interrupt_after=["a"]), []
    graph.invoke({"log": []}, T)
    for n in range(30):
        graph.update_state(T, {"note": n})
        reads.append(graph.checkpointer.reads)
    assert (reads[-1] - reads[-2], graph.get_state(T).next) == (reads[2] - reads[1], ("b",))
