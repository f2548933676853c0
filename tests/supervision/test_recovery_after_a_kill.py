import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.supervision.doomed import build
from tests.supervision.kit import PATIENCE, says, thread

KILLED = -signal.SIGKILL


def play(scene, folder):
    command = [sys.executable, "-m", "tests.supervision.doomed", scene, folder]
    return subprocess.run(command, cwd=Path(__file__).parents[2], timeout=2 * PATIENCE).returncode


def test_only_what_the_crash_cut_short_is_continued(tmp_path):
    assert play("mixed", tmp_path) == KILLED
    assert not any(b"hunter2" in path.read_bytes() for path in (tmp_path / "db").iterdir() if path.is_file())
    graph = build(tmp_path, lambda state, config: {"log": [config["configurable"].get("api_key")]})
    recovery = graph.recover()
    assert {run.thread_id: run.result(PATIENCE)["log"] for run in recovery} == {"cut": ["work", None]}
    assert [(name, "api_key" in reason) for name, reason in recovery.skipped] == [("secret", True)]
    (run,) = graph.recover(config_for=lambda name: {"configurable": {"api_key": "new"}})
    assert run.result(PATIENCE)["log"] == ["work", "new"]
    assert graph.recover() == []
    assert sorted((tmp_path / "calls").read_text().split()) == ["cut", "done", "failed", "paused", "secret"]


def test_a_thread_that_keeps_killing_the_process_is_set_aside(tmp_path):
    assert [play("poison", tmp_path) for _ in range(4)] == [KILLED] * 4
    graph = build(tmp_path, says("mended"))
    recovery = graph.recover()
    assert recovery == []
    assert "set aside" in recovery.skipped[0].reason
    assert "recover() skips it" in graph.why(recovery.skipped[0].thread_id)
    assert graph.invoke(None, thread())["log"] == ["work", "mended"]


def test_spent_attempts_survive(tmp_path):
    assert play("backoff", tmp_path) == KILLED
    attempts = []

    def last(state, runtime):
        attempts.append(runtime.attempt)
        raise ConnectionError

    (run,) = build(tmp_path, last).recover()
    with pytest.raises(ConnectionError, match="after 3 attempts"):
        run.result(PATIENCE)
    assert attempts == [3]


def test_a_hung_node_never_blocks_exit(tmp_path):
    assert play("hung", tmp_path) == 0


def test_a_real_ctrl_c_leaves_the_thread_for_the_caller(tmp_path):
    assert play("interrupted", tmp_path) == 7
    graph = build(tmp_path, says("last"))
    assert graph.recover() == []
    assert graph.invoke(None, thread())["log"] == ["work", "last"]
