import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "examples" / "refund.py"


def test_a_refund_is_approved_in_another_process_and_paid_once(tmp_path):
    def start(*words):
        command = [sys.executable, SCRIPT, *words]
        return subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    def run(*words):
        return start(*words).communicate()[0]

    assert run("request", "order-17", "250") == "waiting for approval\n"
    assert run("waiting") == "Refund 250 for order-17?\n"
    approvals = [start("approve", "order-17") for _ in range(2)]
    paid, refused = sorted(each.communicate()[0] for each in approvals)
    assert paid.startswith("bank: sent 250\npaid, receipt ")
    assert refused == "order-17 is not waiting for approval.\n"
