"""Which questions an answer may go to. It only reads, and may block."""

import re
from typing import Any, NamedTuple

from actorgraph.actors.runtime import question_id
from actorgraph.errors import ResumeError
from actorgraph.state.copies import copy
from actorgraph.store.reading import StoreReader
from actorgraph.store.records import Address, Checkpoint, Head, task_id

_is_question_id = re.compile("[0-9a-f]{32}").fullmatch
_REMEDIES = {
    "empty": "Check the thread id, or start the thread with an input.",
    "done": "To start a new turn, pass an input.",
    "failed": "To try again with the answers that it has, pass None as the input. "
    "If an answer was wrong, fork_from(config) runs the step afresh, and it asks again.",
}


class Reopened(NamedTuple):
    task: int
    old_id: str


def bind_answers(resume: Any, address: Address, reader: StoreReader) -> dict[str, Any]:
    """Tie an answer to the questions that are open now, before it waits for the thread."""
    head, _ = reader.head(address)
    questions = head and (head.questions or list(reopened_questions(reader, address, head)))
    if not questions:
        state = "empty" if head is None else "at a gate" if head.status == "paused" else head.status
        remedy = _REMEDIES.get(state, "To continue it, pass None as the input.")
        raise ResumeError(f"thread {address.thread_id!r} has no open question: it is {state}.\n{remedy}")
    by_id = isinstance(resume, dict) and any(isinstance(key, str) and _is_question_id(key) for key in resume)
    if not by_id and len(questions) == 1:
        return {questions[0]: copy(resume)}
    if not by_id or not resume.keys() <= set(questions):
        problem = "an answer names a question that is not open" if by_id else "several questions are open"
        raise ResumeError(f"{problem}.\nPass Command(resume={{id: answer}}), with ids from {questions}.")
    answers: dict[str, Any] = copy(resume)
    return answers


def reopened_questions(reader: StoreReader, address: Address, head: Head) -> dict[str, Reopened]:
    """By its new id, each question that a node will ask again after `update_state`.

    That lets a person correct the state and then answer. Only a node's first question can be foreseen.
    """
    if head.questions or head.status != "paused":
        return {}
    newest = paused = reader.record(address, head.seq)
    asked: set[str] = set()
    while paused.source == "update" and paused.parent >= head.floor and not asked:
        paused = reader.record(address, paused.parent)
        asked = reader.asked(address, paused.seq)
    firsts = {name: _first_question(address, paused, at) for at, name in enumerate(paused.next) if type(name) is str}
    return {
        _first_question(address, newest, at): Reopened(at, firsts[name])
        for at, name in enumerate(newest.next)
        if type(name) is str and firsts.get(name) in asked
    }


def _first_question(address: Address, record: Checkpoint, index: int) -> str:
    return question_id(task_id(address.line, record.seq, record.step, index), 1)
