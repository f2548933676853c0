"""The files of a store's folder: making them safely, and telling a store from anything else."""

import fcntl
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import lmdb

from actorgraph.errors import StoreError
from actorgraph.store.lmdb_pages import DamageError

FORMAT_VERSION = 1
DATA, LOCK, FORMAT, OWNERS, CLOSED = "data.mdb", "lock.mdb", "format", "owners", "closed"
MAX_READERS = 2046
_LOCK_SIZE = 64 * (MAX_READERS + 2)
_RESERVE_UNIT = 32 << 10
_FORMAT_TEXT = b"actorgraph store, format %d\n" % FORMAT_VERSION
# The format file has this name until a new store is whole, so a folder that holds it never held data.
_UNFINISHED = "format.new"
_HARMLESS = frozenset({"lost+found", ".DS_Store", ".gitkeep", ".gitignore"})


@contextmanager
def _opened(path: Path, flags: int) -> Iterator[int]:
    fd = os.open(path, flags, 0o600)
    try:
        yield fd
    finally:
        os.close(fd)


@contextmanager
def held(folder: Path) -> Iterator[None]:
    """Keep other processes from creating, opening or closing the store meanwhile. Blocks."""
    with _opened(folder, os.O_RDONLY | os.O_DIRECTORY) as fd:
        fcntl.flock(fd, fcntl.LOCK_EX)
        yield


def prepare(folder: Path, readonly: bool) -> None:
    """Make sure that `folder` is a store that this version can read, making one if it is missing or empty."""
    if not readonly:
        _make_folder(folder)
    elif not folder.exists():
        raise _no_store(folder)
    with held(folder):
        names = set(os.listdir(folder)) - _HARMLESS
        if FORMAT in names:
            _check_format(folder)
            if DATA not in names:
                raise DamageError("its data file is missing")
        elif names and not (_UNFINISHED in names and names <= {_UNFINISHED, DATA, LOCK}):
            raise StoreError(
                f"{folder} is not an actorgraph store: it holds {min(names)!r} but no {FORMAT!r} file.\n"
                "Name a store's folder, an empty one, or one that does not exist yet."
            )
        elif readonly:
            raise _no_store(folder)
        else:
            _create(folder)


def _no_store(folder: Path) -> StoreError:
    return StoreError(f"there is no store at {folder}.\nCheck the path; readonly=True never creates one.")


def _check_format(folder: Path) -> None:
    with open(folder / FORMAT, "rb") as file:
        match = re.match(rb"actorgraph store, format ([1-9]\d*)\n", file.read(100))
    if match is None:
        raise DamageError(f"its {FORMAT!r} file is unreadable")
    if int(match[1]) > FORMAT_VERSION:
        raise StoreError(
            f"the store at {folder} has the newer format {int(match[1])}, and this actorgraph reads format "
            f"{FORMAT_VERSION}.\nUpgrade actorgraph."
        )


def _make_folder(folder: Path) -> None:
    missing = [each for each in (folder, *folder.parents) if not each.exists()]
    for each in reversed(missing):
        each.mkdir(0o700, exist_ok=True)
        _sync(each.parent)


def _create(folder: Path) -> None:
    _write(folder / _UNFINISHED, _FORMAT_TEXT)
    _sync(folder)
    (folder / DATA).unlink(missing_ok=True)
    reserve_lock_file(folder)
    with lmdb.open(str(folder), mode=0o600, max_readers=MAX_READERS, lib_version=0) as env:
        env.sync(True)
    _sync(folder)
    os.rename(folder / _UNFINISHED, folder / FORMAT)
    _sync(folder)


def reserve_lock_file(folder: Path) -> None:
    """LMDB would make this file sparse, and touching a sparse page on a full disk raises SIGBUS."""
    path = folder / LOCK
    size = path.stat().st_size if path.exists() else 0
    if size < _LOCK_SIZE:
        with _opened(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND) as fd:
            _write_all(fd, bytes(_LOCK_SIZE - size))


def reserve_pages(folder: Path, size: int) -> None:
    """Add up to an eighth in zeros, since a commit that must make the file longer takes half as long again."""
    # Appending can overwrite nothing, whoever else commits. If it fails, so will the commit that needs the room.
    with suppress(OSError), _opened(folder / DATA, os.O_WRONLY | os.O_APPEND) as fd:
        os.write(fd, bytes(min(size // 8 // _RESERVE_UNIT, 8) * _RESERVE_UNIT))


def write_copy(folder: Path, copy_data: Callable[[int], None]) -> None:
    """Make a store whose data file `copy_data` fills. Until the last step, the folder is no store."""
    _make_folder(folder)
    if set(os.listdir(folder)) - _HARMLESS:
        raise StoreError(f"{folder} is not empty.\nBack up to a new or empty folder.")
    with _opened(folder / DATA, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as fd:
        try:
            copy_data(fd)
            os.fsync(fd)
            _write(folder / FORMAT, _FORMAT_TEXT)
        except BaseException:
            for name in (FORMAT, DATA):
                (folder / name).unlink(missing_ok=True)
            raise
    _sync(folder)


def join_users(folder: Path) -> tuple[int, bool]:
    """A descriptor that marks the store as in use until it is closed, and whether it already was."""
    fd = os.open(folder / FORMAT, os.O_RDONLY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        in_use = False
    except BlockingIOError:
        in_use = True
    fcntl.flock(fd, fcntl.LOCK_SH)
    return fd, in_use


def note_closed(folder: Path, data: os.stat_result) -> None:
    with suppress(OSError):  # Without the note, the next open only takes longer.
        _write(folder / CLOSED, _fingerprint(data), sync=False)


def unchanged_since_closed(folder: Path, data: os.stat_result) -> bool:
    try:
        return (folder / CLOSED).read_bytes() == _fingerprint(data)
    except OSError:
        return False


def _fingerprint(data: os.stat_result) -> bytes:
    return b"%d %d %d %d\n" % (data.st_ino, data.st_size, data.st_mtime_ns, data.st_ctime_ns)


def _write(path: Path, content: bytes, sync: bool = True) -> None:
    with _opened(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC) as fd:
        _write_all(fd, content)
        if sync:
            os.fsync(fd)


def _write_all(fd: int, content: bytes) -> None:
    while content:
        content = content[os.write(fd, content) :]


def _sync(folder: Path) -> None:
    with _opened(folder, os.O_RDONLY) as fd:
        os.fsync(fd)
