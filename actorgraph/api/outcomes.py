"""What a finished run gives its caller."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from actorgraph.actors.attempt import Task
from actorgraph.actors.planning import Plans
from actorgraph.actors.supervisor import Supervisor
from actorgraph.commands import INTERRUPT, Command, GraphInterrupt, Interrupt, Overwrite, ParentCommand
from actorgraph.engine.barrier import Frame
from actorgraph.engine.joins import Stranded, stranded
from actorgraph.state.copies import copy
from actorgraph.state.results import as_targets
from actorgraph.state.shapes import ROOT


class BranchWrites(NamedTuple):
    """What one task of a step with several wrote."""

    step: int
    node: str
    writes: Any


@dataclass(frozen=True)
class Outcome:
    """What `invoke_detailed` gives."""

    state: Any
    steps: int
    branches: tuple[BranchWrites, ...]
    interrupts: tuple[Interrupt, ...]
    stranded: tuple[Stranded, ...]
    goto_parent: tuple[Any, ...]
    """Where `Command(graph=Command.PARENT)` asked the parent to go."""
    next: tuple[str, ...]
    """What a paused run would do next; empty if it finished."""


@dataclass(frozen=True)
class StepResult:
    """One superstep. Pass it to `step` for the next."""

    state: Any
    nodes: tuple[str, ...]
    commands: tuple[Command[Any], ...]
    next: tuple[str, ...]
    is_complete: bool
    interrupts: tuple[Interrupt, ...] = ()
    frame: Frame | None = field(default=None, repr=False, compare=False)
    config: Any = field(default=None, repr=False, compare=False)
    plans: Plans | None = field(default=None, repr=False, compare=False)


def pass_up(run: Supervisor) -> None:
    """A subgraph's pause, or its command to the parent, leaves through the node that called it."""
    if not (run.parent_task and (caller := run.request.caller)):
        return
    if run.handed_up:
        raise ParentCommand(run.handed_up)
    if (run.status == "paused" or run.is_gated) and not run.request.one_step:
        # Kept with the attempt, so that a node that gathers several subgraphs loses no question.
        earlier = caller.extras.pause.interrupts if caller.extras.pause else ()
        caller.extras.pause = GraphInterrupt((*earlier, *run.interrupts))
        raise caller.extras.pause


def state_of(run: Supervisor) -> Any:
    pass_up(run)
    state = run.topology.schema.export(run.values, run.layouts)
    if run.interrupts:
        return {**(state if isinstance(state, dict) else {}), INTERRUPT: copy(list(run.interrupts))}
    return state


def _finished_steps(run: Supervisor) -> list[list[Task]]:
    steps = ([task for task in done if isinstance(task, Task)] for done in run.history or ())
    return [tasks for tasks in steps if tasks]


def outcome_of(run: Supervisor) -> Outcome:
    pass_up(run)
    schema, frame = run.topology.schema, run.frame
    parallel = (task for tasks in _finished_steps(run) if len(tasks) > 1 for task in tasks)
    return Outcome(
        schema.export(run.values),
        run.steps,
        tuple(BranchWrites(task.frame.step + 1, task.name, task.result.shown(schema)) for task in parallel),
        copy(run.interrupts),
        () if frame.next else stranded(frame.arrivals),
        tuple(target for command in run.handed_up for target in as_targets(command.goto)),
        frame.names,
    )


def step_result_of(run: Supervisor) -> StepResult:
    schema, frame = run.topology.schema, run.frame
    tasks = [task for tasks in _finished_steps(run) for task in tasks]
    results = [task.result for task in tasks]
    commands = tuple(Command[Any](update=r.shown(schema), goto=copy(r.goto), route=r.route) for r in results)
    names = tuple(task.name for task in tasks)
    config = {**run.request.config}
    if "configurable" in config:  # The next step goes on from the thread's newest checkpoint.
        config["configurable"] = {**config["configurable"], "checkpoint_id": None}
    state = schema.export(run.values)
    plans = run.planning().kept
    return StepResult(state, names, commands, frame.names, not frame.next, copy(run.interrupts), frame, config, plans)


def handed_back(run: Supervisor, parent: Task) -> Any:
    """What a subgraph wrote, as updates to its parent: the writes where both reduce, else the last value."""
    pass_up(run)
    schema, above = run.topology.schema, parent.run.topology.schema
    shown, written = schema.shown(run.values), run.written or {}
    updates: list[dict[str, Any]] = [{}]
    for key in (key for key in shown if key in written and above.knows(key)):
        writes = [shown[key]]
        if schema.both_reduce(above, key):
            was_overwritten = Overwrite in map(type, written[key])
            writes = [Overwrite(shown[key])] if was_overwritten else written[key]
        for position, write in enumerate(writes):
            if position == len(updates):  # An update holds one write a key.
                updates.append({})
            updates[position][key] = write
    if above.is_root:
        return [Command(update=update[ROOT]) for update in updates if ROOT in update] or None
    return updates[0] if len(updates) == 1 else updates
