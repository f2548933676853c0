"""Which of a line's steps led to a checkpoint, given that forks leave some behind."""

from actorgraph.store.reading import StoreReader
from actorgraph.store.records import Address


class Timeline:
    """Reads back from checkpoint `seq` only as far as it is asked about. Blocks."""

    def __init__(self, reader: StoreReader, address: Address, seq: int) -> None:
        head, _ = reader.head(address)
        self._reader, self._address, self._floor = reader, address, head.floor if head else 1
        self._oldest, self._kept = seq, {seq}

    def has_step_after(self, seq: int) -> bool:
        """Whether what ran after checkpoint `seq` counts. What is older than retention can tell does."""
        while self._oldest > seq and self._oldest >= self._floor:
            record = self._reader.record(self._address, self._oldest)
            if record.source != "fork" and record.parent == record.seq - 1:
                self._kept.add(record.parent)
            self._oldest = record.parent
        return seq in self._kept or seq < self._oldest
