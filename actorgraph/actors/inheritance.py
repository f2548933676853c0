"""What the tasks after an `update_state` take over from those that it cuts off."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence

from actorgraph.actors.restoring import Restored
from actorgraph.engine.barrier import Target
from actorgraph.errors import SerializationError
from actorgraph.store.codec import encode
from actorgraph.store.tasks import Memory


class Inheritance:
    """A task is the heir of the one with its node and payload. It gets the `once` records, and asks afresh."""

    def __init__(self, restored: Restored, *, with_results: bool) -> None:
        self._left: defaultdict[Hashable, deque[Memory]] = defaultdict(deque)
        for index, target in enumerate(restored.next) if restored.memories else ():
            memory = restored.memories.get(index) or Memory()
            self._left[_identity(target)].append(Memory(memory.result if with_results else None, once=memory.once))

    def heirs(self, targets: Sequence[Target]) -> Iterator[tuple[int, Memory]]:
        """By the index of each task that inherits anything."""
        for index, target in enumerate(targets) if self._left else ():
            if (left := self._left.get(_identity(target))) and ((memory := left.popleft()).result or memory.once):
                yield index, memory


def _identity(target: Target) -> Hashable:
    try:
        return target if isinstance(target, str) else (target.node, encode(target.arg))
    except SerializationError:
        return object()  # It holds an untracked value, which the stored task has lost.
