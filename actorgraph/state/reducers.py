"""Ready-made reducers. None of them changes its arguments."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

__all__ = ["append", "deep_merge", "extend", "first", "last_n", "merge", "overwrite"]

_T = TypeVar("_T")
Reducer = Callable[[Any, Any], Any]


def overwrite(current: _T, written: _T) -> _T:
    """Keep the last value written."""
    return written


def first(current: _T | None, written: _T) -> _T:
    """Keep the first value written that is not None."""
    return written if current is None else current


def append(current: list[_T], written: _T) -> list[_T]:
    """Add one item."""
    return [*current, written]


def extend(current: list[_T], written: Iterable[_T]) -> list[_T]:
    """Add several items."""
    if isinstance(written, str | bytes | Mapping):
        raise TypeError(f"extend takes a list of items, not a {type(written).__name__}; append takes one.")
    return [*current, *written]


def merge(current: Mapping[Any, _T], written: Mapping[Any, _T]) -> dict[Any, _T]:
    """Add or replace entries."""
    return {**current, **written}


def deep_merge(current: Mapping[Any, Any], written: Mapping[Any, Any]) -> dict[Any, Any]:
    """Add or replace entries, merging those that are dicts on both sides."""
    merged = dict(current)
    for key, value in written.items():
        both_nest = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = deep_merge(merged[key], value) if both_nest else value
    return merged


@dataclass(frozen=True)
class last_n:
    """Add a list of items, or one item that is no list, and keep the newest `n`."""

    n: int

    def __post_init__(self) -> None:
        if not isinstance(self.n, int) or self.n < 1:
            raise ValueError(f"last_n needs a whole number of at least 1, not {self.n!r}.")

    def __call__(self, current: list[Any], written: Any) -> list[Any]:
        return [*current, *(written if isinstance(written, list) else [written])][-self.n :]
