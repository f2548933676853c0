"""Deleting a thread, for savers with plain methods."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence
from uuid import UUID

from actorgraph.store.checkpointer import Batch
from actorgraph.store.records import HEADS, Address, thread_name


def deletion(address: Address) -> Batch:
    """Deletes a thread, with its subgraphs and its submitted tasks."""
    head, rest = HEADS + address.thread, b"t" + address.thread
    return Batch(deletes=[(head, head + b"\0"), (rest, rest + b"\xff")])


class DeletesThreads(ABC):
    @abstractmethod
    def commit(self, batches: Sequence[Batch]) -> list[bool]: ...

    def delete_thread(self, thread_id: str | int | UUID) -> None:
        """Delete a thread with all its history. A run that holds it fails at its next commit. Blocks."""
        self.commit([deletion(Address(thread_name(thread_id)))])

    async def adelete_thread(self, thread_id: str | int | UUID) -> None:
        await asyncio.to_thread(self.delete_thread, thread_id)
