"""Sends the tokens of LangChain chat models called inside a node to `stream_mode="messages"`."""

import sys
from importlib import import_module

from actorgraph.actors.attempt import Attempt, Task
from actorgraph.actors.watchers import Watcher


class Tokens(Watcher):
    """Does nothing in a program that has not imported langchain-core."""

    def attempt_started(self, task: Task, attempt: Attempt) -> None:
        if "langchain_core" in sys.modules:
            import_module("actorgraph.actors.token_relay").listen(attempt)


TOKENS = Tokens()
