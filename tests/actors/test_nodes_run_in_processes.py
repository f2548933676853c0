import asyncio
import ctypes
import operator
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import Annotated, TypedDict

import loky.process_executor
import psutil
import pytest

from actorgraph import (
    START,
    ActorGraphError,
    Command,
    InMemorySaver,
    NodeCrashedError,
    NodeTimeoutError,
    RetryPolicy,
    Send,
    StateGraph,
    get_config,
    get_store,
    get_stream_writer,
    interrupt,
)
from actorgraph.testing import FakeClock

THREAD = {"configurable": {"thread_id": "t"}}
TWICE = RetryPolicy(max_attempts=2, initial_interval=0.001)


class State(TypedDict, total=False):
    value: object
    other: object
    log: Annotated[list, operator.add]


def one_node(fn, schema=State, saver=None, executor="process", **policy):
    builder = StateGraph(schema).add_node("work", fn, executor=executor, **policy)
    return builder.add_edge(START, "work").compile(saver)


def until(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return value


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def spin_after_writing_pid(path):
    def spin(state):
        path.write_text(str(os.getpid()))
        while True:
            pass

    return spin


def pid_in(path):
    return int(until(lambda: path.exists() and path.read_text()))


def test_a_closure_runs_in_another_process_which_is_reused():
    offset = 40
    graph = one_node(lambda state: {"value": state["value"] + offset, "other": os.getpid()})
    first, second = graph.invoke({"value": 2}), asyncio.run(graph.ainvoke({"value": 3}))
    assert (first["value"], second["value"]) == (42, 43)
    assert first["other"] == second["other"] != os.getpid()


def test_an_async_node_gets_its_config_and_runtime():
    async def work(state, config, runtime):
        await asyncio.sleep(0)
        return {"value": (config["configurable"]["user"], runtime.context, runtime.node, runtime.attempt)}

    state = one_node(work).invoke({}, {"configurable": {"user": "ada"}}, context={"plan": "pro"})
    assert state["value"] == ("ada", {"plan": "pro"}, "work", 1)


def test_a_wide_fan_out_takes_no_more_processes_than_there_are_cpus():
    builder = StateGraph(State).add_node("work", lambda _: {"log": [os.getpid()]}, executor="process")
    pids = builder.add_conditional_edges(START, lambda _: [Send("work", 0)] * 200).compile().invoke({})["log"]
    assert len(pids) == 200
    assert len(set(pids)) <= os.cpu_count()


def test_a_timeout_kills_the_call(tmp_path):
    with pytest.raises(NodeTimeoutError):
        one_node(spin_after_writing_pid(tmp_path / "pid"), timeout=1.0).invoke({})
    until(lambda: is_gone(pid_in(tmp_path / "pid")))


def test_a_cancelled_run_kills_the_call(tmp_path):
    run = one_node(spin_after_writing_pid(tmp_path / "pid")).start({})
    pid = pid_in(tmp_path / "pid")
    run.cancel()
    until(lambda: is_gone(pid))


def test_importing_the_nodes_module_does_not_count_against_the_timeout(tmp_path, monkeypatch):
    (tmp_path / "slow_to_import.py").write_text(
        f"import os, time\ntime.sleep(1.2 * (os.getpid() != {os.getpid()}))\ndef work(state): return {{'value': 1}}"
    )
    monkeypatch.syspath_prepend(tmp_path)
    from slow_to_import import work

    assert one_node(work, timeout=1.0).invoke({})["value"] == 1


def segfault():
    import faulthandler
    import resource

    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(0)


def test_a_crash_is_one_failed_attempt_of_that_task_alone(tmp_path):
    def work(job, runtime):
        if job == "bystander":
            (tmp_path / "began").touch()
            until((tmp_path / "retried").exists)
        elif runtime.attempt == 1:
            until((tmp_path / "began").exists)
            segfault()
        else:
            (tmp_path / "retried").touch()
        return {"log": [(job, runtime.attempt)]}

    builder = StateGraph(State).add_node(work, executor="process", retry_policy=TWICE, max_concurrency=2)
    builder.add_conditional_edges(START, lambda _: [Send("work", "bystander"), Send("work", "crasher")])
    assert builder.compile().invoke({})["log"] == [("bystander", 1), ("crasher", 2)]


@pytest.mark.parametrize(("leave", "reason"), [(sys.exit, r"SystemExit\(3\)"), (os._exit, r"EXIT\(3\)")])
def test_an_exit_is_a_crash_of_the_node(leave, reason):
    with pytest.raises(NodeCrashedError, match=reason):
        one_node(lambda state: leave(3)).invoke({})


def test_a_crash_is_no_timeout_however_late_it_is_reported(monkeypatch):
    clock, report = FakeClock(), loky.process_executor.get_exitcodes_terminated_worker

    def late_report(workers):
        time.sleep(1)  # For the event loop to see the death.
        clock.advance(100)
        return report(workers)

    monkeypatch.setattr(loky.process_executor, "get_exitcodes_terminated_worker", late_report)
    builder = StateGraph(State).add_node("work", lambda state: os._exit(3), executor="process", timeout=10)
    with pytest.raises(NodeCrashedError, match=r"EXIT\(3\)"):
        builder.add_edge(START, "work").compile(clock=clock).invoke({})


def test_a_worker_keeps_a_large_model_that_a_call_loaded():
    def work(state):
        if state["value"] == "load":
            sys.model = b"x" * 320_000_000
            time.sleep(1.1)  # loky looks at a worker's memory once a second.
            return None
        return {"value": len(vars(sys).pop("model", ""))}

    graph = one_node(work)
    graph.invoke({"value": "load"})
    assert graph.invoke({"value": "use"})["value"] == 320_000_000


def test_a_worker_that_dies_while_idle_costs_no_attempt():
    graph = one_node(lambda state: {"value": os.getpid()})
    os.kill(pid := graph.invoke({})["value"], signal.SIGKILL)
    until(lambda: not psutil.pid_exists(pid))
    assert graph.invoke({})["value"] != pid


def test_an_error_keeps_its_class_fields_and_traceback_though_it_cannot_be_unpickled():
    class Declined(Exception):
        def __init__(self, *, code):
            super().__init__(f"declined with {code}")
            self.code, self.lock = code, threading.Lock()

    def charge(state):
        raise Declined(code=402)

    constructor = Declined.__init__
    with pytest.raises(Declined, match="declined with 402") as caught:
        one_node(charge).invoke({})
    assert caught.value.code == 402
    assert "in charge" in str(caught.value.__cause__)
    assert Declined.__init__ is constructor
    with pytest.raises(FileNotFoundError) as missing:
        one_node(lambda state: os.stat("/no/such/file")).invoke({})
    assert missing.value.filename == "/no/such/file"


def test_commands_and_questions_work_remotely():
    def ask(state):
        try:
            first = interrupt("first?")
        except BaseException:
            return {"value": "swallowed"}
        return Command(update={"value": (first, interrupt("second?", key="b"))}, goto="after")

    builder = StateGraph(State).add_node(ask, executor="process", destinations=["after"])
    graph = builder.add_node("after", lambda _: {"log": ["after"]}).add_edge(START, "ask").compile(InMemorySaver())
    assert graph.invoke({}, THREAD)["__interrupt__"][0].value == "first?"
    assert graph.invoke(Command(resume=1), THREAD)["__interrupt__"][0].value == "second?"
    assert graph.invoke(Command(resume=2), THREAD) == {"value": (1, 2), "log": ["after"]}


@pytest.mark.parametrize("wrap", [lambda s: s, lambda s: {"log": s["log"]}, lambda s: [Command(update=s)]])
@pytest.mark.parametrize("length", [1, 100])
def test_returning_the_handed_state_writes_only_what_changed(wrap, length):
    def work(state):
        state["log"].append("new")
        return wrap(state)

    given = {"value": Decimal("1.5"), "log": [{"on": (date(2020, 1, 2), 1)}] * length}
    assert list(one_node(work).stream(given)) == [{"work": {"log": ["new"]}}]


def test_returning_a_handed_dataclass_writes_only_what_changed():
    @dataclass
    class Order:
        due: date
        count: int = 0
        log: Annotated[list, operator.add] = field(default_factory=list)

    def work(order):
        order.count += 1
        return order

    updates = one_node(work, Order).stream({"due": date(2020, 1, 2), "log": ["old"]})
    assert list(updates) == [{"work": {"count": 1}}]


def test_only_the_keys_of_the_input_schema_travel():
    class Needs(TypedDict):
        value: int

    given = {"value": 1, "other": threading.Lock()}
    assert one_node(lambda state: {"log": list(state)}, input_schema=Needs).invoke(given)["log"] == ["value"]
    with pytest.raises(ActorGraphError, match="the key 'other' cannot be sent"):
        one_node(lambda state: None).invoke(given)


LOCK = threading.Lock()


@pytest.mark.parametrize(
    ("fn", "named"),
    [
        (lambda state, writer: None, "'writer'"),
        (lambda state, store: None, "'store'"),
        (lambda state, runtime: runtime.once("k", int), r"runtime\.once"),
        (lambda state, runtime: runtime.heartbeat(), r"runtime\.heartbeat"),
        (lambda state: get_stream_writer(), "get_stream_writer"),
        (lambda state: get_config(), "get_config"),
        (lambda state: get_store(), "get_store"),
        (lambda state: LOCK.locked(), "its function"),
        (lambda state: {"value": threading.Lock()}, "returned cannot leave"),
    ],
)
def test_what_cannot_work_there_is_refused_by_name(fn, named):
    with pytest.raises(ActorGraphError, match=named):
        one_node(fn).invoke({})


def test_a_timeout_cancels_a_call_that_waits_in_an_executor():
    release, submitted = threading.Event(), []

    class Recording(ThreadPoolExecutor):
        def submit(self, *call):
            submitted.append(super().submit(*call))
            return submitted[-1]

    with Recording(1) as executor:
        executor.submit(release.wait, 60)
        with pytest.raises(NodeTimeoutError):
            one_node(lambda state: None, executor=executor, timeout=0.5).invoke({})
        until(lambda: len(submitted) == 1 or submitted[1].cancelled())
        release.set()
    with pytest.raises(NodeCrashedError, match="after shutdown"):
        one_node(lambda state: None, executor=executor).invoke({})


PARENT = """
import os, pathlib, sys
from actorgraph import START, StateGraph

def hold_the_gil(state):
    pathlib.Path(state["path"]).write_text(str(os.getpid()))
    sum(range(10**14))

graph = StateGraph().add_node(hold_the_gil, executor="process").add_edge(START, "hold_the_gil").compile()
graph.start({"path": sys.argv[1]})
sys.stdin.read()
"""


@pytest.mark.parametrize("is_killed", [True, False])
def test_a_busy_worker_goes_with_its_parent(tmp_path, is_killed):
    (tmp_path / "parent.py").write_text(PARENT)  # It has no `__main__` guard, and needs none.
    command = [sys.executable, tmp_path / "parent.py", tmp_path / "pid"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as parent:
        try:
            pid = pid_in(tmp_path / "pid")
            if is_killed:
                parent.kill()
            _, errors = parent.communicate(timeout=60)
        finally:
            parent.kill()
    until(lambda: is_gone(pid))
    assert is_killed or (parent.returncode, errors) == (0, b"")


PARENT_OF_MANY = """
import os, pathlib, subprocess, sys, time
from actorgraph import START, StateGraph

def work(state):
    if (forked := os.fork()) == 0:
        time.sleep(100)
        os._exit(0)
    child = subprocess.Popen(["sleep", "100"])
    pathlib.Path(state["folder"], "forked").write_text(str(forked))
    pathlib.Path(state["folder"], "child").write_text(str(child.pid))
    child.wait()

StateGraph().add_node(work, executor="process").add_edge(START, "work").compile().invoke({"folder": sys.argv[1]})
"""


def test_a_nodes_subprocesses_go_with_a_killed_application(tmp_path):
    with subprocess.Popen([sys.executable, "-c", PARENT_OF_MANY, tmp_path], stderr=subprocess.DEVNULL) as parent:
        try:
            pids = [pid_in(tmp_path / name) for name in ("forked", "child")]
            assert not any(map(is_gone, pids))
        finally:
            parent.kill()
    until(lambda: all(map(is_gone, pids)))
