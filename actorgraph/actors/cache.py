"""The cache behind `cache_policy`."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from hashlib import blake2b
from math import inf
from typing import Any

from actorgraph.actors.attempt import Task
from actorgraph.actors.runtime import CALLER
from actorgraph.errors import SerializationError
from actorgraph.graph.policies import require
from actorgraph.state.results import NOTHING, Result
from actorgraph.state.shapes import shape_of
from actorgraph.store.codec import encode
from actorgraph.store.records import CONFIG_IDS

_PLACES = (*CONFIG_IDS, CALLER)


class InMemoryCache:
    """Keeps the `max_entries` results that were last used. Safe on any thread."""

    def __init__(self, max_entries: int = 1024) -> None:
        require("InMemoryCache", "max_entries", max_entries, 1, whole=True)
        self.max_entries = max_entries
        self._entries: OrderedDict[Hashable, tuple[Result, float]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable, now: float) -> Result | None:
        with self._lock:
            entry = self._entries.pop(key, None)
            if entry is None or entry[1] <= now:
                return None
            self._entries[key] = entry
            return entry[0]

    def put(self, key: Hashable, result: Result, now: float, ttl: float | None) -> None:
        with self._lock:
            self._entries[key] = (result, now + (ttl or inf))
            if len(self._entries) > self.max_entries:
                self._entries.popitem(last=False)

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()


def cache_of(task: Task) -> InMemoryCache:
    actor = task.node.actor
    if task.run.options.cache is None and actor.cache is None:
        actor.cache = InMemoryCache()
    return task.run.options.cache or actor.cache  # type: ignore[no-any-return]


def cache_key(task: Task) -> Hashable:
    """The node's `call` is part of it, so that new code never gets the old code's results."""
    key_func = task.node.policy.cache_policy.key_func
    seen: Any = task.arg
    if key_func:
        seen = task.run.context.run(key_func, task.input())
    elif seen is NOTHING:
        seen = task.frame.values
        if takes := task.node.input_schema:
            seen = {key: seen[key] for key in shape_of(takes).hints if key in seen}
    if not key_func and not {"config", "runtime"}.isdisjoint(task.node.call.wants):
        # It can see who is asking, so one user's result must not be another's.
        request = task.run.request
        given = request.config.get("configurable", {})
        seen = (seen, request.context, {name: given[name] for name in given if name not in _PLACES})
    try:
        data = encode(seen)
    except SerializationError as error:
        raise SerializationError(f"node {task.name!r} cannot cache: {error}\nGive it a key_func.") from None
    return task.node.call, data if len(data) < 256 else blake2b(data).digest()
