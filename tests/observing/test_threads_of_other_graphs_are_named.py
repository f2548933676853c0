import pytest

from actorgraph import Command, InMemorySaver, interrupt
from actorgraph.testing import hang_node
from tests.observing.staging import idle, single, thread


def ask(state):
    return {"answer": interrupt("go?")}


@pytest.fixture
def saver():
    saver = InMemorySaver()
    single(ask, saver=saver).invoke({}, thread("asks"))
    single(idle, saver=saver).invoke({}, thread("done"))
    return saver


def test_a_renamed_graph_mentions_its_old_threads_until_it_has_run_them(saver):
    graph = single(ask, saver=saver, graph_name="renamed")
    assert graph.why().endswith(
        "Not counted here: 1 unfinished thread that last ran under another graph name ('shop')."
    )
    assert (graph.health().status, graph.health().store.other_graphs) == ("ok", {"shop": 1})
    assert graph.explain("asks").kind == "approval"
    assert graph.why("asks").startswith("Thread 'asks' of graph 'shop' has waited")
    graph.invoke(Command(resume=True), thread("asks"))
    assert graph.why() == "No run is live."
    assert graph.why("asks").startswith("Thread 'asks' finished")


def test_a_graph_that_could_not_continue_one_says_so(saver):
    graph = single(ask, "approve", saver, graph_name="renamed")
    kind, text = graph.explain("asks")
    assert kind == "incompatible"
    assert text.startswith("Thread 'asks' of graph 'shop' cannot go on under 'renamed': ") and "'work'" in text
    assert graph.explain("done").kind == "done"


def test_an_unfinished_one_is_not_promised_to_this_graphs_recover(saver):
    shop, renamed = single(idle, saver=saver), single(idle, saver=saver, graph_name="renamed")
    with hang_node(shop, "work") as fault:
        run = shop.start({}, thread("t"))
        fault.wait()
        assert single(idle, "unrelated", saver, graph_name="billing").explain("t").kind == "elsewhere"
        shop.close(timeout=0)
        with pytest.raises(Exception, match="closed"):
            run.result(60)
    assert renamed.explain("t").kind == "crashed"
    assert renamed.why("t").endswith("that graph's recover() or, after a rename, invoke(None, config) continues it.")
    assert renamed.invoke(None, thread("t")) == {"done": True}
