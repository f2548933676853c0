import json
import subprocess
import sys
from pathlib import Path


def test_a_small_storm():
    script = Path(__file__).parents[2] / "benchmarks" / "chaos.py"
    done = subprocess.run([sys.executable, script, "--runs", "500"], capture_output=True, text=True, timeout=110)
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads(done.stdout)
    assert report["runs correct"] == 500
    assert all(report[kind] for kind in ("calls failed", "calls hung", "calls crashed", "actors killed"))
