"""The two kinds of tool that a `ToolNode` calls: plain functions, and LangChain's, known by their methods alone."""

import inspect
import threading
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from contextvars import copy_context
from functools import partial, wraps
from typing import Any

import msgspec

from actorgraph.actors.runtime import get_store
from actorgraph.actors.strands import aside
from actorgraph.actors.workers import off_loop
from actorgraph.commands import Command
from actorgraph.errors import ActorGraphError, GraphConfigError
from actorgraph.graph.calls import name_of
from actorgraph.state.copies import copy
from actorgraph.state.shapes import is_langgraphs

ToolCall = Mapping[str, Any]
"""A model's request, with a "name", "args" and an "id"."""


class ToolArgumentError(ActorGraphError, ValueError):
    """A model called a tool with arguments that the tool does not take."""


class FunctionTool:
    """A plain or async function. The model's arguments are converted to their annotated types."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        if not callable(fn):
            raise GraphConfigError(f"a {type(fn).__name__} is no tool. Pass a function or a LangChain tool.")
        self.name, self._fn, self._signature = name_of(fn), fn, inspect.signature(fn)
        with suppress(NameError):  # Annotations that cannot be resolved stay text, and convert nothing.
            self._signature = inspect.signature(fn, eval_str=True)
        for name, parameter in self._signature.parameters.items():
            hint = parameter.annotation
            if _injector(hint) or getattr(hint, "__name__", "") == "RunnableConfig":
                raise GraphConfigError(
                    f"tool {self.name!r} is a plain function, so all its arguments come from the model, and {name!r} "
                    "must not.\nDecorate it with LangChain's @tool, or call get_config() or get_runtime() inside it."
                )

    async def run(self, call: ToolCall, state: Any, config: Any) -> Any:
        try:
            self._signature.bind(**call["args"])
        except TypeError as error:
            raise ToolArgumentError(str(error)) from None
        job = partial(self._fn, **{name: self._converted(name, value) for name, value in call["args"].items()})
        result = job() if inspect.iscoroutinefunction(self._fn) else await _on_thread(job)
        return await _awaited(result) if inspect.isawaitable(result) else result

    def _converted(self, name: str, value: Any) -> Any:
        parameter = self._signature.parameters.get(name)
        if parameter is None or parameter.annotation is parameter.empty:
            return value
        try:
            return msgspec.convert(value, parameter.annotation, strict=False, dec_hook=_as_model)
        except msgspec.ValidationError as error:
            raise ToolArgumentError(f"{name}: {error}") from None
        except (TypeError, NameError):  # msgspec cannot express the annotation.
            return value


class LangChainTool:
    """It validates its own arguments, and reports to the run's callbacks."""

    def __init__(self, tool: Any) -> None:
        self.name: str = tool.name
        self._tool = tool
        # Left to itself, LangChain would run a plain tool on the event loop's few threads.
        has_own_arun = type(tool)._arun.__qualname__ != "BaseTool._arun"
        self._is_async = bool(getattr(tool, "coroutine", has_own_arun))
        fields = getattr(tool.get_input_schema(), "model_fields", {})
        markers = {name: _injector(field.rebuild_annotation()) for name, field in fields.items()}
        self._hidden = {name: marker for name, marker in markers.items() if marker}
        for name, marker in self._hidden.items():
            is_supplied = name in ("state", "store") and not getattr(marker, "field", None)
            if not (is_supplied or _is_a(marker, "InjectedToolCallId")):
                raise GraphConfigError(
                    f"tool {self.name!r} has the injected argument {name!r}, which nothing supplies.\n"
                    "Take the whole state as `state: Annotated[dict, InjectedToolArg]`, or call get_runtime()."
                )

    async def run(self, call: ToolCall, state: Any, config: Any) -> Any:
        arguments = dict(call["args"])
        if "state" in self._hidden:
            arguments["state"] = copy(state)  # Validation would read past what is lent.
        if "store" in self._hidden:
            arguments["store"] = get_store()
        call, returned = {**call, "args": arguments, "type": "tool_call"}, _Returned()
        tool = self._tool.model_copy(update=returned.hooks(self._tool))
        try:
            reply = await (tool.ainvoke(call, config) if self._is_async else _on_thread(tool.invoke, call, config))
        except ValueError as error:
            if returned.was_called or not hasattr(error, "errors"):
                raise
            # Not the error's own text, which quotes the injected arguments too.
            faults = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
            raise ToolArgumentError("; ".join(faults)) from error
        return returned.value if has_command(returned.value) else reply


class _Returned:
    """What a LangChain tool's own code returned, since LangChain makes text of a `Command` that it does not know."""

    was_called = False
    value: Any = None

    def hooks(self, tool: Any) -> dict[str, Any]:
        @wraps(tool._run)
        def run(*arguments: Any, **keywords: Any) -> Any:
            self.was_called = True
            self.value = tool._run(*arguments, **keywords)
            return self.value

        @wraps(tool._arun)
        async def arun(*arguments: Any, **keywords: Any) -> Any:
            self.was_called = True
            self.value = await _awaited(tool._arun(*arguments, **keywords))
            return self.value

        return {"_run": run, "_arun": arun}


def tool_of(given: Any) -> FunctionTool | LangChainTool:
    return LangChainTool(given) if _is_a(given, "BaseTool") else FunctionTool(given)


def has_command(result: Any) -> bool:
    """Whether a tool returned a `Command`, alone or in a list. LangGraph's counts, so that the run refuses it."""
    parts = result if isinstance(result, list) else [result]
    return any(type(part) is Command or (is_langgraphs(part) and _is_a(part, "Command")) for part in parts)


async def _on_thread(fn: Callable[..., Any], *arguments: Any) -> Any:
    def call() -> Any:
        with aside(threading.get_ident()):
            return fn(*arguments)

    return await off_loop(partial(copy_context().run, call))


async def _awaited(call: Awaitable[Any]) -> Any:
    with aside(call):
        return await call


def _as_model(cls: Any, value: Any) -> Any:
    return cls.model_validate(value) if hasattr(cls, "model_validate") else value


def _injector(hint: Any) -> Any:
    """The part of an annotation that hides its argument from the model, if any."""
    parts = (*getattr(hint, "__metadata__", ()), getattr(hint, "__origin__", hint))
    return next((part for part in parts if _is_a(part, "InjectedToolArg") or _is_a(part, "ToolRuntime")), None)


def _is_a(value: Any, class_name: str) -> bool:
    """Whether `value` is, or is an instance of, a class that derives from one with this name."""
    cls = value if isinstance(value, type) else type(value)
    return any(base.__name__ == class_name for base in cls.__mro__)
