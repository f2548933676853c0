"""Which of a line's steps led to a checkpoint, given that forks leave some behind."""

from actorgraph.store.reading import StoreReader
from actorgraph.store.records import Address, Checkpoint


class Timeline:
    """Reads back from checkpoint `seq` only as far as it is asked about. Blocks."""

    def __init__(self, reader: StoreReader, address: Address, seq: int, *, with_its_step: bool = True) -> None:
        head, _ = reader.head(address)
        self._reader, self._address, self._floor = reader, address, head.floor if head else 1
        self._oldest, self._kept = seq, {seq} if with_its_step else set()

    def has_step_after(self, seq: int) -> bool:
        """Whether what ran after checkpoint `seq` counts. What is older than retention can tell does."""
        while self._oldest > seq and self._oldest >= self._floor:
            record = self._reader.record(self._address, self._oldest)
            if record.source != "fork" and record.parent == record.seq - 1:
                self._kept.add(record.parent)
            self._oldest = record.parent
        return seq in self._kept or seq < self._oldest

    def newest_of(self, subgraph: Address) -> Checkpoint | None:
        """For a subgraph with its own history: its newest checkpoint that no fork of the thread has left behind."""
        records = self._reader.records(subgraph)
        # One with no parents was copied in as the thread began, so every timeline has it.
        kept = (each for each in records if not each.parents or self.has_step_after(each.parents.get("", 0)))
        return next(kept, None)
