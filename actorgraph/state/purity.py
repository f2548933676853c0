"""Reads a reducer's code for what it could change, so that it is handed no deeper a copy than it needs."""

import dis
import operator
from types import FunctionType

from actorgraph.state import reducers
from actorgraph.state.reducers import Reducer

_ADDING = (operator.add, operator.concat, reducers.extend)
_PURE = (*_ADDING, operator.or_, max, min, reducers.merge, reducers.deep_merge, reducers.first)

# Instructions, by how their names start. One that a later Python adds is in no list, and so is trusted with nothing.
_HARMLESS = (
    *("RESUME", "NOP", "LOAD_FAST", "LOAD_CONST", "LOAD_SMALL_INT", "STORE_FAST", "RETURN_", "POP_", "JUMP_"),
    *("BUILD_", "LIST_", "DICT_UPDATE", "BINARY_", "COMPARE_OP", "IS_OP", "TO_BOOL", "COPY", "UNARY_"),
)
_CALLING = ("CALL", "PRECALL", "PUSH_NULL")
_BUILT_INS = ("dict", "isinstance", "len", "list", "set", "sorted", "tuple")
_METHODS = ("add", "append", "copy", "extend", "union", "update")


def is_addition(reducer: Reducer) -> bool:
    """Whether a reducer joins two lists as `+` does."""
    spelled_out = (lambda a, b: a + b).__code__.co_code
    return reducer in _ADDING or (type(reducer) is FunctionType and reducer.__code__.co_code == spelled_out)


def is_pure(reducer: Reducer) -> bool:
    """Whether a reducer surely changes nothing. That covers code that calls nothing and assigns into nothing."""
    if reducer in _PURE or isinstance(reducer, reducers.last_n):
        return True
    return type(reducer) is FunctionType and all(
        each.opname.startswith(_HARMLESS) and not (each.opname == "BINARY_OP" and each.argrepr.endswith("="))
        for each in dis.get_instructions(reducer)
    )


def is_shallow(reducer: Reducer) -> bool:
    """Whether a reducer may change two containers, but has no way to take an item out of one, or to keep one."""
    if type(reducer) is not FunctionType or reducer.__code__.co_argcount != 2 or reducer.__code__.co_kwonlyargcount:
        return False

    def stays_outside(step: dis.Instruction) -> bool:
        if step.opname == "LOAD_GLOBAL":
            return step.argval in _BUILT_INS and step.argval not in reducer.__globals__
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            return step.argval in _METHODS
        is_indexing = step.opname == "BINARY_SUBSCR" or step.argrepr == "[]"
        return step.opname in _CALLING or (step.opname.startswith(_HARMLESS) and not is_indexing)

    return all(map(stays_outside, dis.get_instructions(reducer)))
