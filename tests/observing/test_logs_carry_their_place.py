import asyncio
import logging
import subprocess
import sys

import pytest
import structlog

from actorgraph import START, CircuitBreaker, InMemorySaver, RetryPolicy, StateGraph
from tests.observing.staging import broken, single, thread

TWICE = RetryPolicy(max_attempts=2, initial_interval=0)


@pytest.fixture
def entries():
    capture = structlog.testing.LogCapture()
    structlog.configure(processors=[structlog.contextvars.merge_contextvars, capture])
    yield capture.entries
    structlog.reset_defaults()


def speak(state):
    structlog.get_logger().info("mine")


async def aspeak(state):
    await asyncio.sleep(0)
    speak(state)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_nodes_own_logs_say_where_they_were_written(entries, is_async):
    builder = StateGraph(name="shop").add_node("a", speak).add_node("b", aspeak).add_node("c", speak, timeout=60)
    graph = builder.add_edge(START, "a").add_parallel_edges("a", ["b", "c"]).compile(InMemorySaver())
    with structlog.contextvars.bound_contextvars(request="r1"):
        asyncio.run(graph.ainvoke({}, thread("t"))) if is_async else graph.invoke({}, thread("t"))
        assert structlog.contextvars.get_contextvars() == {"request": "r1"}
    mine = [each for each in entries if each["event"] == "mine"]
    assert sorted((each["node"], each["step"]) for each in mine) == [("a", 1), ("b", 2), ("c", 2)]
    assert {(each["graph"], each["thread"], each["attempt"], each["request"]) for each in mine} == {
        ("shop", "t", 1, "r1")
    }
    assert len({each["run"] for each in mine}) == 1


def test_each_attempt_logs_its_own_number(entries):
    with pytest.raises(ConnectionError):
        single(lambda state: speak(state) or broken(state), retry_policy=TWICE).invoke({})
    assert [each["attempt"] for each in entries if each["event"] == "mine"] == [1, 2]


def test_faults_are_logged_with_their_place_and_without_state(entries):
    graph = single(broken, saver=InMemorySaver(), retry_policy=TWICE, circuit_breaker=CircuitBreaker(1))
    with pytest.raises(ConnectionError):
        graph.invoke({"password": "hunter2"}, thread("t"))
    faults = [each for each in entries if each["log_level"] in ("warning", "error")]
    assert [each["event"] for each in faults] == ["task will be retried", "circuit opened", "run failed"]
    assert {(each["graph"], each["thread"], each["step"], each["node"]) for each in faults} == {
        ("shop", "t", 1, "work")
    }
    assert "hunter2" not in repr(entries)


def test_without_structlog_the_events_go_to_logging(caplog):
    with caplog.at_level(logging.ERROR, "actorgraph"), pytest.raises(ConnectionError):
        single(broken).invoke({}, thread("t"))
    [message] = [each for each in caplog.messages if "run failed" in each]
    assert "thread='t'" in message and "node='work'" in message


def test_with_no_logging_set_up_nothing_is_printed_or_loaded():
    program = """
import sys
from actorgraph import START, StateGraph
try:
    StateGraph().add_node("a", lambda state: 1 / 0).add_edge(START, "a").compile().invoke({})
except ZeroDivisionError:
    sys.exit("structlog" in sys.modules or "prometheus_client" in sys.modules)
sys.exit(2)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=100)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
