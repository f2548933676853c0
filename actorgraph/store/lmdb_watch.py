"""Notices that an open data file was written to by something other than a commit, such as a copy over it."""

import os
import time

from actorgraph.store.lmdb_pages import DamageError, read_header

LOOK_SECONDS = 0.05
"""The least time between looks. After a stat, Linux stamps the next write finely, which slows that commit."""


class Watch:
    """Used by one thread at a time, and never during a commit of this process."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self.due_at = 0.0
        self._changed_ns = self._transaction = self._committed_ns = 0

    def committed(self, transaction: int) -> None:
        self._transaction, self._committed_ns = transaction, time.time_ns()

    def finds_stray_write(self) -> bool:
        """Whether the file has changed since the last look, and no commit explains its latest change."""
        changed_ns, transaction = os.fstat(self._fd).st_ctime_ns, read_header(self._fd).transaction
        if transaction < self._transaction:
            raise DamageError("its data file was overwritten with an older one while it was open")
        is_changed = self._changed_ns not in (0, changed_ns) and changed_ns > self._committed_ns
        if is_stray := is_changed and transaction == self._transaction:
            time.sleep(LOOK_SECONDS)  # Another process may be in the middle of a commit.
            is_stray = read_header(self._fd).transaction == transaction
        self._changed_ns, self._transaction = changed_ns, transaction
        self.due_at = time.monotonic() + LOOK_SECONDS
        return is_stray
