import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from actorgraph import LmdbSaver
from examples.index_folder import build

SCRIPT = Path(__file__).parents[2] / "examples" / "index_folder.py"

# Runs the example unchanged, but holds each reader of a file named held*, so that a kill lands mid-step.
HOLDING = """
import runpy, sys, threading
sys.addaudithook(lambda event, args: event == "open" and "/held" in str(args[0]) and threading.Event().wait())
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def index(folder):
    done = subprocess.run([sys.executable, SCRIPT, folder], cwd=folder.parent, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "texts").mkdir()
    return tmp_path / "texts"


def test_it_survives_unreadable_files_and_ends_with_its_counters(folder):
    (folder / "good.txt").write_text("actors actors\nsupervise\n")
    (folder / "odd\x1b[2J.txt").write_text("name\n")
    (folder / "latin.txt").write_bytes(b"caf\xe9")
    (folder / "binary").write_bytes(b"\0\1")
    (folder / "dangling").symlink_to("nowhere")
    os.mkfifo(folder / "pipe")
    output = index(folder)
    assert "Indexed 2 files: 3 lines, 4 words" in output and "Skipped 4 unreadable" in output
    assert "6/6 files" in output and "\x1b" not in output
    assert re.search(r'^actorgraph_\w+_total\{.*node="read_file"', output, re.MULTILINE)
    assert (folder.parent / ".demo").is_dir()


def test_a_finished_folder_is_indexed_afresh(folder):
    (folder / "gone.txt").write_text("text\n")
    assert "Indexed 1 files" in index(folder)
    (folder / "gone.txt").unlink()
    assert "Indexed 0 files" in index(folder)


def wait_until_stored(folder, unfinished):
    """Progress is shown as tasks finish, which is a moment before their results are on disk."""
    config = {"configurable": {"thread_id": str(folder.resolve())}}
    with LmdbSaver(folder.parent / ".demo" / "index") as saver, build(saver) as graph:
        while graph.get_state(config).next.count("read_file") != unfinished:
            time.sleep(0.01)


def test_it_continues_where_a_kill_stopped_it(folder):
    for name in [*(f"early{n}" for n in range(18)), "held1", "held2"]:
        (folder / name).write_text("one line\n")
    command = [sys.executable, "-c", HOLDING, SCRIPT, folder]
    with subprocess.Popen(command, cwd=folder.parent, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert "18/20 files\n" in process.stdout
            wait_until_stored(folder, unfinished=2)
        finally:
            process.kill()
    assert process.returncode == -signal.SIGKILL

    for path in folder.glob("early*"):
        path.unlink()  # Reading any of them again would now show in the report.
    output = index(folder)
    assert "18 of 20 files were already done" in output and "20/20 files" in output
    assert "Indexed 20 files: 20 lines" in output and "Skipped 0 unreadable" in output


def test_a_last_line_counts_without_its_newline(folder):
    for number, text in enumerate(["", "one", "one\n", "one\ntwo"]):
        (folder / f"{number}.txt").write_text(text)
    assert "Indexed 4 files: 4 lines" in index(folder)
