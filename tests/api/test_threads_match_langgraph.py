"""docs/threads.md lists the differences that these sequences steer clear of."""

import random
from types import SimpleNamespace

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import StateGraph
from langgraph.types import Command, interrupt

import actorgraph
from tests.api.random_threads import Player, random_shape

LANGGRAPH = SimpleNamespace(StateGraph=StateGraph, interrupt=interrupt, Command=Command, InMemorySaver=InMemorySaver)
CALLS = ("invoke", "resume", "resume", "resume", "proceed", "update", "replay", "fork", "update_child")


@pytest.mark.parametrize("seed", range(45))
def test_random_calls_leave_the_same_thread(seed):
    rng = random.Random(seed)
    shape = random_shape(rng, depth=seed % 3)
    ours, theirs = Player(actorgraph, shape), Player(LANGGRAPH, shape)
    for number, call in enumerate(["invoke", *rng.choices(CALLS, k=6)]):
        choices = rng.random()
        assert ours.play(call, number, choices) == theirs.play(call, number, choices), (number, call)
        assert ours.describe() == theirs.describe(), (number, call)
