"""Reads run configs: merging them, and the thread and checkpoint that they name."""

from collections.abc import Mapping
from typing import Any

from actorgraph.actors.checkpoint import CheckpointActor
from actorgraph.actors.runtime import RunnableConfig
from actorgraph.api.options import refuse_unknown
from actorgraph.errors import CheckpointNotFoundError, GraphConfigError
from actorgraph.store.records import Address
from actorgraph.store.records import thread_name as thread_name

Config = Mapping[str, Any]
KEYS = tuple(RunnableConfig.__annotations__)
_MAPPINGS = ("configurable", "metadata")


def merged(base: Config, given: Config | None) -> Config:
    if not given:
        return base
    if not isinstance(given, Mapping):
        remedy = "its .config" if hasattr(given, "config") else "{'configurable': {...}}"
        raise GraphConfigError(f"the config is a {type(given).__name__}. Pass {remedy}.")
    if "thread_id" in given:
        raise GraphConfigError("thread_id goes one level down: {'configurable': {'thread_id': ...}}.")
    refuse_unknown(given, KEYS, "the config")
    if not base:
        return given
    both: dict[str, Any] = {
        key: {**base[key], **(given[key] or {})} for key in _MAPPINGS if base.get(key) and key in given
    }
    for key in ("tags", "callbacks"):
        if type(base.get(key)) is type(given.get(key)) is list:
            both[key] = base[key] + [each for each in given[key] if each not in base[key]]
    return {**base, **given, **both}


def address_of(config: Config) -> Address:
    names = config.get("configurable") or {}
    if names.get("thread_id") is None:
        raise GraphConfigError(
            "the graph has a checkpointer, so each call needs a thread.\n"
            "Pass config={'configurable': {'thread_id': ...}}."
        )
    return Address(thread_name(names["thread_id"]), names.get("checkpoint_ns") or "")


def seq_of(config: Config | None) -> int | None:
    """The number of the checkpoint that a config names, if it names one."""
    given = ((config or {}).get("configurable") or {}).get("checkpoint_id")
    return None if given is None else _number(given)


def _number(checkpoint_id: Any) -> int:
    text = str(checkpoint_id)
    if not (text.isascii() and text.isdigit() and len(text) < 15):
        raise CheckpointNotFoundError(f"{checkpoint_id!r} is no checkpoint id. Use a snapshot's config.")
    return int(text)


def path_of(config: Config, address: Address, store: CheckpointActor) -> list[tuple[str, int]] | None:
    """The checkpoint that a config names, after those of the graphs around it."""
    seq = seq_of(config)
    if seq is None:
        return None
    parents = store.reader.named(address, seq).record.parents if address.ns else {}
    return [*sorted(parents.items(), key=lambda entry: len(entry[0])), (address.ns, seq)]
