"""Which questions an answer may go to. It only reads, and may block."""

import re
from difflib import get_close_matches
from typing import Any, NamedTuple

from actorgraph.actors.runtime import question_id
from actorgraph.errors import ResumeError
from actorgraph.state.copies import copy
from actorgraph.store.reading import StoreReader
from actorgraph.store.records import Address, Checkpoint, Head, task_id

_is_question_id = re.compile("[0-9a-f]{32}").fullmatch
_SHORTEST_PART_OF_ID = 6
_REMEDIES = {
    "empty": "Check the thread id, or start the thread with an input.",
    "newly updated": "Pass None as the input, then answer what it asks.",
    "done": "To start a new turn, pass an input.",
    "failed": "To try again with the answers that it has, pass None as the input. "
    "If an answer was wrong, fork_from(config) runs the step afresh, and it asks again.",
}


class Reopened(NamedTuple):
    """A question that was open before an `update_state`, and that the task of this index will ask again."""

    task: int
    old_id: str


def bind_answers(resume: Any, address: Address, reader: StoreReader) -> dict[str, Any]:
    """Tie an answer to the questions that are open now, before it waits for the thread."""
    head, _ = reader.head(address)
    questions = head and (head.questions or list(reopened_questions(reader, address, head)))
    if not (head and questions):
        raise _nothing_asked(reader, address, head)
    keys = list(resume) if isinstance(resume, dict) else []
    if keys and all(key in questions for key in keys):
        return {key: copy(resume[key]) for key in keys}
    remedy = f"Pass Command(resume={{id: answer}}), with ids from {questions}."
    if any(isinstance(key, str) and _is_question_id(key) for key in keys):
        raise ResumeError(f"an answer names a question that is not open.\n{remedy}")
    if len(questions) > 1:
        raise ResumeError(f"several questions are open.\n{remedy}")
    if len(keys) == 1 and _misnames(keys[0], questions[0], reader, address, head.seq):
        raise ResumeError(f"{keys[0]!r} seems to name the question, and is not its id.\n{remedy}")
    return {questions[0]: copy(resume)}


def _nothing_asked(reader: StoreReader, address: Address, head: Head | None) -> ResumeError:
    state: str = head.status if head else "empty"
    if head and state == "paused":
        state = "newly updated" if reader.record(address, head.seq).source == "update" else "at a gate"
    remedy = _REMEDIES.get(state, "To continue it, pass None as the input.")
    return ResumeError(f"thread {address.thread_id!r} has no open question: it is {state}.\n{remedy}")


def _misnames(name: object, question: str, reader: StoreReader, address: Address, seq: int) -> bool:
    """Whether a dict's one key is a failed try at the question's id. Taken as the answer, `{name: False}` is a yes."""
    text = str(name).strip().lower()
    is_part = len(text) >= _SHORTEST_PART_OF_ID and text in question
    if is_part or question in text or get_close_matches(text, [question], cutoff=0.75):
        return True
    record = reader.record(address, seq)
    tasks = [task_id(address.line, seq, record.step, index) for index in range(len(record.next))]
    return any(name == task or question_id(task, str(name)) == question for task in tasks)


def reopened_questions(reader: StoreReader, address: Address, head: Head) -> dict[str, Reopened]:
    """By its new id, each question that a node will ask again after `update_state`.

    That lets a person correct the state and then answer. Only a node's first question can be foreseen.
    """
    if head.questions or head.status != "paused":
        return {}
    newest = paused = reader.record(address, head.seq)
    unanswered: set[str] = set()
    while paused.source == "update" and paused.parent >= head.floor and not unanswered:
        paused = reader.record(address, paused.parent)
        unanswered = reader.unanswered(address, paused.seq)
    firsts = {name: _first_question(address, paused, at) for at, name in enumerate(paused.next) if type(name) is str}
    return {
        _first_question(address, newest, at): Reopened(at, firsts[name])
        for at, name in enumerate(newest.next)
        if type(name) is str and at not in newest.settled and firsts.get(name) in unanswered
    }


def _first_question(address: Address, record: Checkpoint, index: int) -> str:
    return question_id(task_id(address.line, record.seq, record.step, index), 1)
