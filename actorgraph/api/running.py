"""The calls that run a graph. Each is a thin shell over one supervisor."""

import asyncio
import weakref
from collections.abc import AsyncGenerator, Callable, Generator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar, Unpack, overload

from actorgraph.actors import shells
from actorgraph.actors.outlet import MODES, Outlet
from actorgraph.actors.request import Request
from actorgraph.actors.runtime import current_task
from actorgraph.actors.supervisor import Supervisor
from actorgraph.actors.workers import free_depth, kept_loop, wait_on
from actorgraph.api.background import Run
from actorgraph.api.base import GraphBase, State
from actorgraph.api.configs import Config
from actorgraph.api.options import RunOptions, refuse_other
from actorgraph.api.outcomes import Outcome, StepResult, handed_back, outcome_of, pass_up, state_of, step_result_of
from actorgraph.commands import Command
from actorgraph.errors import GraphConfigError
from actorgraph.graph.policies import require
from actorgraph.state.lending import lend_dict
from actorgraph.state.results import NOTHING

Modes = str | Sequence[str]
_Given = TypeVar("_Given")
Input: TypeAlias = _Given | Mapping[str, Any] | Command[Any] | None
_Stream = TypeVar("_Stream")
_Keyed = TypeVar("_Keyed", bound=Mapping[str, Any])


class Running(GraphBase[State]):
    def _run(self, request: Request, outlet: Outlet | None = None) -> Supervisor:
        return Supervisor(self.guardian, self.options, request, outlet)

    @overload
    def invoke(
        self: "Running[_Keyed]", input: Input[_Keyed], config: Config | None = None, **keywords: Unpack[RunOptions]
    ) -> _Keyed: ...

    @overload
    def invoke(
        self,
        input: Input[State],
        config: Config | None = None,
        *,
        stream_mode: Modes = ...,
        **keywords: Unpack[RunOptions],
    ) -> Any: ...

    def invoke(
        self,
        input: Input[State],
        config: Config | None = None,
        *,
        stream_mode: Modes = "values",
        **keywords: Unpack[RunOptions],
    ) -> Any:
        """Run until the end or a pause, and return the state as a dict. Blocks."""
        if stream_mode != "values":
            return list(self.stream(input, config, stream_mode=stream_mode, **keywords))
        return state_of(shells.finish(self._run(self._request(input, config, keywords))))

    @overload
    async def ainvoke(
        self: "Running[_Keyed]", input: Input[_Keyed], config: Config | None = None, **keywords: Unpack[RunOptions]
    ) -> _Keyed: ...

    @overload
    async def ainvoke(
        self,
        input: Input[State],
        config: Config | None = None,
        *,
        stream_mode: Modes = ...,
        **keywords: Unpack[RunOptions],
    ) -> Any: ...

    async def ainvoke(
        self,
        input: Input[State],
        config: Config | None = None,
        *,
        stream_mode: Modes = "values",
        **keywords: Unpack[RunOptions],
    ) -> Any:
        """`invoke`, with async nodes on this event loop."""
        if stream_mode != "values":
            return [chunk async for chunk in self.astream(input, config, stream_mode=stream_mode, **keywords)]
        return state_of(await shells.afinish(self._run(self._request(input, config, keywords))))

    def invoke_detailed(
        self, input: Input[State], config: Config | None = None, **keywords: Unpack[RunOptions]
    ) -> Outcome:
        """`invoke`, with how the run went."""
        return outcome_of(shells.finish(self._detailed(input, config, keywords)))

    async def ainvoke_detailed(
        self, input: Input[State], config: Config | None = None, **keywords: Unpack[RunOptions]
    ) -> Outcome:
        return outcome_of(await shells.afinish(self._detailed(input, config, keywords)))

    def _detailed(self, input: Any, config: Config | None, keywords: Mapping[str, Any]) -> Supervisor:
        request = self._request(input, config, keywords)
        request.is_detailed = True
        return self._run(request)

    def step(
        self, input: Input[State] | StepResult, config: Config | None = None, **keywords: Unpack[RunOptions]
    ) -> StepResult:
        """Run one superstep, from an input or from the last `StepResult`. Gates do not stop it."""
        return step_result_of(shells.finish(self._stepping(input, config, keywords)))

    async def astep(
        self, input: Input[State] | StepResult, config: Config | None = None, **keywords: Unpack[RunOptions]
    ) -> StepResult:
        return step_result_of(await shells.afinish(self._stepping(input, config, keywords)))

    def _stepping(self, input: Any, config: Config | None, keywords: Mapping[str, Any]) -> Supervisor:
        last = input if isinstance(input, StepResult) else None
        config = config or (last.config if last else None)
        request = self._request(None if last else input, config, keywords, needs_thread=False)
        request.one_step = request.is_detailed = True
        request.interrupt_before = request.interrupt_after = ()
        if last:
            request.frame, request.plans = last.frame, last.plans
        return self._run(request)

    def stream(
        self,
        input: Input[State],
        config: Config | None = None,
        *,
        stream_mode: Modes | None = None,
        subgraphs: bool = False,
        **keywords: Unpack[RunOptions],
    ) -> Generator[Any, None, None]:
        """Yield chunks as the run makes them. It runs as it is read, and closing the stream cancels it."""
        outlet = _outlet(stream_mode, subgraphs)
        return _stream(shells.chunks_of, lambda: self._run(self._request(input, config, keywords), outlet), outlet)

    def astream(
        self,
        input: Input[State],
        config: Config | None = None,
        *,
        stream_mode: Modes | None = None,
        subgraphs: bool = False,
        **keywords: Unpack[RunOptions],
    ) -> AsyncGenerator[Any, None]:
        outlet = _outlet(stream_mode, subgraphs)
        return _stream(shells.achunks_of, lambda: self._run(self._request(input, config, keywords), outlet), outlet)

    def start(self, input: Input[State], config: Config | None = None, **keywords: Unpack[RunOptions]) -> Run:
        """Begin a run in the background, with its async nodes on a loop that the runtime keeps."""
        return self._start(self._background(input, config, keywords), kept_loop(free_depth(0)))

    async def astart(self, input: Input[State], config: Config | None = None, **keywords: Unpack[RunOptions]) -> Run:
        """`start`, with async nodes on this event loop."""
        return self._start(self._background(input, config, keywords), asyncio.get_running_loop())

    def _background(self, input: Any, config: Config | None, keywords: Mapping[str, Any]) -> Request:
        """A background run outlives whichever node starts it, so it is no subgraph."""
        return self._request(input, config, keywords, may_nest=False)

    def _start(self, request: Request, loop: asyncio.AbstractEventLoop) -> Run:
        return Run(self._run(request), loop)

    def batch(
        self,
        inputs: Sequence[Input[State]],
        config: Config | Sequence[Config] | None = None,
        *,
        return_exceptions: bool = False,
        **keywords: Unpack[RunOptions],
    ) -> list[Any]:
        """Run the inputs at once, up to the config's `max_concurrency`, and return the results in order."""
        depth = free_depth(0)
        runs = self._batch(inputs, config, keywords)
        for run in runs:
            run.depth = depth = max(depth, free_depth(run.depth))
        try:
            return wait_on(kept_loop(depth), _gather(runs, return_exceptions))
        except BaseException:
            for run in runs:
                run.cancel()
            raise

    async def abatch(
        self,
        inputs: Sequence[Input[State]],
        config: Config | Sequence[Config] | None = None,
        *,
        return_exceptions: bool = False,
        **keywords: Unpack[RunOptions],
    ) -> list[Any]:
        return await _gather(self._batch(inputs, config, keywords), return_exceptions)

    def _batch(self, inputs: Sequence[Any], config: Any, keywords: Mapping[str, Any]) -> list[Supervisor]:
        inputs = list(inputs)
        each = config if isinstance(config, list | tuple) else [config] * len(inputs)
        if len(each) != len(inputs):
            raise GraphConfigError(f"batch got {len(inputs)} inputs and {len(each)} configs. Pass one for each.")
        return [self._run(self._request(*pair, keywords)) for pair in zip(inputs, each, strict=True)]

    def close(self, timeout: float = 30.0) -> list[str]:
        """Stop every run at its next barrier, within `timeout`, and stop stateful nodes. Blocks.

        Returns the thread id, or else the run id, of each run that was left unfinished.
        """
        require("close", "timeout", timeout, 0)
        return [run.request.thread_id or run.id for run in self.guardian.close(timeout)]

    async def aclose(self, timeout: float = 30.0) -> list[str]:
        """`close`, leaving this event loop free to finish the runs that are on it."""
        return await asyncio.to_thread(self.close, timeout)

    def run_as_node(self, input_mapper: Any, output_mapper: Any, state: Any) -> Any:
        """How a parent graph runs this one. Not for callers."""
        return _as_update(shells.finish(self._as_node(input_mapper, output_mapper, state)), output_mapper)

    async def arun_as_node(self, input_mapper: Any, output_mapper: Any, state: Any) -> Any:
        return _as_update(await shells.afinish(self._as_node(input_mapper, output_mapper, state)), output_mapper)

    def _as_node(self, input_mapper: Any, output_mapper: Any, state: Any) -> Supervisor:
        task = current_task("a subgraph")
        if input_mapper:
            state = input_mapper(state)
        elif task.arg is NOTHING and not task.run.topology.schema.is_root:
            state = task.run.topology.schema.shown(task.frame.view, everything=True)
            state = lend_dict(self._own_part(state))
        else:
            state = self._own_part(state)
        request = self._request(state, None, {}, needs_thread=task.run.request.thread_id is not None)
        request.hands_back = output_mapper is None
        return self._run(request)


def _stream(shell: Callable[..., _Stream], make_run: Callable[[], Supervisor], outlet: Outlet) -> _Stream:
    """A stream whose run can tell whether anyone still holds it, and is reading it."""
    stream = shell(make_run, outlet, lambda: reference(), pass_up)
    reference: Callable[[], object] = weakref.ref(stream)
    return stream


def _as_update(run: Supervisor, output_mapper: Any) -> Any:
    return output_mapper(state_of(run)) if output_mapper else handed_back(run, current_task("a subgraph"))


def _outlet(stream_mode: Modes | None, subgraphs: bool) -> Outlet:
    is_tagged = isinstance(stream_mode, list | tuple)
    modes = list(stream_mode or ()) if is_tagged else ["updates" if stream_mode is None else stream_mode]
    for mode in modes or [stream_mode]:
        refuse_other("stream_mode", mode, MODES)
    return Outlet(frozenset(map(str, modes)), is_tagged=is_tagged, subgraphs=subgraphs)


async def _gather(runs: list[Supervisor], return_exceptions: bool) -> list[Any]:
    """Every run ends before the first error is raised, so none is left going unseen."""
    room = asyncio.Semaphore((runs and runs[0].request.config.get("max_concurrency")) or len(runs))

    async def one(run: Supervisor) -> Any:
        async with room:
            return state_of(await shells.afinish(run))

    results = await asyncio.gather(*map(one, runs), return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException) and not (return_exceptions and isinstance(result, Exception)):
            raise result
    return results
