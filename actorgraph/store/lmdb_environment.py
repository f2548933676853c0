"""One process's use of one store's files. Safe on any thread.

The LMDB handle can be closed whenever no call is using it, and the next call opens it again. That one
mechanism grows the map, makes a read-only handle writable, and keeps handles out of forked children.
"""

import errno
import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from hashlib import blake2b
from pathlib import Path
from threading import Lock, RLock
from typing import Any, TypeVar

import lmdb

from actorgraph.errors import CorruptStoreError, StoreError
from actorgraph.store import lmdb_folder as files
from actorgraph.store.lmdb_pages import DamageError, check_pages, read_header

FIRST_MAP_SIZE = 256 << 20
ALWAYS_CHECKED_SIZE = 16 << 20
"""Up to this size, checking every page costs too little to skip."""
CHECKED_AT_REST_SIZE = 256 << 20
"""Up to this size, a file that nobody has open is checked too: it may have decayed with no change to its times."""
_COMMITS_PER_READER_CHECK = 64
_DAMAGE = (DamageError, lmdb.CorruptedError, lmdb.PageNotFoundError, lmdb.InvalidError, lmdb.CursorFullError)
# LMDB reports a write that a full disk cut short as EIO.
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)
FAILURES = (DamageError, lmdb.Error, OSError)

_STAMP_NS = 20_000_000
"""The coarsest tick of a file's times."""
T = TypeVar("T")


class Environment:
    """What every saver of one folder shares. LMDB allows a process only one handle on a file."""

    def __init__(self, folder: Path, readonly: bool) -> None:
        self.folder, self._folder_name = folder, str(folder)
        self._readonly = readonly
        self._handle: lmdb.Environment | None = None
        self._map_size = FIRST_MAP_SIZE
        self._commits = 0
        self._folder_stamp: tuple[int, int] | None = None
        self._is_closed = self._was_checked = self._is_lockless = False
        self._damage: str | None = None
        self._calls: set[object] = set()
        self._gate = Lock()  # Held to begin a call, and to open or close the handle.
        self._writing = Lock()
        self._long_call = RLock()  # Taken before the gate, so that waiting for a backup stops no reader.
        self._owners_fd: int | None = None
        self._probe_fd: int | None = None
        self._probing = Lock()
        self._in_use_mark: int | None = None
        self._data_fd = os.open(folder / files.DATA, os.O_RDONLY)
        self._file_size = self._size_with_room = 0

    def run(self, action: Callable[..., T], *args: Any) -> T:
        """Call `action(handle, *args)`, again from the start if the map turns out to be too small."""
        while True:
            call, map_size = object(), self._map_size
            try:
                with self._gate:
                    handle = self._handle or self._open()
                    is_lockless = self._is_lockless
                    self._calls.add(call)
                self._check_file()
                if not (is_lockless and self._has_lock_file()):
                    result = action(handle, *args)
                    if not (is_lockless and self._has_lock_file()):
                        return result
            except (lmdb.MapFullError, lmdb.MapResizedError):
                map_size *= 2
            except FAILURES as error:
                if isinstance(error, _DAMAGE):
                    self._damage = str(error)
                raise explain(error, self.folder) from error
            finally:
                self._calls.discard(call)
            with self.suspended():
                self._map_size = max(self._map_size, map_size)

    def write(self, action: Callable[..., T], *args: Any) -> T:
        with self._writing:
            self._commits += 1
            if self._commits % _COMMITS_PER_READER_CHECK == 0:
                self.run(lmdb.Environment.reader_check)  # A dead reader would stop pages being reused.
            result = self.run(action, *args)
            if self._file_size != self._size_with_room:
                self._size_with_room = self._file_size
                with suppress(StoreError):  # The write is made. The next call will meet the fault.
                    self.run(self._make_room)
            return result

    def _make_room(self, handle: lmdb.Environment) -> None:
        if self._file_size <= (handle.info()["last_pgno"] + 1) * handle.stat()["psize"]:
            files.reserve_pages(self.folder, self._file_size)

    def check(self) -> None:
        with self._long_call:
            self.run(self._check_pages)

    def backup(self, target: Path) -> None:
        with self._long_call:
            self.check()
            try:
                files.write_copy(target, lambda fd: self.run(_copy, fd))
            except OSError as error:
                raise explain(error, target) from error

    def try_lock(self, key: bytes) -> bool:
        if self._owners_fd is None:
            raise self.closed_error()
        try:
            fcntl.lockf(self._owners_fd, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, _byte_of(key))
        except (BlockingIOError, PermissionError):
            return False
        except OSError as error:
            raise explain(error, self.folder) from error
        return True

    def unlock(self, key: bytes) -> None:
        if self._owners_fd is not None:  # Closing the file gave every key back.
            fcntl.lockf(self._owners_fd, fcntl.LOCK_UN, 1, _byte_of(key))

    def is_locked(self, key: bytes) -> bool:
        with self._probing:  # The test goes by the file's offset.
            try:
                if self._probe_fd is None:
                    # It stays open, since closing any descriptor of a file drops the process's locks on it.
                    self._probe_fd = os.open(self.folder / files.OWNERS, os.O_RDONLY)
            except FileNotFoundError:
                return False
            os.lseek(self._probe_fd, _byte_of(key), os.SEEK_SET)
            try:
                os.lockf(self._probe_fd, os.F_TEST, 1)
            except (BlockingIOError, PermissionError):
                return True
            return False

    def admit(self, readonly: bool) -> None:
        """Get ready for one more saver."""
        if self._readonly and not readonly:
            with self.suspended():
                self._readonly = False
        if self._was_checked and (self._damage or self._file_size <= ALWAYS_CHECKED_SIZE):
            self._check_afresh()
        self.run(lmdb.Environment.reader_check)
        if self._owners_fd is None and not readonly:
            self._owners_fd = os.open(self.folder / files.OWNERS, os.O_RDWR | os.O_CREAT, 0o600)

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """Close the handle once the calls in progress end, and hold back new ones."""
        with self._long_call, self._gate:
            while self._calls:
                time.sleep(0.001)  # This is rare, and polling spares every call a notification.
            self._close_handle()
            yield

    def close(self) -> None:
        with self.suspended():
            self._is_closed = True
            opened, self._owners_fd, self._probe_fd = (self._data_fd, self._owners_fd, self._probe_fd), None, None
            for descriptor in opened:
                if descriptor is not None:
                    os.close(descriptor)

    def note_closed(self) -> None:
        """Spare the next process the check of every page of a large file, unless it changes first."""
        if self._handle is not None and not (self._readonly or self._damage) and self._is_in_place():
            files.note_closed(self.folder, os.fstat(self._data_fd))

    def after_fork(self) -> None:
        self._writing, self._probing = Lock(), Lock()  # A thread that the child lacks may have held them.

    def closed_error(self) -> StoreError:
        return StoreError(f"the saver for {self.folder} is closed.\nMake a new LmdbSaver.")

    def _open(self) -> lmdb.Environment:
        if self._is_closed:
            raise self.closed_error()
        if not self._is_in_place():
            raise self._removed()
        with files.held(self.folder), ExitStack() as undo:
            header, data = read_header(self._data_fd), os.fstat(self._data_fd)
            mark, in_use = files.join_users(self.folder)
            undo.callback(os.close, mark)
            handle = undo.enter_context(self._open_handle(data.st_size))
            vouched_for = in_use or files.unchanged_since_closed(self.folder, data)
            suspect = data.st_size < (header.last_page + 1) * header.page_size
            is_cheap = data.st_size <= (ALWAYS_CHECKED_SIZE if in_use else CHECKED_AT_REST_SIZE)
            if suspect or not vouched_for or (is_cheap and not self._was_checked):
                self._check_pages(handle)
            if not self._readonly:
                # If this process dies, of a damaged page for all we know, the next one checks them all.
                (self.folder / files.CLOSED).unlink(missing_ok=True)
            undo.pop_all()
            self._handle, self._in_use_mark, self._was_checked = handle, mark, True
        return handle

    def _open_handle(self, file_size: int) -> lmdb.Environment:
        if not self._readonly:
            files.reserve_lock_file(self.folder)
        # A fresh backup has no lock file, and a reader may not make one. `run` watches for a writer's.
        self._is_lockless = not self._has_lock_file()
        map_size, self._map_size = max(self._map_size, 2 * file_size), FIRST_MAP_SIZE
        handle = lmdb.open(
            str(self.folder),
            map_size=map_size,
            readonly=self._readonly,
            lock=not self._is_lockless,
            create=False,
            mode=0o600,
            max_readers=files.MAX_READERS,
            lib_version=0,
        )
        self._map_size = map_size  # A size that the system refused is not tried again.
        return handle

    def _close_handle(self) -> None:
        if self._handle is None or self._in_use_mark is None:
            return
        with ExitStack() as stack:
            with suppress(OSError):  # The folder may be gone.
                stack.enter_context(files.held(self.folder))
            self.note_closed()
            stack.callback(os.close, self._in_use_mark)
            handle, self._handle, self._in_use_mark = self._handle, None, None
            handle.close()

    def _check_afresh(self) -> None:
        """Check as a first saver would. The file may have been damaged, or restored, in place."""
        if self._damage:
            with self.suspended():
                self._damage, self._file_size = None, 0
        self.check()

    def _check_pages(self, handle: lmdb.Environment) -> None:
        read_header(self._data_fd)  # Beginning a transaction already trusts it.
        with handle.begin():
            check_pages(self._data_fd)

    def _check_file(self) -> None:
        if self._damage:  # The next bad page might raise a signal, not an error.
            raise DamageError(self._damage)
        # LMDB never shrinks its file, and reading a page that was cut off raises SIGBUS.
        known_size = self._file_size
        size = os.lseek(self._data_fd, 0, os.SEEK_END)
        if size < known_size:
            raise DamageError("its data file was cut short while it was open")
        self._file_size = size
        # After a stat of the file, Linux stamps its next write finely, which makes that commit a fifth slower.
        # So it is asked only once its folder has changed, as deleting or replacing it would make that do.
        try:
            folder = os.stat(self._folder_name)
        except FileNotFoundError:
            raise self._removed() from None
        if (stamp := (folder.st_ino, folder.st_ctime_ns)) != self._folder_stamp:
            if not os.fstat(self._data_fd).st_nlink:
                raise self._removed()
            is_settled = time.time_ns() - folder.st_ctime_ns > _STAMP_NS  # A change right now could go unstamped.
            self._folder_stamp = stamp if is_settled else None

    def _has_lock_file(self) -> bool:
        return (self.folder / files.LOCK).exists()

    def _is_in_place(self) -> bool:
        try:
            return os.path.samestat(os.stat(self.folder / files.DATA), os.fstat(self._data_fd))
        except OSError:
            return False

    def _removed(self) -> StoreError:
        return StoreError(
            f"the store at {self.folder} was deleted, moved or replaced while it was open.\n"
            "Make a new LmdbSaver, and close savers before moving their folder."
        )


def _copy(handle: lmdb.Environment, fd: int) -> None:
    os.ftruncate(fd, 0)  # This may be a second attempt.
    os.lseek(fd, 0, os.SEEK_SET)
    try:
        handle.copyfd(fd, compact=True)
    except lmdb.Error as error:
        if _code(error) not in _DISK_FULL:
            raise
        raise StoreError(
            f"the backup could not be written: {error}.\nIts disk is probably full: free some space there."
        ) from error


def _byte_of(key: bytes) -> int:
    """Which byte of the owners file stands for `key`. The file stays empty: locks may lie past its end."""
    return int.from_bytes(blake2b(key, digest_size=8).digest()) >> 21  # ext4 cannot seek past 2**44.


def explain(error: Exception, folder: Path) -> StoreError:
    """The error to raise for one of `FAILURES`."""
    if isinstance(error, _DAMAGE):
        return CorruptStoreError(f"the store at {folder} is damaged: {error}.\nRestore it from a backup.")
    if isinstance(error, lmdb.BadValsizeError):
        remedy = "Use keys of 1 to 128 bytes, and values under 2 GiB."
    elif isinstance(error, lmdb.MemoryError):
        remedy = "Raise this process's limit on address space (ulimit -v)."
    elif isinstance(error, lmdb.ReadersFullError):
        remedy = f"Keep to {files.MAX_READERS} reads at a time, over all processes."
    elif _code(error) in _DISK_FULL:
        remedy = "The disk is probably full: free some space, then try again."
    else:
        remedy = "Check that the path is a folder on a local disk that this user may use."
    return StoreError(f"the store at {folder} failed: {error}.\n{remedy}")


def _code(error: Exception) -> int | None:
    return error.errno if isinstance(error, OSError) else getattr(error, "code", None)
