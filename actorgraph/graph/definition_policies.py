"""Policy keywords to and from plain data. A policy's fields are those of its class."""

from collections.abc import Mapping
from dataclasses import MISSING, fields
from typing import Any

from actorgraph.graph.definition_values import Value, plain_scalar
from actorgraph.graph.policies import (
    CachePolicy,
    CircuitBreaker,
    NodePolicy,
    RateLimit,
    RestartPolicy,
    RetryPolicy,
    TimeoutPolicy,
    checked_options,
)
from actorgraph.graph.registry import ERRORS, Namer, Registry

POLICY_FIELDS = tuple(field.name for field in fields(NodePolicy))
_CLASSES: dict[str, Any] = {
    "retry_policy": RetryPolicy,
    "timeout": TimeoutPolicy,
    "circuit_breaker": CircuitBreaker,
    "cache_policy": CachePolicy,
    "rate_limit": RateLimit,
    "restart_policy": RestartPolicy,
}
_FILTERS = ("retry_on", "restart_on")


def read_policies(given: Mapping[str, Value], registry: Registry) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for name, value in given.items():
        if name in POLICY_FIELDS:
            option = _read_option(name, value, registry)
            with value.blamed():
                options |= checked_options({name: option})
    return options


def _read_option(name: str, value: Value, registry: Registry) -> Any:
    if value.data is None or value.data is False:  # TOML has no null to turn a default off with.
        return None
    if name == "retry_policy":
        return [_read_policy(RetryPolicy, each, registry) for each in value.several()]
    if name == "timeout" and not isinstance(value.data, dict | str):
        return value.data
    if name in _CLASSES:
        return _read_policy(_CLASSES[name], value, registry)
    if name == "fallback":
        return value.text()
    if name == "executor":  # The word wins over a registered function of that name.
        return value.data if value.data == "process" else registry.find(value, {"process": "process"})
    return registry.find(value) if name == "error_handler" else value.whole()


def _read_policy(cls: Any, value: Value, registry: Registry) -> Any:
    if isinstance(value.data, str):
        if cls is TimeoutPolicy and value.data[:1].isdigit() and value.data not in registry.entries:
            value.expected("a number of seconds, with no unit and no quotes")
        return registry.find(value)
    required = [field.name for field in fields(cls) if field.default is MISSING]
    given = value.fields([field.name for field in fields(cls)], required)
    counts = {field.name for field in fields(cls) if field.type is int}
    keywords = {
        name: each.number() if name in counts else _read_field(name, each, registry) for name, each in given.items()
    }
    with value.blamed():
        return cls(**keywords)


def _read_field(name: str, value: Value, registry: Registry) -> Any:
    if name in _FILTERS:
        found = tuple(registry.find(each, ERRORS) for each in value.several())
        return found if isinstance(value.data, list) else found[0]
    if name == "key_func" and value.data is not None:
        if not callable(function := registry.find(value)):
            value.expected("the name of a function")
        return function
    return value.flag() if name == "jitter" else value.data


def write_policies(options: Mapping[str, Any], namer: Namer, owner: str) -> dict[str, Any]:
    return {name: _write_option(name, each, namer, f"the {name} of {owner}") for name, each in options.items()}


def _write_option(name: str, option: Any, namer: Namer, place: str) -> Any:
    if option is None or option == ():
        return False
    if name == "retry_policy":
        written = [_write_policy(RetryPolicy, each, namer, place) for each in option]
        return written if len(written) > 1 else written[0]
    if type(option) is TimeoutPolicy and option.run_timeout and option.idle_timeout is None:
        return plain_scalar(option.run_timeout)
    if name in _CLASSES:
        return _write_policy(_CLASSES[name], option, namer, place)
    return plain_scalar(option) if isinstance(option, str | int) else namer.name(option, place)


def _write_policy(cls: Any, policy: Any, namer: Namer, place: str) -> Any:
    if type(policy) is not cls:  # A subclass has behaviour that its fields do not tell.
        return namer.name(policy, place)
    changed = (field.name for field in fields(cls) if getattr(policy, field.name) != field.default)
    return {name: _write_field(name, getattr(policy, name), namer, place) for name in changed}


def _write_field(name: str, value: Any, namer: Namer, place: str) -> Any:
    if name in _FILTERS and isinstance(value, list | tuple):
        return [namer.name(each, place, ERRORS) for each in value]
    if name in _FILTERS:
        return namer.name(value, place, ERRORS)
    if name == "key_func":
        return namer.name(value, place)
    return bool(value) if name == "jitter" else plain_scalar(value)
