"""What a node's policies make of an error. They may be the user's code, so a worker asks them, never the actor."""

import time
from email.utils import parsedate_to_datetime
from math import isfinite
from typing import NamedTuple

from actorgraph.actors.tallies import describe
from actorgraph.graph.policies import RestartPolicy, RetryPolicy, matches

_MAX_RETRY_AFTER = 3600.0


class Verdict(NamedTuple):
    retry: RetryPolicy | None = None
    """The policy that covers the error, if one does."""
    retry_after: float = 0.0
    is_crash: bool = False
    """Whether a stateful node's instance is to be replaced."""


def verdict_on(error: BaseException, retries: tuple[RetryPolicy, ...], restart: RestartPolicy | None) -> Verdict:
    try:
        retry = next((each for each in retries if matches(each.retry_on, error)), None)
        is_crash = restart is not None and matches(restart.restart_on, error)
        return Verdict(retry, _retry_after(error) if retry else 0.0, is_crash)
    except KeyboardInterrupt:
        raise
    except BaseException as failure:
        error.add_note(f"It was not retried, because asking the policy raised {describe(failure)}")
        return Verdict(is_crash=True)


def _retry_after(error: BaseException) -> float:
    """The wait that an HTTP error's `Retry-After` header asks for, in seconds or as a date."""
    headers = getattr(getattr(error, "response", None), "headers", None) or getattr(error, "headers", None)
    if (get := getattr(headers, "get", None)) is None:
        return 0.0
    text = str(get("Retry-After") or get("retry-after")).strip()
    try:
        seconds = parsedate_to_datetime(text).timestamp() - time.time() if ":" in text else float(text)
    except (ValueError, OverflowError):
        return 0.0
    return min(max(seconds, 0.0), _MAX_RETRY_AFTER) if isfinite(seconds) else 0.0
