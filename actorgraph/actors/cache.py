"""The cache behind `cache_policy`."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from hashlib import blake2b
from math import inf

from actorgraph.actors.attempt import Task
from actorgraph.actors.runtime import CALLER
from actorgraph.errors import SerializationError
from actorgraph.graph.calls import Call
from actorgraph.graph.parts import is_runnable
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
    cache: InMemoryCache = task.run.options.cache or task.node.actor.cache
    return cache


def cache_key(task: Task) -> Hashable:
    """The node's `call` is part of it, so that new code never gets the old code's results."""
    key_func = task.node.policy.cache_policy.key_func
    seen = task.run.context.run(key_func, task.input()) if key_func else _all_that_it_sees(task)
    try:
        data = encode(seen)
    except SerializationError as error:
        raise SerializationError(f"node {task.name!r} cannot cache: {error}\nGive it a key_func.") from None
    return task.node.call, data if len(data) < 256 else blake2b(data).digest()


def _all_that_it_sees(task: Task) -> object:
    seen = task.arg
    if seen is NOTHING:
        seen = task.frame.values
        if takes := task.node.input_schema:
            seen = {key: seen[key] for key in shape_of(takes).hints if key in seen}
    if not _sees_who_asks(task.node.call):
        return seen
    request = task.run.request
    given = request.config.get("configurable") or {}
    return seen, request.context, {name: given[name] for name in given if name not in _PLACES}


def _sees_who_asks(call: Call) -> bool:
    """Whether a node can read the config or the context, so that one user's result must not be another's."""
    if "config" in call.wants or "runtime" in call.wants:
        return True
    if code := getattr(call.fn, "__code__", None):
        return "get_config" in code.co_names or "get_runtime" in code.co_names
    return is_runnable(call.fn)
