"""Checks an LMDB data file with plain reads.

LMDB trusts its pages, and a damaged or missing one can end the process with a signal. `lmdb.verify` cannot
serve here: it needs the file at rest, and it reports some healthy files as damaged.
"""

import os
from struct import Struct, error, unpack_from
from typing import NamedTuple

_META = Struct("=16xII16xI2xH24xQQ6xH24xQQQQ")
_PAGE = Struct("=Q2xHHH")
_OVERFLOW_PAGE = Struct("=Q2xHI")
_NODE = Struct("=IHH")
_MAGIC, _DATA_VERSION = 0xBEEFC0DE, 1
_BRANCH, _LEAF, _OVERFLOW = 1, 2, 4
_NO_PAGE = 2**64 - 1
_MAX_TREE_DEPTH = 32
_PAGE_SIZES = frozenset(2**power for power in range(9, 17))


class DamageError(Exception):
    """What is wrong with the file. The caller adds the path and the remedy."""


class Header(NamedTuple):
    """One of the two pages that begin the file. Commits write them in turn."""

    magic: int
    version: int
    page_size: int
    free_depth: int
    free_entries: int
    free_root: int
    depth: int
    entries: int
    root: int
    last_page: int
    transaction: int


def read_header(fd: int) -> Header:
    """The header of the newest commit."""
    first, second = _both_headers(fd)
    # Another process may be writing one of them.
    while (again := _both_headers(fd)) != (first, second):
        first, second = again
    if os.fstat(fd).st_size < 2 * first.page_size:
        raise DamageError("its data file has been cut short")
    # LMDB would take the higher number without a word, and so perhaps the older commit.
    in_turn = abs(first.transaction - second.transaction) == 1 and first.transaction % 2 == 0
    if first.page_size != second.page_size or not (in_turn or first.transaction == second.transaction == 0):
        raise DamageError("the two headers of its data file disagree")
    return max(first, second, key=lambda header: header.transaction)


def _both_headers(fd: int) -> tuple[Header, Header]:
    first = _header_at(fd, 0)
    return first, _header_at(fd, first.page_size)


def _header_at(fd: int, offset: int) -> Header:
    data = os.pread(fd, _META.size, offset)
    if len(data) < _META.size:
        raise DamageError("its data file has been emptied or cut short")
    header = Header(*_META.unpack(data))
    if (header.magic, header.version) != (_MAGIC, _DATA_VERSION) or header.page_size not in _PAGE_SIZES:
        raise DamageError("a header of its data file is unreadable")
    return header


def check_pages(fd: int) -> None:
    """Visit every page in use. The caller holds a read transaction, so that no writer reuses them."""
    header = read_header(fd)
    try:
        _Walk(fd, header).run()
    except error:
        raise DamageError("a page of its data file points outside itself") from None


class _Walk:
    def __init__(self, fd: int, header: Header) -> None:
        self._fd, self._header, self._page_size = fd, header, header.page_size
        self._pages_in_file = os.fstat(fd).st_size // header.page_size
        self._used = bytearray(self._pages_in_file)
        self._free_lists: list[bytes] = []

    def run(self) -> None:
        header = self._header
        self._claim(0, 2)
        entries = self._tree(header.root, header.depth, of_free_pages=False)
        free_entries = self._tree(header.free_root, header.free_depth, of_free_pages=True)
        if (entries, free_entries) != (header.entries, header.free_entries):
            raise DamageError("its data file does not hold as many entries as its header says")
        self._check_free_pages()

    def _claim(self, first: int, count: int) -> None:
        # Free pages may never have been written, so only a page in use shows that the file is too short.
        if first + count > self._pages_in_file:
            raise DamageError(f"its data file ends before page {first + count - 1}, so it has been cut short")
        if first + count > self._header.last_page + 1 or self._used.find(1, first, first + count) >= 0:
            raise _bad_page(first)
        self._used[first : first + count] = b"\1" * count

    def _tree(self, root: int, depth: int, of_free_pages: bool) -> int:
        if root == _NO_PAGE and depth == 0:
            return 0
        if not 0 < depth <= _MAX_TREE_DEPTH:
            raise _bad_page(root)
        level = [root]
        for _ in range(depth - 1):
            level = [child for number in level for child in self._branch(number, of_free_pages)]
        # In file order, which a cold disk reads far faster.
        return sum(self._leaf(number, of_free_pages) for number in sorted(level))

    def _page(self, number: int, kind: int) -> tuple[bytes, tuple[int, ...]]:
        """A page, and where each of its nodes starts."""
        self._claim(number, 1)
        page = os.pread(self._fd, self._page_size, number * self._page_size)
        own_number, flags, lower, upper = _PAGE.unpack_from(page)
        if own_number != number or flags != kind or not _PAGE.size + 2 <= lower <= upper:
            raise _bad_page(number)
        starts = unpack_from(f"={(lower - _PAGE.size) // 2}H", page, _PAGE.size)
        if min(starts) < upper:
            raise _bad_page(number)
        return page, starts

    def _branch(self, number: int, of_free_pages: bool) -> list[int]:
        page, starts = self._page(number, _BRANCH)
        children, keys = [], []
        for start in starts:
            low, high, key_size = _NODE.unpack_from(page, start)
            if start + 8 + key_size > len(page):
                raise _bad_page(number)
            children.append(high << 32 | low)
            keys.append(page[start + 8 : start + 8 + key_size])
        # The first key of a branch is never read, and the free list's keys are numbers in machine order.
        if not of_free_pages and (len(keys) < 2 or keys[1:] != sorted(set(keys[1:]))):
            raise _bad_page(number)
        return children

    def _leaf(self, number: int, of_free_pages: bool) -> int:
        page, starts = self._page(number, _LEAF)
        read_node, page_size, previous = _NODE.unpack_from, self._page_size, b""
        for start in starts:
            size, overflows, key_size = read_node(page, start)
            end = start + 8 + key_size
            key = page[start + 8 : end]
            misplaced = key_size != 8 if of_free_pages else key <= previous
            if misplaced or overflows > 1 or end + (8 if overflows else size) > page_size:
                raise _bad_page(number)
            previous = key
            if overflows or of_free_pages:
                offset = self._overflow(page, end, size) if overflows else number * page_size + end
                if of_free_pages:
                    self._free_lists.append(os.pread(self._fd, size, offset))
        return len(starts)

    def _overflow(self, page: bytes, at: int, size: int) -> int:
        """Check the run of pages that holds one large value, and say where in the file the value starts."""
        number: int = unpack_from("=Q", page, at)[0]
        self._claim(number, 1)
        offset = number * self._page_size
        own_number, flags, count = _OVERFLOW_PAGE.unpack(os.pread(self._fd, _OVERFLOW_PAGE.size, offset))
        if own_number != number or flags != _OVERFLOW or _OVERFLOW_PAGE.size + size > count * self._page_size:
            raise _bad_page(number)
        self._claim(number + 1, count - 1)
        return offset + _OVERFLOW_PAGE.size

    def _check_free_pages(self) -> None:
        """A wrong list of free pages would let the next commit write over live ones."""
        free: set[int] = set()
        for listed in self._free_lists:
            (count,) = unpack_from("=Q", listed)
            free.update(unpack_from(f"={count}Q", listed, 8))
        last = self._header.last_page
        if any(page > last or (page < self._pages_in_file and self._used[page]) for page in free):
            raise DamageError("the list of free pages in its data file is wrong")


def _bad_page(number: int) -> DamageError:
    return DamageError(f"page {number} of its data file is unreadable")
