import os

import pytest

from actorgraph.errors import CorruptStoreError, StoreError
from actorgraph.store import lmdb_folder
from actorgraph.store.checkpointer import Batch
from actorgraph.store.lmdb import LmdbSaver
from tests.store.children import run_on_store


@pytest.fixture
def store(tmp_path):
    with LmdbSaver(tmp_path / "store") as saver:
        for start in range(3):
            saver.commit([Batch(puts=[(b"%04d" % key, b"v" * 100) for key in range(start, 600, 3)])])
        saver.commit([Batch(puts=[(b"big", b"v" * 100_000)])])
    return saver.path


@pytest.mark.parametrize("kept", [0, 100, 4096, 8192, 40_000, -4096, -100])
@pytest.mark.parametrize("readonly", [False, True])
def test_a_file_that_was_cut_short(store, kept, readonly):
    data = store / "data.mdb"
    size = kept % len(data.read_bytes().rstrip(b"\0"))
    os.truncate(data, size)
    with pytest.raises(CorruptStoreError, match=r"cut short.*\n.*backup"):
        LmdbSaver(store, readonly=readonly)
    assert data.stat().st_size == size


def test_a_file_that_is_cut_short_while_open_and_then_restored(store):
    code = """
        saver, data = LmdbSaver(path), os.path.join(path, "data.mdb")
        whole = open(data, "rb").read()
        os.truncate(data, 8192)
        try:
            saver.get([b"0001"])
        except CorruptStoreError:
            with open(data, "wb") as file:
                file.write(whole)
            print(len(LmdbSaver(path).scan(b"0", b"z", 999)))
    """
    assert run_on_store(code, store) == "601"


def test_no_damaged_page_raises_a_signal_or_hides_entries(store):
    code = """
        import mmap, random
        random, size, data = random.Random(5), mmap.PAGESIZE, os.path.join(path, "data.mdb")
        whole, refused = open(data, "rb").read(), 0
        for page in range(0, len(whole), size):
            stray = random.randrange(16, 80)
            for at, junk in [
                (0, bytes(size)), (0, random.randbytes(size)), (16, bytes(size - 16)),
                (stray, random.randbytes(2)), (size // 2, random.randbytes(size // 2)),
            ]:
                with open(data, "wb") as file:
                    file.write(whole[: page + at] + junk + whole[page + at + len(junk) :])
                try:
                    with LmdbSaver(path) as saver:
                        assert len(saver.scan(b"", b"\\xff", 999)) == 601
                        saver.commit([Batch(puts=[(b"0300", b"")], deletes=[(b"0", b"03")])])
                except CorruptStoreError:
                    refused += 1
        print(refused)
    """
    assert int(run_on_store(code, store)) > 20


def test_a_large_file_that_decays_after_a_clean_close(store):
    with LmdbSaver(store) as saver:
        saver.commit([Batch(puts=[(b"huge", bytes(20 << 20)), (b"marked", b"page")])])
    with open(store / "data.mdb", "r+b") as file:
        file.seek(file.read().index(b"markedpage") // 4096 * 4096)
        file.write(bytes(4096))
    lmdb_folder.note_closed(store, (store / "data.mdb").stat())  # Decay leaves the file's times as they were.
    with pytest.raises(CorruptStoreError, match="unreadable"):
        LmdbSaver(store)


def test_a_missing_data_file_is_no_empty_store(store):
    (store / "data.mdb").unlink()
    with pytest.raises(CorruptStoreError, match="missing"):
        LmdbSaver(store)


@pytest.mark.parametrize(
    ("text", "said"), [("actorgraph store, format 2\n", r"newer format 2.*\nUpgrade"), ("", "unreadable")]
)
def test_a_format_that_cannot_be_read(store, text, said):
    (store / "format").write_text(text)
    with pytest.raises(StoreError, match=said):
        LmdbSaver(store)


@pytest.mark.parametrize("name", ["notes.txt", "data.mdb"])
def test_a_folder_that_is_no_store_is_left_alone(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(StoreError, match="not an actorgraph store"):
        LmdbSaver(tmp_path)
    with pytest.raises(StoreError, match="folder"):
        LmdbSaver(tmp_path / name)
    assert os.listdir(tmp_path) == [name]


def test_a_full_disk_refuses_writes_until_there_is_room(tmp_path):
    code = """
        import resource

        def without_room(limit, action):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
            try:
                action()
            except StoreError as error:
                assert "full" in str(error) and type(error) is StoreError, error
                print("refused")
            resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)

        for limit in (0, 5000):
            without_room(limit, lambda: LmdbSaver(path))
        saver = LmdbSaver(path)
        saver.commit([Batch(puts=[(b"kept", b"1")])])
        big = [Batch(puts=[(b"kept", b"2"), (b"big", bytes(1 << 20))])]
        without_room(100_001, lambda: saver.commit(big))
        saver.close()
        saver = LmdbSaver(path)
        assert saver.get([b"kept", b"big"]) == [b"1", None]
        assert saver.commit(big) == [True]
        without_room(100_001, lambda: saver.backup(path + "-copy"))
        saver.backup(path + "-copy")
    """
    assert run_on_store(code, tmp_path / "store").split() == ["refused"] * 4
