import copy
import gc
import os
import shutil
import stat
import weakref
from concurrent.futures import ThreadPoolExecutor
from random import Random
from threading import Barrier

import lmdb
import pytest

from actorgraph.errors import StoreError
from actorgraph.store import lmdb_environment
from actorgraph.store.checkpointer import Batch
from actorgraph.store.lmdb import LmdbSaver
from actorgraph.store.memory import InMemorySaver


def put(saver, key=b"k", value=b"v"):
    assert saver.commit([Batch(puts=[(key, value)])]) == [True]


def everything(saver):
    return saver.scan(b"", b"\xff", 10**6)


def is_private(folder):
    return all(stat.S_IMODE(each.stat().st_mode) & 0o077 == 0 for each in (folder, *folder.rglob("*")))


def test_missing_parents_are_made_and_everything_is_private(tmp_path):
    with LmdbSaver(tmp_path / "a" / "b") as saver:
        put(saver)
        assert saver.path == tmp_path / "a" / "b"
    assert is_private(tmp_path / "a")
    assert LmdbSaver(str(saver.path)).get([b"k"]) == [b"v"]


def test_savers_of_one_folder_share_an_environment_until_the_last_goes(tmp_path):
    first = LmdbSaver(tmp_path / "store")
    (tmp_path / "link").symlink_to(first.path)
    second, third = LmdbSaver(tmp_path / "link"), copy.copy(first)
    assert first.identity is second.identity is third.identity
    identity = weakref.ref(first.identity)
    first.close()
    first.close()
    with pytest.raises(StoreError, match="closed"):
        first.get([b"k"])
    put(second)
    del first, second, third
    gc.collect()
    assert identity() is None
    lmdb.open(str(tmp_path / "store")).close()  # It would refuse a file that is still open.


def test_a_reader_creates_nothing_and_cannot_write(tmp_path):
    for path in (tmp_path / "missing", tmp_path):
        with pytest.raises(StoreError, match="no store"):
            LmdbSaver(path, readonly=True)
    assert os.listdir(tmp_path) == []
    LmdbSaver(tmp_path).close()
    reader = LmdbSaver(tmp_path, readonly=True)
    put(LmdbSaver(tmp_path))
    assert reader.get([b"k"]) == [b"v"]
    with pytest.raises(StoreError, match="read-only"):
        put(reader)


def test_the_map_grows_beside_hundreds_of_readers(tmp_path, monkeypatch):
    monkeypatch.setattr(lmdb_environment, "FIRST_MAP_SIZE", 1 << 16)
    saver, together = LmdbSaver(tmp_path), Barrier(300)
    put(saver)

    def work(number):
        together.wait()
        if number % 10 == 0:
            put(saver, b"%d" % number, bytes(200_000))
        return [saver.get([b"k"]) for _ in range(10)]

    with ThreadPoolExecutor(300) as pool:
        assert list(pool.map(work, range(300))) == [[[b"v"]] * 10] * 300
    assert len(everything(saver)) == 31


def test_a_busy_store_matches_memory_and_is_never_taken_for_damaged(tmp_path):
    random, saver, model = Random(3), LmdbSaver(tmp_path), InMemorySaver()

    def batch():
        at = random.randrange(3000)
        sizes = random.choices([0, 30, 900, 5000, 40_000], [5, 30, 10, 2, 1], k=random.randrange(40))
        return Batch(
            puts=[(b"%04d" % (at + random.randrange(60)) * 20, bytes(size)) for size in sizes],
            deletes=[(b"%04d" % at, b"%04d" % (at + random.choice([0, 9, 90, 900])))],
        )

    for _ in range(200):
        batches = [batch() for _ in range(random.randint(1, 6))]
        assert saver.commit(batches) == model.commit(batches)
        saver.check()
    assert everything(saver) == everything(model)


def test_a_backup_is_compact_private_and_whole(tmp_path):
    saver = LmdbSaver(tmp_path / "store")
    saver.backup(tmp_path / "empty")
    assert everything(LmdbSaver(tmp_path / "empty")) == []
    put(saver, b"big", bytes(1 << 20))
    assert saver.size() > 1 << 20
    saver.commit([Batch(puts=[(b"k", b"v")], deletes=[(b"big", b"bih")])])
    assert saver.size() < 1 << 17
    target = tmp_path / "backups" / "one"
    saver.backup(target)
    assert is_private(target.parent)
    assert (target / "data.mdb").stat().st_size < 1 << 18
    assert everything(LmdbSaver(target, readonly=True)) == [(b"k", b"v")]
    assert sorted(os.listdir(target)) == ["data.mdb", "format"]
    put(LmdbSaver(target))
    with pytest.raises(StoreError, match="not empty"):
        saver.backup(target)


def test_a_deleted_store_acknowledges_nothing(tmp_path):
    saver = LmdbSaver(tmp_path / "store")
    shutil.rmtree(saver.path)
    assert everything(LmdbSaver(saver.path)) == []
    with pytest.raises(StoreError, match="deleted"):
        put(saver)


def test_a_large_store_is_checked_only_if_it_was_not_closed_as_it_is(tmp_path, monkeypatch):
    with LmdbSaver(tmp_path) as saver:
        put(saver)
    checks = []
    monkeypatch.setattr(lmdb_environment, "CHECKED_AT_REST_SIZE", 0)
    monkeypatch.setattr(lmdb_environment, "check_pages", checks.append)
    with LmdbSaver(tmp_path):
        assert not (tmp_path / "closed").exists()
    assert checks == []
    os.utime(tmp_path / "data.mdb", (0, 0))
    LmdbSaver(tmp_path).close()
    assert len(checks) == 1


def test_most_commits_find_room_in_the_file_and_reopening_adds_none(tmp_path):
    sizes = []
    for opening in range(8):
        with LmdbSaver(tmp_path) as saver:
            for key in range(50):
                saver.commit([Batch(puts=[(b"%d/%d" % (opening, key), b"v" * 4000)])])
                sizes.append((tmp_path / "data.mdb").stat().st_size)
            used = saver.size()
    assert len(set(sizes[200:])) < 20
    assert sizes[-1] < used * 1.2
