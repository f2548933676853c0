import sys
from importlib.metadata import version

import pytest

from actorgraph import Batch, GraphConfigError, LmdbSaver, interrupt, serve
from actorgraph.store.records import Address
from tests.observing.staging import command, idle, single, thread

RENAMED = """
from actorgraph import START, StateGraph
print("starting up")
graph = StateGraph(name="renamed").add_node("approve", lambda state: None).add_edge(START, "approve")
"""


@pytest.fixture
def store(tmp_path):
    with LmdbSaver(tmp_path / "store") as saver:
        graph = single(lambda state: interrupt("go?"), "review", saver)
        for name in ("one", "two"):
            graph.invoke({"grid": {1: 2, "1": 3}}, thread(name))
    return tmp_path / "store"


@pytest.fixture
def module(tmp_path, monkeypatch):
    def write(source):
        (tmp_path / "deployed.py").write_text(source)
        return f"{tmp_path}/deployed.py:graph"

    monkeypatch.setattr(sys, "path", list(sys.path))
    yield write
    sys.modules.pop("deployed", None)


def test_a_renamed_graph_does_not_pass_over_its_old_threads(store, module):
    graph = ("--graph", module(RENAMED), "--json")
    answer = command("check", store, *graph)
    assert (answer.code, {each["thread_id"] for each in answer.json["problems"]}) == (1, {"one", "two"})
    assert command("why", store, "one", *graph).json["kind"] == "incompatible"
    assert command("check", store, *graph, "--shared-store").code == 0
    assert command("why", store, "one", *graph, "--shared-store").json["kind"] == "approval"


def test_what_a_module_prints_stays_out_of_the_json(module):
    answer = command("draw", module(RENAMED), "--json")
    assert "approve" in answer.json["drawing"] and answer.err == "starting up\n"


@pytest.mark.parametrize("line", ["import absent_dependency", "def (", "json.loads('')", "sys.exit(0)"])
def test_a_failed_import_has_its_file_and_line(store, module, line):
    code, _, err = command("check", store, "--graph", module(f"import json, sys\n{line}\n"))
    assert code == 3 and "deployed.py:2" in err


def test_a_backup_names_its_damaged_threads(store, tmp_path):
    assert command("backup", store, tmp_path / "sound").code == 0
    with LmdbSaver(store) as saver:
        [entry] = saver.get([key := Address("two").checkpoint(1)])
        saver.commit([Batch(puts=[(key, entry[:-1] + bytes([entry[-1] ^ 1]))])])
    answer = command("backup", store, tmp_path / "copy", "--json")
    assert (answer.code, [each["thread_id"] for each in answer.json["problems"]]) == (1, ["two"])
    assert command("show", tmp_path / "copy", "one").code == 0


def test_an_age_needs_its_unit(store):
    code, _, err = command("prune", store, "--max-age", 30)
    assert code == 2 and "30d" in err


def test_keys_with_the_same_text_keep_their_values(store):
    assert command("show", store, "one", "--json").json["values"]["grid"] == {"1 (int)": 2, "1": 3}


def test_what_is_no_store_gets_a_readers_advice(store):
    with serve(single(idle)) as server:
        bare = server.url.removeprefix("http://")
        for arguments in (["threads", server.url], ["draw", server.url], ["check", bare], ["why", bare]):
            code, _, err = command(*arguments)
            assert code == 2 and "is an address" in err
    code, _, err = command("threads", store.parent)
    assert code == 3 and "the folder that the application passes" in err


def test_a_bad_port_is_named(store):
    with serve(single(idle)) as server:
        code, _, err = command("dashboard", store, "--port", server.port, "--seconds", 0)
    assert code == 3 and f"port {server.port}" in err and "another port" in err
    for port in ("8400", -1, 65_536, True):
        with pytest.raises(GraphConfigError, match="port="):
            serve(single(idle), port)


def test_the_version():
    assert command("--version").out == f"actorgraph {version('actorgraph')}\n"
