import itertools
import random
import subprocess
import sys
import threading
import time

import pytest
from msgspec import msgpack

from actorgraph import ActorGraphError, Batch, Command, CorruptStoreError, InMemorySaver, StoreError
from benchmarks import kills
from tests.api.threads import WAIT, T, asks, chain, checksummed, entries, says, side_by_side


def test_a_killed_run_ends_as_an_undisturbed_one():
    done = subprocess.run([sys.executable, kills.__file__, "--kills", "8"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "kills: 8," in done.stdout


class FailsOnce(InMemorySaver):
    """Fails its `nth` commit: before applying it, or after, as when a reply is lost."""

    def __init__(self, nth, is_applied):
        super().__init__()
        self.left, self.is_applied = nth, is_applied

    def commit(self, batches):
        self.left -= 1
        if self.left:
            return super().commit(batches)
        if self.is_applied:
            super().commit(batches)
        raise OSError("no space left on device")


@pytest.mark.parametrize("is_applied", [False, True])
@pytest.mark.parametrize(("durability", "keep_last"), [("sync", None), ("sync", 1), ("async", 1), ("exit", None)])
def test_a_failure_of_any_one_write_is_reported_and_loses_nothing(durability, keep_last, is_applied):
    expected = kills.run_to_end(kills.workload(InMemorySaver(), rounds=2), "t")
    for nth in itertools.count(1):
        saver = FailsOnce(nth, is_applied)
        graph = kills.workload(saver, keep_last, rounds=2)
        try:
            result = kills.run_to_end(graph, "t", durability)
        except StoreError as error:
            assert "no space" in str(error)
            result = kills.run_to_end(graph, "t", durability)
        assert result == graph.get_state(T).values == expected, nth
        if saver.left > 0:
            break
    assert nth > 3


def test_a_failed_write_is_not_blamed_on_the_refusal_of_the_next():
    is_armed, is_writing = threading.Event(), threading.Event()

    class FailsWithOneBehind(InMemorySaver):
        def commit(self, batches):
            if not is_armed.is_set() or is_writing.is_set():
                return super().commit(batches)
            is_writing.set()
            deadline = time.monotonic() + WAIT
            while not graph.checkpoints.letters and time.monotonic() < deadline:
                time.sleep(0.001)
            raise OSError("no space left on device")

    def pays(state, runtime):
        runtime.once("pay", is_armed.set)

    def finishes(state):
        assert is_writing.wait(WAIT)

    for _ in range(10):
        is_armed.clear()
        is_writing.clear()
        graph = side_by_side(FailsWithOneBehind(), a=pays, b=finishes)
        with pytest.raises(StoreError, match="no space"):
            graph.invoke({}, T)


def paused_graph(saver):
    child = chain(a=lambda state: {"note": {"k": (1, {2})}}, ask=asks("ok?"))
    return chain(
        saver, first=says("x" * 80), both=side_by_side(child=child, other=says("y")), own=chain(True, z=says("z"))
    )


@pytest.fixture(scope="module")
def stored():
    graph = paused_graph(InMemorySaver())
    graph.invoke({"log": ["in"], "note": {"j": 1}}, T)
    graph.invoke(Command(resume="yes"), T)
    graph.invoke({"log": ["again"]}, {**T, "metadata": {"user": "ada"}})
    return dict(entries(graph.checkpointer))


def outcomes(stored):
    """What each use of the thread gives. Any error but the library's own fails the test."""
    uses = [
        lambda graph: graph.get_state(T, subgraphs=True).values,
        lambda graph: [dict(each.values) for each in graph.get_state_history(T)],
        lambda graph: [each.status for each in graph.list_threads()],
        lambda graph: graph.time_travel("t").graph_at(1),
        lambda graph: graph.check_threads() and CorruptStoreError(),
        lambda graph: graph.invoke(Command(resume="yes"), T),
        lambda graph: graph.update_state(T, {"note": 1}),
    ]
    saver = InMemorySaver()
    saver.commit([Batch(list(stored.items()))])
    graph = paused_graph(saver)
    for use in uses:
        try:
            yield use(graph)
        except ActorGraphError as error:
            yield error


def test_a_damaged_record_is_an_error_and_never_another_state(stored):
    rng, whole = random.Random(0), list(outcomes(stored))
    for key, entry in stored.items():
        at = rng.randrange(len(entry))
        for damaged in (entry[:at], entry[:at] + bytes([entry[at] ^ 1 << rng.randrange(8)]) + entry[at + 1 :]):
            for outcome, expected in zip(outcomes(stored | {key: damaged}), whole[:-1], strict=False):
                assert isinstance(outcome, CorruptStoreError) or outcome == expected


ODD = [
    None,
    True,
    0,
    1,
    2,
    3,
    -1,
    2**40,
    2**63,
    1e300,
    float("nan"),
    "",
    "ask",
    "a|b:c",
    "__start__",
    b"",
    b"\x01",
    [],
    {},
]


def mutated(rng, value):
    """`value`, with one part of it replaced, dropped or repeated."""
    if not (isinstance(value, list | dict) and value and rng.random() < 0.85):
        return rng.choice(ODD + [msgpack.encode(each) for each in ODD] * isinstance(value, bytes) * 3)
    at, other = (rng.choice(list(value) if isinstance(value, dict) else range(len(value))) for _ in range(2))
    copy, choice = value.copy(), rng.random()
    if choice < 0.1:
        del copy[at]
    else:
        copy[at] = value[other] if choice < 0.2 else mutated(rng, value[at])
    return copy


def forged(stored, seed):
    rng = random.Random(seed)
    key = rng.choice(list(stored))
    body = msgpack.encode(mutated(rng, msgpack.decode(stored[key][1:-4])))
    return stored | dict([checksummed(key, stored[key][:1] + body)])


def test_a_wrong_record_with_a_right_checksum_gives_no_obscure_error(stored):
    errors = [each for seed in range(250) for each in outcomes(forged(stored, seed)) if isinstance(each, Exception)]
    assert len(errors) > 100


def test_a_newer_format_is_named(stored):
    newer = dict(checksummed(key, b"\x02" + entry[1:-4]) for key, entry in stored.items())
    assert all("Upgrade" in str(outcome) for outcome in outcomes(newer))
