"""A saver that lasts as long as its process."""

from collections.abc import Sequence
from itertools import islice
from threading import Lock

from sortedcontainers import SortedList  # type: ignore[import-untyped]

from actorgraph.store.checkpointer import Batch
from actorgraph.store.deleting import DeletesThreads


class InMemorySaver(DeletesThreads):
    """Keeps threads in memory, encoded just as they would be on disk. Safe on any thread."""

    def __init__(self) -> None:
        super().__init__()
        self._lock = Lock()
        self._values: dict[bytes, bytes] = {}
        self._keys = SortedList()

    def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        with self._lock:
            return list(map(self._values.get, keys))

    def scan(self, start: bytes, stop: bytes, limit: int) -> list[tuple[bytes, bytes]]:
        with self._lock:
            keys = islice(self._keys.irange(start, stop, inclusive=(True, False)), max(limit, 0))
            return [(key, self._values[key]) for key in keys]

    def commit(self, batches: Sequence[Batch]) -> list[bool]:
        replaced: dict[bytes, bytes | None] = {}
        with self._lock:
            try:
                return [self._apply(batch, replaced) for batch in batches]
            except BaseException:
                self._restore(replaced)
                raise

    def _apply(self, batch: Batch, replaced: dict[bytes, bytes | None]) -> bool:
        values = self._values
        if batch.guard is not None and values.get(batch.guard[0]) != batch.guard[1]:
            return False
        for start, stop in batch.deletes:
            for key in list(self._keys.irange(start, stop, inclusive=(True, False))):
                replaced.setdefault(key, values[key])
                del values[key]
                self._keys.remove(key)
        for key, value in batch.puts:
            if type(key) is not bytes or type(value) is not bytes:
                raise TypeError(f"a saver keeps bytes, not {type(key).__name__} to {type(value).__name__}.")
            old = values.get(key)
            replaced.setdefault(key, old)
            if old is None:
                self._keys.add(key)
            values[key] = value
        return True

    def _restore(self, replaced: dict[bytes, bytes | None]) -> None:
        for key, old in replaced.items():
            if old is None:
                self._values.pop(key, None)
            else:
                self._values[key] = old
        # Ctrl-C may have landed inside the index, so it is made again, not mended.
        self._keys = SortedList(self._values)


MemorySaver = InMemorySaver
