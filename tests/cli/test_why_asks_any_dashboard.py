from actorgraph import InMemorySaver, serve
from actorgraph.dashboard import serve_store
from actorgraph.testing import hang_node
from tests.observing.staging import command, idle, single, thread


def test_any_thread_id_is_found_and_an_unknown_one_has_its_exit_code():
    graph, odd = single(idle, saver=InMemorySaver()), "a&b é \udcff"
    graph.invoke({}, thread(odd))
    with serve(graph) as live, serve_store(graph.checkpointer) as stored:
        for server in (live, stored):
            assert command("why", server.url, odd, "--json").json["kind"] == "done"
            assert command("why", server.url, "absent").code == 4


def test_a_stores_dashboard_does_not_take_a_run_of_its_own_process_for_a_crash():
    graph = single(idle, saver=InMemorySaver())
    with serve_store(graph.checkpointer) as server, hang_node(graph, "work") as fault:
        run = graph.start({}, thread("t"))
        fault.wait()
        assert command("why", server.url, "t", "--json").json["kind"] == "elsewhere"
    run.result(60)
