"""Ready-made reducers, for `Annotated[T, reducer]` and `add_reducer`."""

from actorgraph.state.reducers import append, deep_merge, extend, first, last_n, merge, overwrite

__all__ = ["append", "deep_merge", "extend", "first", "last_n", "merge", "overwrite"]
