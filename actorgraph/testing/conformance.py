"""Tests a saver against what `Checkpointer` promises."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from random import Random
from threading import Thread
from typing import Any

from actorgraph.store.checkpointer import Batch, Checkpointer, SharedCheckpointer

_FIRST, _PAST_LAST = b"\x00", b"\xff" * 128
_ALL = 1_000_000


def check_checkpointer(make_saver: Callable[[], Any]) -> None:
    """Raise `AssertionError`, naming the broken rule, unless the savers that `make_saver` makes conform.

    `make_saver` is called once for each rule, and must give a new, empty saver. It, and the saver's methods,
    may be plain or async. A saver with a `close` method is closed afterwards. Blocks.
    """
    with _event_loop() as loop:
        for rule in _RULES:
            try:
                _check_rule(rule, _Driver(make_saver, loop))
            except Exception as error:
                cause = error if isinstance(error, AssertionError) else f"it raised {error!r}"
                raise AssertionError(f"the saver breaks a rule: {rule.__doc__}\n{cause}") from error


@contextmanager
def _event_loop() -> Iterator[asyncio.AbstractEventLoop]:
    """One loop for every call, on a thread of its own, since the caller's may already run one."""
    loop = asyncio.new_event_loop()
    thread = Thread(target=loop.run_forever, name="actorgraph-conformance", daemon=True)
    thread.start()
    try:
        yield loop
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


class _Driver:
    """A saver, plain or async, behind plain methods."""

    def __init__(self, make_saver: Callable[[], Any], loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self.saver = self.finish(make_saver())

    def finish(self, result: Any) -> Any:
        if inspect.isawaitable(result):
            return asyncio.run_coroutine_threadsafe(_awaited(result), self._loop).result()
        return result

    def get(self, *keys: bytes) -> Any:
        return self.finish(self.saver.get(list(keys)))

    def scan(self, start: bytes = _FIRST, stop: bytes = _PAST_LAST, limit: int = _ALL) -> Any:
        return self.finish(self.saver.scan(start, stop, limit))

    def commit(self, *batches: Batch) -> Any:
        return self.finish(self.saver.commit(list(batches)))


async def _awaited(result: Awaitable[Any]) -> Any:
    return await result


def _check_rule(rule: Callable[[_Driver], None], store: _Driver) -> None:
    try:
        if not isinstance(store.saver, Checkpointer):
            raise AssertionError("it lacks one of get, scan and commit")
        rule(store)
    finally:
        if close := getattr(store.saver, "close", None):
            store.finish(close())


def _expect(what: str, found: object, expected: object) -> None:
    # Not `assert`, which `python -O` removes. The reprs tell bytes from a bytearray, and True from 1.
    if repr(found) != repr(expected):
        raise AssertionError(f"{what} gave {repr(found)[:300]}, not {repr(expected)[:300]}")


def _entries(*keys: bytes) -> list[tuple[bytes, bytes]]:
    return [(key, b"of " + key) for key in keys]


def _starts_empty(store: _Driver) -> None:
    """a new saver is empty, and empty calls do nothing."""
    _expect("get of a missing key", store.get(b"a"), [None])
    _expect("get of no keys", store.get(), [])
    _expect("commit of no batches", store.commit(), [])
    _expect("commit of an empty batch", store.commit(Batch()), [True])
    _expect("scan", store.scan(), [])


def _keeps_bytes(store: _Driver) -> None:
    """get returns exactly what was last put, for each key in the order asked."""
    values = {
        b"\x00": b"",
        b"a": b"\x00",
        b"a\x00": b"1",
        b"A": b"2",
        b"\xff" * 128: bytes(range(256)) * 4096,
    }
    store.commit(Batch(puts=[(b"a", b"old")]), Batch(puts=[(b"A", b"older"), *values.items()]))
    keys = [*reversed(values), b"missing", b"a"]
    _expect("get", store.get(*keys), [values.get(key) for key in keys])


def _scans_in_order(store: _Driver) -> None:
    """scan returns the first `limit` entries with start <= key < stop, in byte order."""
    keys = [b"\x00", b"B", b"a", b"a\x00", b"a\xff", b"b", b"\x7f", b"\x80", b"\xff"]
    store.commit(Batch(puts=_entries(*reversed(keys))))
    _expect("scan of everything", store.scan(), _entries(*keys))
    _expect("scan from a to b", store.scan(b"a", b"b"), _entries(*keys[2:5]))
    _expect("scan with a limit of 2", store.scan(b"C", b"c", 2), _entries(*keys[2:4]))
    _expect("scan with a limit of 0", store.scan(limit=0), [])
    for start, stop in ((b"a", b"a"), (b"b", b"a"), (b"\xff\x00", _PAST_LAST)):
        _expect(f"scan from {start!r} to {stop!r}", store.scan(start, stop), [])


def _deletes_ranges(store: _Driver) -> None:
    """a delete removes start <= key < stop, before the puts of its batch and after earlier batches."""
    store.commit(Batch(puts=_entries(b"a", b"b", b"b\x00", b"c", b"d")))
    store.commit(Batch(deletes=[(b"b", b"c"), (b"d", b"a")]))
    _expect("scan after a delete", store.scan(), _entries(b"a", b"c", b"d"))
    store.commit(Batch(puts=_entries(b"e")), Batch(puts=[(b"c", b"new")], deletes=[(b"c", b"z")]))
    _expect("scan after a put and a delete", store.scan(), [*_entries(b"a"), (b"c", b"new")])


def _obeys_guards(store: _Driver) -> None:
    """a batch applies only if its guard holds, and a guard sees the batches before it."""
    cases = [
        (Batch(puts=[(b"k", b"")], guard=(b"k", b"")), False),
        (Batch(puts=[(b"k", b"")], guard=(b"k", None)), True),
        (Batch(puts=[(b"x", b"1")], deletes=[(b"a", b"z")], guard=(b"k", None)), False),
        (Batch(puts=[(b"k", b"1")], guard=(b"k", b"")), True),
        (Batch(deletes=[(b"k", b"l")], guard=(b"k", b"1")), True),
        (Batch(puts=[(b"x", b"2")], guard=(b"k", b"1")), False),
        (Batch(puts=[(b"y", b"3")], guard=(b"k", None)), True),
    ]
    _expect("commit", store.commit(*(batch for batch, _ in cases)), [holds for _, holds in cases])
    _expect("scan", store.scan(), [(b"y", b"3")])


def _fails_whole(store: _Driver) -> None:
    """a commit that raises applies nothing, and the saver still works."""
    store.commit(Batch(puts=_entries(b"a")))
    unstorable: Any = object()
    with suppress(Exception):
        store.commit(Batch(puts=_entries(b"b"), deletes=[(b"a", b"b")]), Batch(puts=[(b"c", unstorable)]))
        return  # It takes anything, so it cannot be made to fail.
    _expect("scan after a failed commit", store.scan(), _entries(b"a"))
    _expect("the next commit", store.commit(Batch(puts=_entries(b"d"))), [True])


def _takes_large_commits(store: _Driver) -> None:
    """one call may carry hundreds of batches or keys."""
    entries = _entries(*(b"%05d" % number for number in range(1500)))
    batches = [Batch(puts=entries[at : at + 3], guard=(entries[at][0], None)) for at in range(0, 1500, 3)]
    _expect("commit", store.commit(*batches), [True] * 500)
    _expect("get", store.get(*(key for key, _ in entries)), [value for _, value in entries])
    _expect("scan", store.scan(), entries)
    store.commit(Batch(deletes=[(entries[1][0], _PAST_LAST)]))
    _expect("scan after a long delete", store.scan(), entries[:1])


def _matches_a_dict(store: _Driver) -> None:
    """any sequence of commits leaves what it would leave in a dict."""
    random, model = Random(0), dict[bytes, bytes]()
    for _ in range(60):
        batches = [_random_batch(random) for _ in range(random.randint(1, 5))]
        _expect(f"commit of {batches}", store.commit(*batches), [_apply(batch, model) for batch in batches])
        _expect(f"scan after {batches}", store.scan(), sorted(model.items()))


def _random_batch(random: Random) -> Batch:
    def key() -> bytes:
        return bytes(random.choices(b"\x00a\xff", k=random.randint(1, 2)))

    values: Sequence[bytes] = (b"", b"1")
    return Batch(
        puts=[(key(), random.choice(values)) for _ in range(random.randint(0, 3))],
        deletes=[(key(), key())] if random.random() < 0.3 else [],
        guard=(key(), random.choice([None, *values])) if random.random() < 0.5 else None,
    )


def _apply(batch: Batch, model: dict[bytes, bytes]) -> bool:
    if batch.guard is not None and model.get(batch.guard[0]) != batch.guard[1]:
        return False
    for key in [key for key in model if any(start <= key < stop for start, stop in batch.deletes)]:
        del model[key]
    model.update(batch.puts)
    return True


def _isolates_threads(store: _Driver) -> None:
    """calls from several threads lose no update, and never see half a commit."""

    def count_up(reads: int) -> int:
        applied = 0
        for _ in range(40):
            first, *others = store.get(*[b"a", b"b"] * reads)
            _expect("get of two keys that change together", set(others), {first})
            _expect("the count of distinct values in a scan", len({value for _, value in store.scan()}), 1)
            following = b"%d" % (int(first) + 1)
            applied += store.commit(Batch(puts=[(b"a", following), (b"b", following)], guard=(b"a", first)))[0]
        return applied

    store.commit(Batch(puts=[(b"a", b"0"), (b"b", b"0")]))
    with ThreadPoolExecutor(4) as pool:
        # Reads of different lengths keep the threads from falling into step.
        total = sum(pool.map(count_up, [1, 2, 10, 50]))
    _expect("get of a counter that each applied batch raised", store.get(b"a"), [b"%d" % total])


def _lends_keys(store: _Driver) -> None:
    """try_lock takes a free key, and takes it again after unlock."""
    if isinstance(saver := store.saver, SharedCheckpointer):
        for _ in range(2):
            _expect("try_lock", [saver.try_lock(b"a"), saver.try_lock(b"b")], [True, True])
            saver.unlock(b"a")
            saver.unlock(b"b")
        _expect("scan after locking", store.scan(), [])


_RULES = (
    _starts_empty,
    _keeps_bytes,
    _scans_in_order,
    _deletes_ranges,
    _obeys_guards,
    _fails_whole,
    _takes_large_commits,
    _matches_a_dict,
    _isolates_threads,
    _lends_keys,
)
