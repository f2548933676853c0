"""Ctrl-C at each point of a run where Python could deliver it: as a function starts, or a built-in returns."""

import asyncio
import gc
import itertools
import signal
import sys
from pathlib import Path

import pytest

import actorgraph
from actorgraph import CircuitBreaker, InMemorySaver, LmdbSaver
from actorgraph.testing import FakeClock
from tests.supervision.kit import AT_ONCE, PATIENCE, admission, asays, fanned, lone, says, thread, until

PACKAGE = str(Path(actorgraph.__file__).parent)
# An interrupt can land between the making of a coroutine and its await.
pytestmark = pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")


def throw():
    raise KeyboardInterrupt


def send_signal():
    """The first Ctrl-C under `asyncio.run` cancels its task. A second one, or one under a bare loop, is thrown."""
    signal.raise_signal(signal.SIGINT)


@pytest.fixture(autouse=True)
def default_handler():
    """A process that runs in the background may have inherited an order to ignore the signal."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


async def read(stream):
    return [chunk async for chunk in stream]


FORMS = {
    "invoke": lambda graph, *given: graph.invoke(*given),
    "stream": lambda graph, *given: list(graph.stream(*given)),
    "ainvoke": lambda graph, *given: asyncio.run(graph.ainvoke(*given)),
    "astream": lambda graph, *given: asyncio.run(read(graph.astream(*given))),
}
WAYS = [("invoke", throw), ("ainvoke", throw), ("ainvoke", send_signal)]


def interrupt_at(point, call, strike):
    """Returns where the interrupt landed, or None if the call has fewer points."""
    points, landed = itertools.count(), []

    def profile(frame, event, _):
        code = frame.f_code
        # A generator expression may be resumed only to be finalized, which would swallow the interrupt.
        is_ours = code.co_filename.startswith(PACKAGE) and code.co_name != "<genexpr>"
        if event in ("call", "c_return") and is_ours and next(points) == point:
            landed.append(f"point {point}: {event} in {code.co_qualname}, line {frame.f_lineno}")
            strike()

    gc.disable()  # A finalizer would swallow the interrupt.
    try:
        sys.setprofile(profile)
        call()
        assert not landed or strike is send_signal, f"Ctrl-C was swallowed at {landed[0]}"
    except KeyboardInterrupt:
        pass
    finally:
        sys.setprofile(None)
        gc.enable()
    return landed[0] if landed else None


def sweep(scene, strike=throw, stride=1):
    """`scene` gives a call to interrupt, and a check to make afterwards."""
    for point in itertools.count(0, stride):
        call, check = scene(point)
        if not (where := interrupt_at(point, call, strike)):
            break
        try:
            check()
        except Exception as error:
            error.add_note(f"After Ctrl-C at {where}.")
            raise
    assert point > 30


def fails_once(state, runtime):
    if runtime.attempt == 1:
        raise ValueError
    return {"log": ["work"]}


class Stateful:
    def __call__(self, state):
        return {"log": ["work"]}


GRAPHS = {
    "plain": lambda: lone(says("work"), max_concurrency=1),
    "async": lambda: lone(asays("work"), max_concurrency=1),
    "timed": lambda: lone(says("work"), max_concurrency=1, timeout=1000),
    "retried": lambda: lone(fails_once, max_concurrency=1, retry_policy=AT_ONCE),
    "stateful": lambda: lone(Stateful),
    "fanned": lambda: fanned(says("work"), max_concurrency=1),
    "fanned async": lambda: fanned(asays("work"), max_concurrency=1),
    "nested": lambda: lone(lone(says("work"), max_concurrency=1).compile(), max_concurrency=1),
}


@pytest.mark.parametrize(
    ("kind", "form", "strike"),
    [
        *((kind, form, throw) for kind in GRAPHS for form in ("invoke", "ainvoke")),
        *((kind, "ainvoke", send_signal) for kind in ("plain", "async", "fanned async")),
        *(("fanned", form, throw) for form in ("stream", "astream")),
    ],
)
def test_the_slot_is_given_back(kind, form, strike):
    def scene(_):
        graph = GRAPHS[kind]().compile()

        def check():
            assert graph.start({"n": 2}).result(PATIENCE)["log"][0] == "work"
            assert graph.close(PATIENCE) == []

        return lambda: FORMS[form](graph, {"n": 2}), check

    sweep(scene, strike)


@pytest.mark.parametrize(("form", "strike"), WAYS)
def test_the_probe_is_given_back(form, strike):
    def scene(_):
        graph = lone(lambda state: {"n": 1 // state["n"]}, circuit_breaker=CircuitBreaker(1, reset_after=0))
        graph = graph.compile(clock=FakeClock())
        with pytest.raises(ZeroDivisionError):
            graph.invoke({"n": 0})
        return lambda: FORMS[form](graph, {"n": 1}), lambda: graph.start({"n": 1}).result(PATIENCE)

    sweep(scene, strike)


@pytest.mark.parametrize("store", ["memory", "lmdb"])
@pytest.mark.parametrize(("form", "strike"), WAYS)
def test_the_thread_is_resumable(store, form, strike, tmp_path):
    builder = lone(says("work"), max_concurrency=1).add_node("last", says("last")).add_edge("work", "last")
    saver = InMemorySaver() if store == "memory" else LmdbSaver(tmp_path)

    def scene(point):
        graph = builder.compile(saver)

        def check():
            log = graph.start({}, thread(point)).result(PATIENCE)["log"]
            assert log in (["work", "last"], ["work", "work", "last"], ["work", "last"] * 2)
            assert graph.get_state(thread(point)).values["log"] == log

        return lambda: FORMS[form](graph, {}, thread(point)), check

    sweep(scene, strike, stride=11 if store == "lmdb" else 1 if strike is throw else 5)


@pytest.mark.parametrize("node", [says, asays])
def test_other_runs_in_the_mailbox_being_drained_are_unhurt(node):
    def scene(_):
        others, calls = [], []

        def first(state):
            profile = sys.getprofile()
            sys.setprofile(None)
            others.extend(graph.start({"n": n}, start_at="work") for n in (1, 2))
            until(
                lambda: (
                    admission(graph).waiting == 2
                    and all(run.wake for run in graph.guardian.runs if run.sent is not None)
                )
            )
            sys.setprofile(profile)

        def work(state):
            return first(state) if state["n"] == 0 else calls.append(state["n"]) or node("work")(state)

        graph = lone(work, max_concurrency=1).compile()

        def check():
            assert [run.result(PATIENCE)["log"] for run in others] == [["work"]] * len(others)
            assert sorted(calls) == [1, 2][: len(others)]

        return lambda: graph.invoke({"n": 0}), check

    sweep(scene)


def test_a_cancellation_that_comes_before_the_node_first_waits_is_not_retried():
    attempts = []

    async def work(state):
        attempts.append(1)
        if len(attempts) == 1:
            send_signal()
        await asyncio.sleep(0)

    with pytest.raises(KeyboardInterrupt):
        asyncio.run(lone(work, retry_policy=AT_ONCE).compile().ainvoke({}))
    assert attempts == [1]
