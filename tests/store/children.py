"""Real child processes, steered through their pipes."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from textwrap import dedent

ROOT = Path(__file__).parents[2]
STORE_PRELUDE = """
import os, sys
from actorgraph.errors import CorruptStoreError, StoreError
from actorgraph.store.checkpointer import Batch
from actorgraph.store.lmdb import LmdbSaver
path = sys.argv[1]
"""


def run_python(code, *args, stdin=b""):
    """What the code prints. Fails if it raises or dies of a signal."""
    command = [sys.executable, "-c", dedent(code), *map(str, args)]
    done = subprocess.run(command, input=stdin, capture_output=True, cwd=ROOT, timeout=60)
    assert done.returncode == 0, f"exit code {done.returncode}: {done.stderr.decode()}"
    return done.stdout.decode().strip()


def run_on_store(code, path):
    return run_python(STORE_PRELUDE + dedent(code), path)


@contextmanager
def child_on_store(code, path):
    """A running child, which is killed when the block ends."""
    command = [sys.executable, "-u", "-c", STORE_PRELUDE + dedent(code), str(path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=ROOT, text=True) as child:
        try:
            yield child
        finally:
            child.kill()
