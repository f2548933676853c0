"""The durable saver."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self
from weakref import finalize

from actorgraph.errors import StoreError
from actorgraph.store.checkpointer import Batch
from actorgraph.store.deleting import DeletesThreads

if TYPE_CHECKING:
    import lmdb

    from actorgraph.store.lmdb_environment import Environment


class LmdbSaver(DeletesThreads):
    """Keeps threads in a folder that several processes may share. Safe on any thread; calls block.

    A missing or empty folder becomes a new store, unless `readonly` is set.
    """

    def __init__(self, path: str | os.PathLike[str], *, readonly: bool = False) -> None:
        super().__init__()
        if os.name != "posix":
            raise StoreError("LmdbSaver needs POSIX file locks.\nOn Windows, run it under WSL.")
        # Imported here so that the package loads where `fcntl` does not exist.
        from actorgraph.store import lmdb_registry

        if not os.fspath(path):
            raise StoreError("the store's path is empty.\nName a folder, such as LmdbSaver('threads').")
        self.path = Path(path).expanduser().absolute()
        self.readonly = readonly
        self._environment = lmdb_registry.acquire(Path(os.path.realpath(self.path)), readonly)
        self._release = lmdb_registry.release
        self._finalizer = finalize(self, lmdb_registry.release_dropped, self._environment)
        self._finalizer.atexit = False
        self._closed = False

    @property
    def identity(self) -> object:
        """The same weak-referenceable object for every open saver of this folder in this process."""
        return self._environment

    def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        return self._readable().run(_get, keys)

    def scan(self, start: bytes, stop: bytes, limit: int) -> list[tuple[bytes, bytes]]:
        return self._readable().run(_scan, start, stop, limit)

    def commit(self, batches: Sequence[Batch]) -> list[bool]:
        return self._writable().write(_commit, batches)

    def try_lock(self, key: bytes) -> bool:
        return self._writable().try_lock(key)

    def unlock(self, key: bytes) -> None:
        self._environment.unlock(key)  # Even once closed: a run may end after that.

    def is_locked(self, key: bytes) -> bool:
        """Whether another live process holds `key`. Takes nothing, so it works when read-only."""
        return self._readable().is_locked(key)

    def size(self) -> int:
        """The bytes in use. The file may be larger: it never shrinks, but its free pages are reused."""
        return self._readable().run(_size)

    def check(self) -> None:
        """Read every page in use, and raise `CorruptStoreError` if the file's structure is damaged."""
        self._readable().check()

    def backup(self, path: str | os.PathLike[str]) -> None:
        """Write a compact copy, as of one moment, to a new or empty folder. Commits go on meanwhile."""
        self._readable().backup(Path(path).expanduser().absolute())

    def close(self) -> None:
        """Stop using the store. Other savers of the same folder go on."""
        self._closed = True
        if self._finalizer.detach():
            self._release(self._environment)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"LmdbSaver({str(self.path)!r}{', readonly=True' if self.readonly else ''})"

    def __reduce__(self) -> tuple[object, ...]:
        # A copy must count as one more saver, or closing the original would close it too.
        return partial(type(self), readonly=self.readonly), (self.path,)

    def _readable(self) -> Environment:
        if self._closed:
            raise self._environment.closed_error()
        return self._environment

    def _writable(self) -> Environment:
        if self.readonly:
            raise StoreError(f"the saver for {self.path} is read-only.\nOpen it without readonly=True to write.")
        return self._readable()


def _get(handle: lmdb.Environment, keys: Sequence[bytes]) -> list[bytes | None]:
    with handle.begin() as transaction:
        return list(map(transaction.get, keys))


def _scan(handle: lmdb.Environment, start: bytes, stop: bytes, limit: int) -> list[tuple[bytes, bytes]]:
    found: list[tuple[bytes, bytes]] = []
    with handle.begin() as transaction:
        cursor = transaction.cursor()
        if limit > 0 and cursor.set_range(start):
            for entry in cursor:
                if entry[0] >= stop:
                    break
                found.append(entry)
                if len(found) == limit:
                    break
    return found


def _commit(handle: lmdb.Environment, batches: Sequence[Batch]) -> list[bool]:
    applied = []
    with handle.begin(write=True) as transaction:
        cursor = transaction.cursor()
        # Guards are judged against this dict, so LMDB is read once and, without deletes, written once.
        current = dict(cursor.getmulti([batch.guard[0] for batch in batches if batch.guard is not None]))
        puts: list[tuple[bytes, bytes]] = []
        for batch in batches:
            holds = batch.guard is None or current.get(batch.guard[0]) == batch.guard[1]
            applied.append(holds)
            if not holds:
                continue
            if batch.deletes:
                cursor.putmulti(puts)
                puts.clear()
                _delete(cursor, batch.deletes, current)
            current.update(batch.puts)
            puts += batch.puts
        cursor.putmulti(puts)
    return applied


def _delete(cursor: lmdb.Cursor[bytes], ranges: list[tuple[bytes, bytes]], current: dict[bytes, bytes]) -> None:
    for start, stop in ranges:
        cursor.set_range(start)
        while (key := cursor.key()) and key < stop:
            cursor.delete()
            current.pop(key, None)


def _size(handle: lmdb.Environment) -> int:
    with handle.begin() as transaction:
        pages = transaction.stat()
    return pages["psize"] * (pages["branch_pages"] + pages["leaf_pages"] + pages["overflow_pages"])
