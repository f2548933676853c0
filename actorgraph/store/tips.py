"""Spares the next reader of a thread from rebuilding its newest checkpoint. Safe on any thread."""

from collections import OrderedDict
from contextlib import suppress

from actorgraph.store.reading import Position, StoreReader
from actorgraph.store.records import Address, Head

_MAX_LINES, _MAX_BYTES = 512, 32 << 20


class TipCache:
    """The newest checkpoint of recent lines, valid only for the exact head that it was kept with."""

    def __init__(self, reader: StoreReader) -> None:
        self._reader = reader
        self._tips: OrderedDict[bytes, tuple[bytes | None, Position]] = OrderedDict()

    def newest(self, address: Address) -> tuple[Head, Position] | None:
        """`StoreReader.find`, with no rebuilding if the line has not changed. Blocks."""
        head, entry = self._reader.head(address)
        kept_with, tip = self._tips.get(address.head, (None, None))
        if head and tip and kept_with == entry:
            return head, tip
        found = self._reader.find(address)
        if found and found[0] == head:
            self.keep(address.head, entry, found[1])
        return found

    def take(self, key: bytes, head: bytes | None) -> Position | None:
        entry, tip = self._tips.pop(key, (None, None))
        return tip if entry == head else None

    def forget(self, key: bytes) -> None:
        self._tips.pop(key, None)

    def keep(self, key: bytes, head: bytes | None, tip: Position) -> None:
        self._tips[key] = (head, tip)
        is_large = tip.rebuild_bytes * _MAX_LINES > _MAX_BYTES
        weight = sum(each.rebuild_bytes for _, each in list(self._tips.values())) if is_large else 0
        with suppress(KeyError):  # Another run emptied it meanwhile.
            while len(self._tips) > _MAX_LINES or (weight > _MAX_BYTES and len(self._tips) > 1):
                weight -= self._tips.popitem(last=False)[1][1].rebuild_bytes
