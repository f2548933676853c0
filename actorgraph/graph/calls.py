"""What a user's function asks for and promises, read once from its signature."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import FunctionType, SimpleNamespace, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from msgspec import Struct

from actorgraph.commands import Command
from actorgraph.errors import GraphConfigError
from actorgraph.state.shapes import has_fields

EXTRAS = frozenset({"config", "runtime", "writer", "store"})


class Call(Struct, frozen=True, eq=False):
    """A node, router or handler. `fn` is a class, or a partial of one, where `is_stateful`."""

    fn: Any
    is_async: bool = False
    is_stateful: bool = False
    wants: tuple[str, ...] = ()
    """The extras that it names as parameters."""
    takes: Any = None
    """The schema class that its first parameter is annotated with."""
    leads_to: tuple[Any, ...] = ()
    """The values of the `Literal` that it returns, bare or in a `Command`."""


def inspect_call(fn: Any, role: str, arguments: int = 1, extras: frozenset[str] = EXTRAS) -> Call:
    """`role` names the function in errors."""
    if not callable(fn):
        raise GraphConfigError(f"{role} is a {type(fn).__name__}, which cannot be called. Pass a function.")
    made: Any = fn.func if isinstance(fn, partial) else fn
    is_stateful = isinstance(made, type) and any("__call__" in vars(base) for base in made.__mro__)
    target = partial(inspect.getattr_static(made, "__call__"), None) if is_stateful else fn
    if is_stateful:
        _require_no_arguments(fn, role)
    names, required = _parameters(target)
    wants = tuple([name for name in names[arguments:] if name in extras])
    if unknown := [name for name in names[arguments:] if name in required and name not in extras]:
        raise GraphConfigError(
            f"{role} requires {unknown[0]!r}, which nothing supplies. After the state, a function may "
            "ask for config, runtime, writer and store; bind the rest with functools.partial."
        )
    function = _function_behind(target)
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise GraphConfigError(f"{role} is a generator. Return the update, and stream with `writer`.")
    if not names and _takes_nothing(target):
        raise GraphConfigError(f"{role} takes no state. Give it a first parameter, as in `lambda state: ...`.")
    takes = _hint(function, names[0]) if names else None
    leads_to = tuple(_literals(_hint(function, "return")))
    is_async = inspect.iscoroutinefunction(function)
    return Call(fn, is_async, is_stateful, wants, takes if has_fields(takes) else None, leads_to)


def inspect_handler(fn: Any) -> Call:
    """An error handler, which takes the error second, or as `error` among its extras, or not at all."""
    role = "the error_handler"
    if isinstance(fn, type):
        raise GraphConfigError(f"{role} is the class {fn.__name__}. Pass a function or an instance.")
    if not (EXTRAS.isdisjoint(_parameters(fn)[0][1:2]) and _takes_two(fn)):
        call = inspect_call(fn, role, extras=EXTRAS | {"error"})
        return Call(fn, call.is_async, wants=call.wants)
    call = inspect_call(fn, role, 2)
    return Call(lambda state, error, **extras: fn(state, error, **extras), call.is_async, wants=("error", *call.wants))


def name_of(fn: Any) -> str:
    fn = fn.func if isinstance(fn, partial) else fn
    name = getattr(fn, "__name__", None) or getattr(fn, "name", None)
    return name if isinstance(name, str) else type(fn).__name__


def _parameters(fn: Callable[..., Any]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The names of the parameters, and those of them that have no default."""
    if type(fn) is FunctionType and not fn.__dict__ and not fn.__code__.co_kwonlyargcount:
        # Twenty times quicker than inspect.signature, which would dominate building a large graph.
        names = fn.__code__.co_varnames[: fn.__code__.co_argcount]
        return names, names[: len(names) - len(fn.__defaults__ or ())]
    try:
        parameters = inspect.signature(fn).parameters.values()
    except ValueError:  # Some built-ins have no signature.
        return (), ()
    bound = fn.keywords if isinstance(fn, partial) else ()
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    named = [each for each in named if each.name not in bound]
    # A decorator's wrapper may supply what the wrapped function's signature requires.
    required = () if hasattr(fn, "__wrapped__") else (each.name for each in named if each.default is each.empty)
    return tuple(each.name for each in named), tuple(required)


def _require_no_arguments(factory: Callable[..., Any], role: str) -> None:
    try:
        inspect.signature(factory, follow_wrapped=False).bind()
    except ValueError:  # Some built-ins have no signature.
        return
    except TypeError as error:
        name = name_of(factory)
        raise GraphConfigError(
            f"{role} is the class {name}, which is built with no arguments, but its constructor is {error}.\n"
            f"Pass functools.partial({name}, ...) with the arguments."
        ) from None


def _takes_two(fn: Callable[..., Any]) -> bool:
    try:
        inspect.signature(fn).bind_partial(None, None)
    except (TypeError, ValueError):
        return False
    return True


def _takes_nothing(fn: Callable[..., Any]) -> bool:
    try:
        return not inspect.signature(fn, follow_wrapped=False).parameters
    except ValueError:
        return False


def _function_behind(fn: Any) -> Any:
    while isinstance(fn, partial):
        fn = fn.func
    return fn if inspect.isroutine(fn) or isinstance(fn, type) else fn.__call__


def _hint(function: Any, name: str) -> Any:
    """One annotation, resolved alone, so that another that cannot be resolved does not hide it."""
    hint = getattr(function, "__annotations__", {}).get(name)
    if isinstance(hint, str):
        names = getattr(inspect.unwrap(function), "__globals__", {})
        with suppress(NameError, AttributeError, TypeError):
            return get_type_hints(SimpleNamespace(__annotations__={name: hint}), names)[name]
    return hint


def _literals(hint: Any) -> Iterator[Any]:
    origin = hint and get_origin(hint)
    if origin is Literal:
        yield from get_args(hint)
    elif origin in (Command, Union, UnionType):
        for each in get_args(hint):
            yield from _literals(each)
