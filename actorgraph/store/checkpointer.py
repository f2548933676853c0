"""What a saver must do: keep ordered bytes, and change them atomically."""

from collections.abc import Awaitable, Sequence
from typing import Protocol, runtime_checkable

from msgspec import Struct


class Batch(Struct):
    """Changes that happen together or not at all. Deletes are applied before puts."""

    puts: list[tuple[bytes, bytes]] = []
    deletes: list[tuple[bytes, bytes]] = []
    """Ranges of keys, each from its first key up to but not including its second."""
    guard: tuple[bytes, bytes | None] | None = None
    """A key and the value that it must hold (None: no value) for the batch to apply."""


@runtime_checkable
class Checkpointer(Protocol):
    """An ordered map of bytes. Keys are 1 to 128 bytes long.

    Each method may be plain or async, and may be called from any thread.
    `actorgraph.testing.check_checkpointer` tests an implementation.
    """

    def get(self, keys: Sequence[bytes]) -> list[bytes | None] | Awaitable[list[bytes | None]]:
        """The value of each key, or None, all as of one moment."""

    def scan(
        self, start: bytes, stop: bytes, limit: int
    ) -> list[tuple[bytes, bytes]] | Awaitable[list[tuple[bytes, bytes]]]:
        """The first `limit` entries with `start <= key < stop`, in key order."""

    def commit(self, batches: Sequence[Batch]) -> list[bool] | Awaitable[list[bool]]:
        """Apply in order each batch whose guard holds, and say which did.

        A guard sees the batches before it. Returns once all is durable; if it raises, nothing is applied.
        """


@runtime_checkable
class SharedCheckpointer(Protocol):
    """What a saver adds when several processes may use it. Neither method blocks."""

    def try_lock(self, key: bytes) -> bool:
        """Take `key` for this process unless another live process has it."""

    def unlock(self, key: bytes) -> None:
        """Give `key` back. The death of the process must do the same."""
