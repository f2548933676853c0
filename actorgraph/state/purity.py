"""Reads a reducer's code for what it could change, so that it is handed no deeper a copy than it needs."""

import dis
import operator
from itertools import pairwise
from types import FunctionType
from typing import Literal

from actorgraph.state import reducers
from actorgraph.state.reducers import Reducer

Reach = Literal["nothing", "operands", "containers", "anything"]
"""What a reducer may change: "operands" only through their own operators, "containers" but not the items in them."""

_OURS = (reducers.extend, reducers.merge, reducers.deep_merge, reducers.first)
# Instructions, by how their names start. One that a later Python adds is not listed, and so is trusted with nothing.
_HARMLESS = (
    *("RESUME", "NOP", "LOAD_FAST", "LOAD_CONST", "LOAD_SMALL_INT", "STORE_FAST", "RETURN_", "POP_", "JUMP_"),
    *("BUILD_", "LIST_", "DICT_UPDATE", "BINARY_", "COMPARE_OP", "IS_OP", "TO_BOOL", "COPY", "UNARY_"),
)
_CALLING = ("CALL", "PRECALL", "PUSH_NULL")
_BUILT_INS = ("dict", "isinstance", "len", "list", "set", "sorted", "tuple")
_METHODS = ("add", "append", "copy", "extend", "union", "update")


def is_addition(reducer: Reducer) -> bool:
    """Whether a reducer joins two lists as `+` does."""
    if reducer in (operator.add, operator.concat, reducers.extend):
        return True
    return type(reducer) is FunctionType and reducer.__code__.co_code == (lambda a, b: a + b).__code__.co_code


def reach_of(reducer: Reducer) -> Reach:
    if reducer in _OURS or isinstance(reducer, reducers.last_n):
        return "nothing"
    if reducer in (operator.or_, max, min) or is_addition(reducer):
        return "operands"
    return "containers" if type(reducer) is FunctionType and _stays_outside(reducer) else "anything"


def _stays_outside(function: FunctionType) -> bool:
    """Whether a function has no way to take an item out of its two arguments, or to keep anything."""

    def is_safe(last: dis.Instruction, step: dis.Instruction) -> bool:
        if step.opname == "LOAD_GLOBAL":
            return step.argval in _BUILT_INS and step.argval not in function.__globals__
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            return step.argval in _METHODS
        if step.opname == "BINARY_SUBSCR" or step.argrepr == "[]":
            return last.opname == "BUILD_SLICE" and not step.is_jump_target
        return step.opname in _CALLING or step.opname.startswith(_HARMLESS)

    code, steps = function.__code__, list(dis.get_instructions(function))
    return code.co_argcount + code.co_kwonlyargcount == 2 and all(
        is_safe(*pair) for pair in pairwise([steps[0], *steps])
    )
