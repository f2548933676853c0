import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def output_of(name):
    done = subprocess.run([sys.executable, EXAMPLES / name], capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_the_service_answers_through_a_swap_and_an_injection():
    assert output_of("hot_swap.py") == [
        "version 1: sorry, reverse is not available",
        "version 1: sorry, shout is not available",
        "version 2: HELLO",
        "version 3: olleh",
    ]


def test_the_plan_is_made_once_and_finished_by_another_process():
    assert output_of("planner.py") == [
        "planning tides, winds",
        "dying with 2 notes on disk",
        "recovered",
        "  notes on tides",
        "  notes on winds",
        "  a report from 2 notes",
    ]
