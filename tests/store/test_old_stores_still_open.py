import tarfile

import pytest

from actorgraph import Command, LmdbSaver
from actorgraph.store.records import FORMAT
from tests.api.threads import thread
from tests.store.stored_threads import FIXTURES, PARCEL, shipping


@pytest.fixture(params=range(1, FORMAT + 1))
def graph(request, tmp_path):
    with tarfile.open(FIXTURES / f"format-{request.param}.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    with LmdbSaver(tmp_path) as saver:
        yield shipping(saver, "new")


def test_a_paused_thread_goes_on_with_all_that_it_remembered(graph):
    assert graph.check_threads() == []
    assert [each.value for each in graph.get_state(thread("paused")).interrupts] == ["sure?"]
    state = graph.invoke(Command(resume=True), thread("paused"))
    assert [each.content for each in state.pop("messages")] == ["hello", "hi"]
    assert state == {
        "log": [(1, b"2"), "noted", "packed", "old", "Ada", True, "sent"],
        "table": {"a": {1}, "b": "old"},
        "parcel": PARCEL,
        "text": "é" * 70 + "!",
    }


def test_history_reads_as_it_was_written(graph):
    history = list(graph.get_state_history(thread("forked")))[::-1]
    assert [each.metadata["source"] for each in history] == ["input", *["loop"] * 4, "fork", "loop"]
    assert [each.values["log"][-1:] for each in history[3:]] == [[True], ["sent"], ["anew"], ["sent"]]
    assert "weigh" in graph.time_travel("forked").graph_at(1)
