from random import Random

from actorgraph.store import lmdb_environment
from actorgraph.store.checkpointer import Batch
from actorgraph.store.lmdb import LmdbSaver
from tests.store.children import child_on_store, run_on_store

COUNT_FOREVER = """
    saver = LmdbSaver(path)
    while True:
        [old] = saver.get([b"a"])
        new = b"%d" % (int(old or 0) + 1)
        if saver.commit([Batch(puts=[(b"a", new), (b"b", new * 2000)], guard=(b"a", old))]) == [True]:
            print(int(new))
"""


def test_a_killed_writer_loses_nothing_that_it_acknowledged(tmp_path):
    random = Random(4)
    for _ in range(4):
        with child_on_store(COUNT_FOREVER, tmp_path) as child:
            printed = [child.stdout.readline() for _ in range(random.randint(1, 30))]
            child.kill()
            acknowledged = int([*printed, *child.stdout.read().split()][-1])
        with LmdbSaver(tmp_path) as saver:
            a, b = saver.get([b"a", b"b"])
        assert int(a) >= acknowledged
        assert b == a * 2000


def test_a_reader_opens_and_reads_while_another_process_writes(tmp_path):
    with child_on_store(COUNT_FOREVER, tmp_path) as child:
        for _ in range(100):
            acknowledged = int(child.stdout.readline())
            with LmdbSaver(tmp_path, readonly=True) as reader:
                a, b = reader.get([b"a", b"b"])
            assert int(a) >= acknowledged
            assert b == a * 2000


def test_a_reader_of_a_backup_notices_its_first_writer(tmp_path):
    LmdbSaver(tmp_path / "store").backup(tmp_path / "copy")
    reader = LmdbSaver(tmp_path / "copy", readonly=True)
    run_on_store("LmdbSaver(path).commit([Batch(puts=[(b'k', b'v')])])", reader.path)
    assert reader.get([b"k"]) == [b"v"]


def test_a_dead_owner_frees_its_keys_at_once(tmp_path):
    saver = LmdbSaver(tmp_path)
    assert saver.try_lock(b"mine")
    assert saver.try_lock(b"returned")
    saver.unlock(b"returned")
    LmdbSaver(tmp_path).close()
    code = """
        saver = LmdbSaver(path)
        print([saver.try_lock(key) for key in (b"mine", b"returned", b"theirs")])
        input()
    """
    with child_on_store(code, tmp_path) as child:
        assert child.stdout.readline().strip() == "[False, True, True]"
        assert not saver.try_lock(b"theirs")
    assert saver.try_lock(b"theirs")


def test_a_map_that_another_process_outgrew_follows(tmp_path, monkeypatch):
    monkeypatch.setattr(lmdb_environment, "FIRST_MAP_SIZE", 1 << 16)
    saver = LmdbSaver(tmp_path)
    run_on_store("LmdbSaver(path).commit([Batch(puts=[(b'k', bytes(1 << 21))])])", tmp_path)
    assert saver.get([b"k"]) == [bytes(1 << 21)]


def test_a_dead_reader_does_not_stop_pages_being_reused(tmp_path):
    saver = LmdbSaver(tmp_path)
    code = "import lmdb; reading = lmdb.open(path, readonly=True).begin(); print(); input()"
    with child_on_store(code, tmp_path) as child:
        child.stdout.readline()
    for _ in range(400):
        saver.commit([Batch(puts=[(b"k", bytes(20_000))])])
    assert (tmp_path / "data.mdb").stat().st_size < 200 * 20_000


def test_a_saver_works_on_both_sides_of_a_fork_made_while_it_is_busy(tmp_path):
    code = """
        import threading
        saver, done = LmdbSaver(path), threading.Event()
        saver.try_lock(b"parent's")

        def keep_writing():
            while not done.is_set():
                saver.commit([Batch(puts=[(b"busy", b"1")])])

        writer = threading.Thread(target=keep_writing)
        writer.start()
        for number in range(10):
            if (pid := os.fork()) == 0:
                saver.commit([Batch(puts=[(b"child %d" % number, b"")])])
                shared = LmdbSaver(path).identity is saver.identity
                took = saver.try_lock(b"parent's")
                saver.close()
                os._exit(0 if shared and not took else 1)
            assert os.waitpid(pid, 0)[1] == 0
        done.set()
        writer.join()
        print(len(saver.scan(b"child", b"d", 99)))
    """
    assert run_on_store(code, tmp_path) == "10"


def test_processes_that_start_together_make_one_store(tmp_path):
    code = """
        for number in range(6):
            if os.fork() == 0:
                LmdbSaver(path).commit([Batch(puts=[(b"%d" % number, b"")])])
                os._exit(0)
        assert [os.wait()[1] for _ in range(6)] == [0] * 6
        print(len(LmdbSaver(path).scan(b"0", b"9", 99)))
    """
    assert run_on_store(code, tmp_path / "new") == "6"
