"""What the tasks after an `update_state` take over from those that it cuts off."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence
from hashlib import blake2b

from actorgraph.actors.restoring import Restored
from actorgraph.engine.barrier import Target
from actorgraph.errors import SerializationError
from actorgraph.store.codec import encode
from actorgraph.store.tasks import Memory


class Inheritance:
    """An heir gets the `once` records and, in the same step, the result. It asks its questions afresh."""

    def __init__(self, restored: Restored, *, is_same_step: bool) -> None:
        self._is_same_step = is_same_step
        self._left: defaultdict[Hashable, deque[Memory]] = defaultdict(deque)
        for index, target in enumerate(restored.next):
            memory = restored.memories.get(index) or Memory()
            if is_same_step or memory.once:
                bequest = Memory(memory.result if is_same_step else None, once=memory.once)
                self._left[self._identity(target)].append(bequest)

    def heirs(self, targets: Sequence[Target]) -> Iterator[tuple[int, Memory]]:
        """By the index of each task that inherits anything."""
        for index, target in enumerate(targets) if self._left else ():
            if (left := self._left.get(self._identity(target))) and ((memory := left.popleft()).result or memory.once):
                yield index, memory

    def _identity(self, target: Target) -> Hashable:
        """The same step has its `Send`s in the same order. Those of another are told apart by their payloads."""
        if isinstance(target, str):
            return target
        try:
            return target.node, self._is_same_step or blake2b(encode(target.arg)).digest()
        except SerializationError:
            return object()  # It holds an untracked value, which the stored task has lost.
