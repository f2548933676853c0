import asyncio
from itertools import count

import pytest
from msgspec.structs import replace

from actorgraph.store.checkpointer import SharedCheckpointer
from actorgraph.store.lmdb import LmdbSaver
from actorgraph.store.memory import InMemorySaver
from actorgraph.testing.conformance import check_checkpointer
from tests.async_saver import AsyncSaver


def test_the_memory_saver_conforms():
    check_checkpointer(InMemorySaver)


def test_the_lmdb_saver_conforms(tmp_path):
    numbers = count()
    check_checkpointer(lambda: LmdbSaver(tmp_path / str(next(numbers))))
    assert issubclass(LmdbSaver, SharedCheckpointer)


def test_an_async_saver_is_checked_even_from_inside_a_loop():
    async def main():
        check_checkpointer(AsyncSaver)

    asyncio.run(main())


class IgnoresGuards(InMemorySaver):
    def commit(self, batches):
        return super().commit([replace(batch, guard=None) for batch in batches])


class CommitsPiecemeal(InMemorySaver):
    def commit(self, batches):
        return [InMemorySaver.commit(self, [batch])[0] for batch in batches]


class ScansTheStopKey(InMemorySaver):
    def scan(self, start, stop, limit):
        return super().scan(start, stop + b"\x00", limit)


class LosesEmptyValues(InMemorySaver):
    def get(self, keys):
        return [value or None for value in super().get(keys)]


class DeletesLast(InMemorySaver):
    def _apply(self, batch, replaced):
        applied = super()._apply(replace(batch, deletes=[]), replaced)
        return applied and super()._apply(replace(batch, puts=[], guard=None), replaced)


class ReadsKeyByKey(AsyncSaver):
    async def get(self, keys):
        values = []
        for key in keys:
            values += await super().get([key])
        return values


@pytest.mark.parametrize(
    ("broken", "rule"),
    [
        (object, "lacks one of"),
        (IgnoresGuards, "only if its guard holds"),
        (CommitsPiecemeal, "applies nothing"),
        (ScansTheStopKey, "start <= key < stop"),
        (LosesEmptyValues, "exactly what was last put"),
        (DeletesLast, "before the puts"),
        (ReadsKeyByKey, "half a commit"),
    ],
)
def test_a_broken_saver_is_told_which_rule_it_breaks(broken, rule):
    with pytest.raises(AssertionError, match=rule):
        check_checkpointer(broken)
