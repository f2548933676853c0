"""How a node is supervised, as validated data. Times are in seconds."""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, fields
from datetime import timedelta
from typing import Any, Literal, TypedDict

from actorgraph.errors import GraphConfigError, nearest
from actorgraph.graph.calls import inspect_handler
from actorgraph.state.shapes import is_langgraphs

ErrorFilter = type[BaseException] | Sequence[type[BaseException]] | Callable[[Any], bool]
_PASSING_CLIENT_ERRORS = (408, 409, 425, 429)


def require(owner: str, name: str, value: Any, least: float, *, whole: bool = False, above: bool = False) -> None:
    """Raise unless `value` is a number of at least `least` or, with `above`, more than it."""
    is_number = isinstance(value, int if whole else int | float) and not isinstance(value, bool)
    if not (is_number and math.isfinite(value) and (value > least if above else value >= least)):
        wanted = f"a {'whole ' if whole else ''}number {'above' if above else 'of at least'} {least}"
        raise GraphConfigError(f"{owner}({name}={value!r}) must be {wanted}.")


def is_transient(error: BaseException) -> bool:
    """The default `retry_on`: every error but an HTTP 4xx that trying again cannot mend."""
    status = getattr(error, "status_code", None) or getattr(error, "status", None)
    status = status or getattr(getattr(error, "response", None), "status_code", None)
    return not (isinstance(status, int) and 400 <= status < 500 and status not in _PASSING_CLIENT_ERRORS)


def matches(wanted: ErrorFilter, error: BaseException) -> bool:
    if isinstance(wanted, type):
        return isinstance(error, wanted)
    return bool(wanted(error)) if callable(wanted) else isinstance(error, tuple(wanted))


def _require_filter(owner: str, name: str, wanted: Any) -> None:
    classes = wanted if isinstance(wanted, list | tuple) else [wanted] if isinstance(wanted, type) else []
    is_valid = all(isinstance(each, type) and issubclass(each, BaseException) for each in classes)
    if not (is_valid and (classes or callable(wanted))):
        raise GraphConfigError(f"{owner}({name}={wanted!r}) must be exception classes, or a function of the error.")


@dataclass(frozen=True, kw_only=True)
class _Backoff:
    initial_interval: float = 0.5
    backoff_factor: float = 2.0
    max_interval: float = 128.0

    def __post_init__(self) -> None:
        for name, least in (("initial_interval", 0), ("backoff_factor", 1), ("max_interval", 0)):
            require(type(self).__name__, name, getattr(self, name), least)

    def interval(self, failures: int) -> float:
        """The wait after this many failures."""
        try:
            return min(self.max_interval, self.initial_interval * float(self.backoff_factor) ** (failures - 1))
        except OverflowError:
            return self.max_interval if self.initial_interval else 0.0


@dataclass(frozen=True, kw_only=True)
class RetryPolicy(_Backoff):
    """Try a failed task again. `max_attempts` counts the first; jitter takes up to half off each wait."""

    max_attempts: int = 3
    jitter: bool = True
    retry_on: ErrorFilter = is_transient

    def __post_init__(self) -> None:
        super().__post_init__()
        require("RetryPolicy", "max_attempts", self.max_attempts, 1, whole=True)
        _require_filter("RetryPolicy", "retry_on", self.retry_on)


@dataclass(frozen=True, kw_only=True)
class RestartPolicy(_Backoff):
    """Replace a stateful node's instance after a crash, up to `max_restarts` times in `within` seconds.

    A crash in a call may be the fault of one request. So unless `max_restarts` is set, only failed starts count.
    """

    max_restarts: int | None = None
    within: float = 60.0
    initial_interval: float = 0.1
    max_interval: float = 30.0
    restart_on: ErrorFilter = Exception

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_restarts is not None:
            require("RestartPolicy", "max_restarts", self.max_restarts, 0, whole=True)
        require("RestartPolicy", "within", self.within, 0, above=True)
        _require_filter("RestartPolicy", "restart_on", self.restart_on)


@dataclass(frozen=True)
class TimeoutPolicy:
    """Fail an attempt that runs for `run_timeout`, or gives no heartbeat or output for `idle_timeout`."""

    run_timeout: float | None = None
    idle_timeout: float | None = None

    def __post_init__(self) -> None:
        for name in ("run_timeout", "idle_timeout"):
            if isinstance(value := getattr(self, name), timedelta):
                object.__setattr__(self, name, value := value.total_seconds())
            if value is not None:
                require("TimeoutPolicy", name, value, 0, above=True)


@dataclass(frozen=True)
class CircuitBreaker:
    """Stop calling a node after `failure_threshold` failed tasks in a row, and probe it after `reset_after`.

    While it is open, tasks fail at once or, with `when_open="wait"`, wait for it to close.
    """

    failure_threshold: int = 5
    reset_after: float = 30.0
    probe_timeout: float = 60.0
    when_open: Literal["fail", "wait"] = "fail"

    def __post_init__(self) -> None:
        require("CircuitBreaker", "failure_threshold", self.failure_threshold, 1, whole=True)
        require("CircuitBreaker", "reset_after", self.reset_after, 0)
        require("CircuitBreaker", "probe_timeout", self.probe_timeout, 0, above=True)
        if self.when_open not in ("fail", "wait"):
            raise GraphConfigError(f"CircuitBreaker(when_open={self.when_open!r}) must be 'fail' or 'wait'.")


@dataclass(frozen=True)
class RateLimit:
    """Start at most `calls` attempts in any `per` seconds."""

    calls: int
    per: float = 1.0

    def __post_init__(self) -> None:
        require("RateLimit", "calls", self.calls, 1, whole=True)
        require("RateLimit", "per", self.per, 0, above=True)


@dataclass(frozen=True)
class CachePolicy:
    """Reuse a node's result for an equal input or, with `key_func`, for an equal key."""

    key_func: Callable[[Any], Any] | None = None
    ttl: float | None = None

    def __post_init__(self) -> None:
        if self.ttl is not None:
            require("CachePolicy", "ttl", self.ttl, 0, above=True)
        if not (self.key_func is None or callable(self.key_func)):
            raise GraphConfigError(f"CachePolicy(key_func={self.key_func!r}) must be a function of the node's input.")


@dataclass(frozen=True)
class RetentionPolicy:
    """Drop checkpoints beyond the newest `keep_last`, or older than `max_age`. The newest always stays."""

    keep_last: int | None = None
    max_age: float | timedelta | None = None

    def __post_init__(self) -> None:
        if self.keep_last is not None:
            require("RetentionPolicy", "keep_last", self.keep_last, 1, whole=True)
        if self.max_age is not None:
            require("RetentionPolicy", "max_age", self.max_seconds, 0)

    @property
    def max_seconds(self) -> float | None:
        return self.max_age.total_seconds() if isinstance(self.max_age, timedelta) else self.max_age


class PolicyOptions(TypedDict, total=False):
    """The keywords of `add_node`, `with_policy` and `set_node_defaults`. None turns a default off."""

    retry_policy: RetryPolicy | Sequence[RetryPolicy] | None
    timeout: float | timedelta | TimeoutPolicy | None
    circuit_breaker: CircuitBreaker | None
    error_handler: Callable[..., Any] | None
    fallback: str | None
    cache_policy: CachePolicy | None
    max_concurrency: int | None
    rate_limit: RateLimit | None
    mailbox_size: int | None
    max_abandoned: int | None
    restart_policy: RestartPolicy | None
    executor: Literal["process"] | Executor | None


@dataclass(frozen=True, slots=True)
class NodePolicy:
    """All that applies to one node, with the graph's defaults filled in."""

    retry_policy: tuple[RetryPolicy, ...] = ()
    timeout: TimeoutPolicy | None = None
    circuit_breaker: CircuitBreaker | None = None
    error_handler: Callable[..., Any] | None = None
    fallback: str | None = None
    cache_policy: CachePolicy | None = None
    max_concurrency: int | None = None
    rate_limit: RateLimit | None = None
    mailbox_size: int = 100_000
    """How many runs may have tasks waiting."""
    max_abandoned: int = 256
    """How many timed-out or cancelled plain calls may still hold their threads."""
    restart_policy: RestartPolicy | None = None
    executor: Literal["process"] | Executor | None = None


NO_POLICY = NodePolicy()
_OPTIONS = [field.name for field in fields(NodePolicy)]
_CLASSES = {
    "circuit_breaker": CircuitBreaker,
    "cache_policy": CachePolicy,
    "rate_limit": RateLimit,
    "restart_policy": RestartPolicy,
    "fallback": str,
}


def checked_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Policy keywords in the form that `NodePolicy` holds."""
    return {name: _checked_option(name, value) for name, value in options.items()}


def _checked_option(name: str, value: Any) -> Any:
    if name not in _OPTIONS:
        raise GraphConfigError(f"a node has no option {name!r}. {nearest(name, _OPTIONS)}")
    if value is None:
        return getattr(NO_POLICY, name)
    _refuse_langgraphs(name, value)
    if name == "timeout":
        return value if isinstance(value, TimeoutPolicy) else TimeoutPolicy(value)
    if name == "retry_policy":
        policies = tuple(value) if isinstance(value, list | tuple) else (value,)
        if all(isinstance(each, RetryPolicy) for each in policies):
            return policies
        is_valid, wanted = False, "a RetryPolicy or a list of them"
    elif name == "error_handler":
        if is_valid := callable(value):
            inspect_handler(value)  # Raises now for a signature that would fail when it is needed.
        wanted = "a function of the state and the error"
    elif name == "executor":
        is_valid, wanted = value == "process" or isinstance(value, Executor), "'process' or an Executor"
    elif name in _CLASSES:
        is_valid, wanted = isinstance(value, _CLASSES[name]), f"a {_CLASSES[name].__name__}"
    else:
        is_valid, wanted = type(value) is int and 1 <= value <= sys.maxsize, "a whole number of at least 1"
    if not is_valid:
        raise GraphConfigError(f"{name}={value!r} must be {wanted}.")
    return value


def _refuse_langgraphs(option: str, value: Any) -> None:
    for each in value if type(value) in (list, tuple) else (value,):  # Its RetryPolicy is a named tuple.
        name = type(each).__name__
        if name in ("RetryPolicy", "CachePolicy", "TimeoutPolicy") and is_langgraphs(each):
            raise GraphConfigError(f"{option}= was given LangGraph's {name}. Import {name} from actorgraph.")
