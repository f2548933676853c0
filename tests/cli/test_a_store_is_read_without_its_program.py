import subprocess
import sys
from contextlib import contextmanager
from decimal import Decimal

import pytest
from langchain_core.messages import HumanMessage

from actorgraph import START, Batch, Command, LmdbSaver, StateGraph, interrupt
from actorgraph.store.records import Address
from tests.observing.staging import command, idle, single, thread

PROGRAM = """
import sys
from dataclasses import dataclass
from actorgraph import START, LmdbSaver, StateGraph

@dataclass
class Order:
    item: str

def ship(state):
    print("shipping", flush=True)
    sys.stdin.readline()

builder = StateGraph(name="shop").add_node("take", lambda state: {"order": Order("tea")}).add_node(ship)
graph = builder.add_edge(START, "take").add_edge("take", "ship").compile(LmdbSaver(sys.argv[1]))
graph.invoke({}, {"configurable": {"thread_id": "order-1"}})
"""


@contextmanager
def shipping(store):
    arguments = [sys.executable, "-c", PROGRAM, str(store)]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as program:
        try:
            assert program.stdout.readline() == "shipping\n"
            yield program
        finally:
            program.kill()


def reviewing(saver):
    builder = StateGraph(name="shop").add_node("write", lambda state: {"draft": "hello"})
    builder.add_node("review", lambda state: {"ok": interrupt("send it?")})
    return builder.add_edge(START, "write").add_edge("write", "review").compile(saver)


@pytest.fixture
def store(tmp_path):
    with LmdbSaver(tmp_path / "store") as saver:
        graph = reviewing(saver)
        graph.invoke({}, thread("finished"))
        graph.invoke(Command(resume=True), thread("finished"))
        graph.invoke({}, thread("waiting"))
    return tmp_path / "store"


def test_a_store_is_read_while_it_is_in_use_and_after_its_process_is_killed(tmp_path):
    with shipping(tmp_path / "live"):
        order = command("show", tmp_path / "live", "order-1", "--json").json["values"]["order"]
        assert order == {"__class__": "__main__:Order", "item": "tea"}
        assert command("why", tmp_path / "live", "order-1", "--json").json["kind"] == "elsewhere"
        assert command("backup", tmp_path / "live", tmp_path / "copy", "--json").json["threads"] == 1
    for folder in ("live", "copy"):
        assert "at step 2, before 'ship'" in command("why", tmp_path / folder).out
        assert command("why", tmp_path / folder, "order-1", "--json").json["kind"] == "crashed"
        assert command("check", tmp_path / folder).code == 0


def test_prune_leaves_a_thread_that_another_process_runs(tmp_path):
    with shipping(tmp_path) as program:
        assert command("prune", tmp_path, "--keep-last", 1, "--json").json["busy"] == ["order-1"]
        program.communicate("\n", timeout=60)
        assert program.returncode == 0


def test_threads_show_and_history(store):
    listed = command("threads", store, "--json").json
    assert [(each["thread_id"], each["status"]) for each in listed] == [("waiting", "paused"), ("finished", "done")]
    assert "waiting" not in command("threads", store, "--status", "done").out
    assert "And 1 older thread." in command("threads", store, "--limit", 1).out
    shown = command("show", store, "waiting", "--json").json
    assert (shown["values"], shown["next"]) == ({"draft": "hello"}, ["review"])
    assert [each["value"] for each in shown["interrupts"]] == ["send it?"]
    assert "which asks 'send it?'" in command("why", store, "waiting").out
    past = command("history", store, "finished", "--values", "--json").json
    assert [(each["step"], each["ran"]) for each in past[:2]] == [(2, ["review"]), (1, ["write"])]
    older = command("show", store, "finished", "--checkpoint", past[1]["checkpoint_id"], "--json").json
    assert older["values"] == past[1]["values"] == {"draft": "hello"}
    assert len(command("history", store, "finished", "--limit", 2).out.splitlines()) == 3


def test_prune_keeps_the_newest_and_the_thread_goes_on(store):
    before = command("threads", store, "--json").json
    planned = command("prune", store, "--keep-last", 1, "--dry-run", "--json").json["checkpoints"]
    assert command("threads", store, "--json").json == before
    assert command("prune", store, "--max-age", "1d", "--json").json["checkpoints"] == 0
    with LmdbSaver(store) as saver:
        graph = reviewing(saver)
        updated = set(graph.list_threads())
        assert command("prune", store, "--max-age", "0s", "--json").json["checkpoints"] == planned > 0
        assert set(graph.list_threads()) == updated
        assert len(list(graph.get_state_history(thread("waiting")))) == 1
        assert graph.invoke(Command(resume="yes"), thread("waiting")) == {"draft": "hello", "ok": "yes"}
    assert command("check", store).code == 0


def test_check_names_the_damaged_thread(store):
    with LmdbSaver(store) as saver:
        saver.commit([Batch(puts=[(Address("finished").checkpoint(2), b"rubbish")])])
    answer = command("check", store, "--json")
    assert (answer.code, [each["thread_id"] for each in answer.json["problems"]]) == (1, ["finished"])


def test_new_code_is_checked_against_a_store_and_drawn(store, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "renamed_shop.py").write_text(
        "from actorgraph import START, StateGraph\n"
        "graph = StateGraph(name='shop').add_node('approve', lambda state: None).add_edge(START, 'approve')\n"
    )
    name = f"{tmp_path}/renamed_shop.py:graph"
    code, out, _ = command("check", store, "--graph", name)
    assert code == 1 and "is to run 'review' next, and the graph has no such node" in out
    assert command("why", store, "waiting", "--graph", name, "--json").json["kind"] == "incompatible"
    assert "approve" in command("draw", name).out
    assert (
        command("draw", store, "waiting", "--format", "mermaid").out.strip() == reviewing(None).draw_mermaid().strip()
    )
    assert command("draw", f"{name}x").code == 3


def test_mistakes_have_their_exit_codes_and_create_nothing(store, tmp_path):
    missing = tmp_path / "missing"
    for name, *rest in (["threads"], ["check"], ["why"], ["prune", "--keep-last", 1], ["backup", tmp_path / "copy"]):
        assert command(name, missing, *rest).code == 3
    assert not missing.exists()
    for name in ("show", "history", "why", "draw"):
        code, _, err = command(name, store, "waitin")
        assert code == 4 and "'waiting'" in err
    assert command("show", store, "waiting", "--checkpoint", 99).code == 4
    assert command("prune", store).code == command("prune", store, "--max-age", "soon").code == 2
    assert command("backup", store, store).code == 3


def test_stored_text_cannot_command_the_terminal(tmp_path):
    nasty = "a\x1b[2J\x9b\r\u202e\ud800z"

    def failing(state):
        raise ValueError(nasty)

    with LmdbSaver(tmp_path) as saver, pytest.raises(ValueError):
        single(failing, nasty[:-2], saver).invoke({nasty[:-2]: nasty}, thread(nasty))
    for name, *rest in (["threads"], ["why"], ["draw"], ["show", nasty], ["history", nasty, "--values"], ["show", "a"]):
        for flags in ([], ["--json"]):
            _, out, err = command(name, tmp_path, *rest, *flags)
            assert (out + err).strip() and (out + err).replace("\n", "").isprintable()
    assert command("threads", tmp_path, "--json").json[0]["thread_id"] == nasty


def test_any_value_becomes_strict_json(tmp_path):
    with LmdbSaver(tmp_path) as saver:
        values = {"n": float("nan"), "price": Decimal("1.50"), "grid": {(1, 2): {3}}, "raw": b"\xff"}
        single(idle, saver=saver).invoke(values, thread("t"))
    shown = command("show", tmp_path, "t", "--json").json["values"]
    assert shown == {"n": "nan", "price": "1.50", "grid": {"(1, 2)": [3]}, "raw": "b'\\xff'", "done": True}


def test_the_dashboard_serves_a_store(store):
    answer = command("dashboard", store, "--seconds", 0, "--json")
    assert answer.code == 0 and answer.json["url"].startswith("http://127.0.0.1:")


def test_an_object_of_a_known_class_is_shown_as_its_fields_too(tmp_path):
    with LmdbSaver(tmp_path) as saver:
        single(idle, saver=saver).invoke({"said": HumanMessage("hi")}, thread("t"))
    said = command("show", tmp_path, "t", "--json").json["values"]["said"]
    assert (said["__class__"], said["content"]) == ("langchain_core.messages.human:HumanMessage", "hi")
