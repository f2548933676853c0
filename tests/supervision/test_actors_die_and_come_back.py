import pytest

from actorgraph import InMemorySaver, LmdbSaver, NodeTimeoutError, RetryPolicy, StoreError
from actorgraph.testing import (
    FakeClock,
    FaultySaver,
    check_checkpointer,
    fail_node,
    hang_node,
    kill_checkpoint_actor,
    kill_metrics_actor,
    kill_node_actor,
)
from tests.supervision.kit import PATIENCE, Gate, fanned, lone, says, thread, until_idle, until_waiting


def test_each_accepted_task_runs_once_though_its_actor_dies():
    gate = Gate()
    graph = fanned(gate, max_concurrency=2).compile()
    run = graph.start({"n": 12})
    for calls in range(2, 12):
        gate.until_seen(calls)
        kill_node_actor(graph, "work")
        gate.let(1)
    gate.let()
    assert run.result(PATIENCE)["log"] == sorted(gate.seen) == list(range(12))
    assert gate.most == 2


def test_a_restart_turns_away_nothing_that_was_accepted():
    gate = Gate()
    graph = fanned(gate, max_concurrency=1, mailbox_size=1, retry_policy=RetryPolicy()).compile(clock=FakeClock())
    fail_node(graph, "work", times=2)
    runs = []
    for count in (1, 2):
        runs.append(graph.start({}))
        until_waiting(graph, count)
        graph.guardian.setting.clock.wait_for_timer()
    graph.pause_node("work")
    runs.append(graph.start({}))
    until_waiting(graph, 3)
    graph.guardian.setting.clock.advance(1)
    kill_node_actor(graph, "work")
    graph.resume_node("work")
    gate.let()
    assert [run.result(PATIENCE)["log"] for run in runs] == [[0]] * 3


def test_waits_and_timeouts_outlive_the_actor():
    clock = FakeClock()
    policy = RetryPolicy(max_attempts=2, jitter=False)
    graph = lone(says("work"), retry_policy=policy, timeout=3).compile(clock=clock)
    with hang_node(graph, "work", times=None) as hang:
        run = graph.start({})
        for wait in (3, 0.5, 3):
            clock.wait_for_timer()
            graph.resume_node("work")  # Returns once the actor is idle, so that the kill is dealt with at once.
            kill_node_actor(graph, "work")
            graph.resume_node("work")
            assert clock.advance_to_next() == wait
        with pytest.raises(NodeTimeoutError, match="after 2 attempts"):
            run.result(PATIENCE)
        assert hang.calls <= 2
    until_idle(graph)


def test_a_dead_metrics_actor_affects_no_run():
    graph = lone(lambda state: kill_metrics_actor(graph) or {"log": ["work"]}).compile()
    assert all(graph.invoke({})["log"] == ["work"] for _ in range(500))


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("after", range(4))
def test_a_failed_commit_is_never_acknowledged(tmp_path, durability, after):
    saver = FaultySaver(LmdbSaver(tmp_path))
    graph = lone(says("work")).add_node("last", says("last")).add_edge("work", "last").compile(saver)
    with saver.fail_commits(OSError("disk full"), times=None, after=after) as fault:
        try:
            graph.invoke({}, thread(), durability=durability)
        except StoreError as error:
            assert "disk full" in str(error)
        else:
            assert fault.strikes == 0
    snapshot = graph.get_state(thread())
    is_stored = snapshot.next or snapshot.values
    assert graph.invoke(None if is_stored else {}, thread())["log"] == ["work", "last"]


def test_a_commit_that_dies_with_its_actor_is_not_acknowledged():
    saver = FaultySaver(InMemorySaver())
    graph = lone(says("work")).compile(saver)
    with saver.hang_commits() as hang:
        runs = [graph.start({}, thread(n)) for n in range(20)]
        hang.wait()
        kill_checkpoint_actor(graph)
        assert not any(run.done() for run in runs)
    for n, run in enumerate(runs):
        try:
            result = run.result(PATIENCE)
        except StoreError:
            assert graph.invoke({}, thread(n))["log"][-1] == "work"
        else:
            assert graph.get_state(thread(n)).values == result


def test_a_faulty_saver_with_no_fault_conforms():
    check_checkpointer(lambda: FaultySaver(InMemorySaver()))
