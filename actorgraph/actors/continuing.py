"""Goes on from a stored checkpoint: plainly, with answers or a `Command`, or as a replay."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from actorgraph.actors.attempt import Task
from actorgraph.actors.finding import Found
from actorgraph.actors.journal import Journal
from actorgraph.actors.questions import Reopened
from actorgraph.actors.restoring import Restored
from actorgraph.commands import START, Command, Send
from actorgraph.engine.barrier import Done, Frame, name_of_target, resolve
from actorgraph.errors import CheckpointNotFoundError, EmptyInputError, IncompatibleThreadError, ResumeError
from actorgraph.state.results import NOTHING, Result, read_result
from actorgraph.store.records import AMENDMENT, damaged, namespace_part, task_id
from actorgraph.store.tasks import Memory

if TYPE_CHECKING:
    from actorgraph.actors.supervisor import Supervisor


def outside_result(run: "Supervisor", given: Any) -> Result:
    """An update or a `Command` from a caller, read as if a node had returned it."""
    given = replace(given, resume=None) if type(given) is Command else given
    return read_result(run.topology.schema, START, given, NOTHING, {})


def begin_with_orders(run: "Supervisor", orders: Result) -> Sequence[Done]:
    """A `Command` is the first thing that the run's thread has been given."""
    run.frame = Frame(run.topology.schema.started({}), {}, (), -1)
    return (Done(START, replace(orders, follow_edges=False)),)


def continue_thread(run: "Supervisor", journal: Journal, found: Found) -> Sequence[Done]:
    """Set the run's frame and memories, and return the tasks that are ready for its first barrier."""
    request, restored = run.request, found.restored
    orders = outside_result(run, request.input) if type(request.input) is Command and not run.parent_task else Result()
    if restored is None:
        if orders.writes or orders.goto:
            return begin_with_orders(run, orders)
        raise EmptyInputError(f"thread {request.thread_id!r} is empty, so it cannot be continued.\nPass an input.")
    if not run.parent_task and _is_blank(request.input):
        raise ResumeError(
            "the Command is empty: resume=None means that there is no answer.\n"
            "To answer None, pass Command(resume={id: None}). To continue with no answer, pass None as the input."
        )
    changed = _give_answers(request.answers, found, restored) if request.answers else []
    if run.parent_task and found.reopened:
        _pass_answer_on(run.parent_task.outermost, found.reopened)
    if found.is_replay:
        restored.memories = _memories_in_replay(found, restored)
    restored.keep([index for index, memory in restored.memories.items() if memory.result])
    stored = replace(restored)
    if orders.writes or orders.goto:
        _add_orders(run, restored, orders)
        schema = run.topology.schema
        replaced = {key for update in orders.writes for key in update if not schema.channel(key).reduces}
        changed += [AMENDMENT, *restored.override(replaced)]  # Or their barrier would undo the correction.
    restored.amend(run.topology.schema)
    run.frame = restored.frame(run.topology, journal.address.thread_id, is_amended=bool(orders.writes))
    run.memories = restored.memories
    run.handed_up = [Command(**each) for each in journal.notes.get("handed_up", ())]
    if found.is_replay:
        found.line.head.caller, run.frame = request.call_id, replace(run.frame, step=run.frame.step + 1)
        journal.fork(replace(run.frame, values=stored.values, next=stored.next), restored, "running")
        changed = list(restored.memories)
    _mark_running(run, journal, {index: restored.memories[index] for index in changed})
    first = run.frame.next[0] if run.frame.next else None
    return (Done(START, Result((first.arg,))),) if type(first) is Send and first.node == START else ()


def _pass_answer_on(task: Task, reopened: dict[str, Reopened]) -> None:
    """The enclosing graphs still know a question by the id that it had before this subgraph was updated.

    An answer that names that id is to the question as it was, so it does not count.
    """
    request = task.run.request
    for question, each in reopened.items():
        if request.answers and each.old_id in request.answers and not _names(request.input.resume, each.old_id):
            task.remembered().answers[question] = request.answers[each.old_id]


def _names(resume: Any, question: str) -> bool:
    return isinstance(resume, dict) and question in resume


def _is_blank(given: Any) -> bool:
    return type(given) is Command and given.resume is None and given.update is None and not given.goto


def _mark_running(run: "Supervisor", journal: Journal, changed: dict[int, Memory]) -> None:
    """Store the changed memories together with the closing of the questions, so that an answer counts once."""
    head, is_recovery = journal.line.head, run.request.is_recovery
    # A subgraph may have stopped at a gate before the process died, and recovering must not open it.
    run.is_gated = is_recovery and head.status == "paused" and not head.questions
    if (run.frame.next or changed or head.status != "done") and not run.is_gated:
        journal.remember_all(changed)
        head.questions, head.recoveries = [], head.recoveries + 1 if is_recovery else 0
        journal.mark("running" if run.frame.next else "done", at_once=is_recovery)


def _give_answers(answers: dict[str, Any], found: Found, restored: Restored) -> list[int]:
    """Give each answer to the task that asked. Returns the indexes of those tasks."""
    if found.is_replay:
        raise ResumeError(
            "the checkpoint is not the thread's newest, so its questions are no longer open.\n"
            "Replay it with invoke(None, config), then answer what it asks."
        )
    if closed := answers.keys() - found.line.head.questions - found.reopened.keys():
        raise ResumeError(
            f"the question {min(closed)!r} was closed while this answer waited its turn.\n"
            "get_state() shows what is open now."
        )
    askers = {each.id: index for index, memory in restored.memories.items() for each in memory.interrupts}
    askers |= {question: each.task for question, each in found.reopened.items()}
    if lost := answers.keys() - askers.keys():
        raise damaged(f"no task of the thread asks its open question {min(lost)!r}")
    for question, answer in answers.items():
        restored.memories.setdefault(askers[question], Memory()).answers[question] = answer
    return sorted({askers[question] for question in answers})


def _add_orders(run: "Supervisor", restored: Restored, orders: Result) -> None:
    """Add a `Command` input's update and goto to those that the open step already has."""
    if restored.refit and AMENDMENT in restored.memories:
        raise IncompatibleThreadError(
            "this step holds an earlier Command's update, and a migration is pending, so it cannot take another.\n"
            "Answer without update= or goto=, or use update_state()."
        )
    memory = restored.memories.setdefault(AMENDMENT, Memory())
    earlier = memory.result or Result()
    known = (*restored.next, *earlier.goto)
    added = [each for each in resolve(run.topology, START, orders.goto) if type(each) is Send or each not in known]
    memory.result = Result((*earlier.writes, *orders.writes), (*earlier.goto, *added))


def _memories_in_replay(found: Found, restored: Restored) -> dict[int, Memory]:
    """A replay forgets its step, unless it is a subgraph's: then the siblings keep their results."""
    if not found.deeper:
        return restored.settled()
    kept = {index: Memory(each.result) for index, each in restored.memories.items() if each.result}
    parts, record = found.deeper[0][0].split("|"), restored.position.record
    wanted = parts[-2] if parts[-1].isdigit() else parts[-1]
    added = kept[AMENDMENT].result if AMENDMENT in kept else None
    for index, target in enumerate((*restored.next, *(added.goto if added else ()))):
        old_id = task_id(found.source.line, record.seq, record.step, index)
        if wanted.endswith(":" + old_id) or wanted == namespace_part(name_of_target(target)):
            return kept | {index: Memory(travel=found.deeper)}
    raise CheckpointNotFoundError(f"no task of checkpoint {record.seq} ran the subgraph {wanted!r}.")
