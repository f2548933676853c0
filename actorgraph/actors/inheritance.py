"""What the tasks after an `update_state` take over from those that it cuts off."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator
from hashlib import blake2b

from actorgraph.actors.restoring import Restored
from actorgraph.engine.barrier import Frame, Target
from actorgraph.errors import SerializationError
from actorgraph.state.channels import Values
from actorgraph.state.sameness import same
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
                self._left[self._identity(target, restored.values)].append(bequest)

    def heirs(self, frame: Frame) -> Iterator[tuple[int, Memory]]:
        """By the index of each task that inherits anything."""
        for index, target in enumerate(frame.next) if self._left else ():
            left = self._left.get(self._identity(target, frame.values))
            if left and ((memory := left.popleft()).result or memory.once):
                yield index, memory

    def _identity(self, target: Target, values: Values) -> Hashable:
        """The same step has its `Send`s in the same order. Those of another are told apart by their payloads."""
        if isinstance(target, str):
            return target
        if self._is_same_step:
            return (target.node,)
        own = target.arg
        if isinstance(own, dict):  # What only repeats the state changes with it, and the task is still the same.
            own = {key: value for key, value in own.items() if not (key in values and same(values[key], value))}
        try:
            return target.node, blake2b(encode(own)).digest()
        except SerializationError:
            return object()  # It holds an untracked value, which the stored task has lost.
