"""Logging that is silent by default, and follows structlog or `logging` once the application configures one."""

import logging
import sys
from functools import cache
from typing import Any

_standard = logging.getLogger("actorgraph")
_standard.addHandler(logging.NullHandler())


def uses_structlog() -> bool:
    """Whether the application has configured structlog, which is slow to import only to ask."""
    configuration = sys.modules.get("structlog._config")
    return configuration is not None and getattr(configuration, "is_configured", bool)()


def log(level: str, event: str, **fields: Any) -> None:
    """Never pass state values: they hold prompts and secrets."""
    if uses_structlog():
        getattr(sys.modules["structlog"].get_logger("actorgraph"), level)(event, **fields)
    elif _standard.isEnabledFor(getattr(logging, level.upper())) and _is_heard():
        getattr(_through_logging(), level)(event, **fields)


def _is_heard() -> bool:
    return len(_standard.handlers) > 1 or bool(logging.getLogger().handlers)


@cache
def _through_logging() -> Any:
    import structlog

    processors: list[Any] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.format_exc_info,
        structlog.processors.KeyValueRenderer(key_order=["event"]),
    ]
    return structlog.wrap_logger(_standard, wrapper_class=structlog.stdlib.BoundLogger, processors=processors)
