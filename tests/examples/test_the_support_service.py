"""The service under real uvicorn, with two workers."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from actorgraph import LmdbSaver, StateGraph

# The example as it is, but that a payment says which worker made it, and then waits while the test holds it.
HELD = """
import asyncio, os
from examples import support_service
from examples.support_service import DATA, app, pay

async def held_pay(customer, key):
    await pay(customer, key)
    (DATA / f"payer-{os.getpid()}-{customer}").touch()
    while (DATA / "hold").exists():
        await asyncio.sleep(0.01)

support_service.pay = held_pay
"""


def until(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


class Service:
    def __init__(self, data, process, client):
        self.data, self.process, self.client = data, process, client

    def post(self, path, **body):
        response = self.client.post(f"/customers/{path}", json=body)
        lines = [line.partition(": ")[2] for line in response.text.splitlines() if line and response.is_success]
        return response.status_code, list(zip(lines[::2], map(json.loads, lines[1::2]), strict=True))

    def ask_for_refund(self, customer):
        _, [(kind, question), _] = self.post(f"{customer}/messages", text="A refund, please")
        assert kind == "question"
        return question["id"]

    def texts(self, customer):
        return [each["content"] for each in self.client.get(f"/customers/{customer}").json()["messages"]]

    def payments(self, customer):
        return [path.read_text() for path in self.data.glob("payments/*")].count(customer)

    def payers(self, customer):
        return [int(path.name.split("-")[1]) for path in self.data.glob(f"payer-*-{customer}")]


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    data = tmp_path_factory.mktemp("support")
    (data / "held.py").write_text(HELD)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", "uvicorn", "held:app", "--app-dir", data, "--fd", str(listener.fileno())]
        process = subprocess.Popen(
            [*command, "--workers", "2", "--timeout-worker-healthcheck", "60", "--timeout-graceful-shutdown", "1"],
            cwd=Path(__file__).parents[2],
            env={**os.environ, "SUPPORT_DATA": str(data)},
            pass_fds=[listener.fileno()],
            stderr=(log := (data / "log").open("w")),
            start_new_session=True,
        )
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    try:
        until(lambda: (data / "log").read_text().count("startup complete") == 2 or process.poll() is not None)
        assert process.poll() is None, (data / "log").read_text()
        with httpx.Client(base_url=url, timeout=60, trust_env=False, headers={"Connection": "close"}) as client:
            yield Service(data, process, client)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        log.close()


def test_a_customers_messages_take_turns_whichever_worker_gets_them(service):
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda number: service.post("ada/messages", text=f"m{number}"), range(6)))
    thanks = "Thank you. We will look into it."
    assert {"".join(word for kind, word in events if kind == "token") for _, events in replies} == {f"{thanks} "}
    assert sorted(service.texts("ada")[::2]) == [f"m{number}" for number in range(6)]
    assert service.texts("ada")[1::2] == [thanks] * 6


def test_approvals_at_once_pay_once(service):
    question = service.ask_for_refund("bob")
    with ThreadPoolExecutor(4) as pool:
        replies = pool.map(lambda _: service.post("bob/approval", question=question, approved=True), range(4))
    assert sorted(status for status, _ in replies) == [200, 409, 409, 409]
    assert service.payments("bob") == 1


def test_an_answer_to_another_question_is_refused_and_a_no_pays_nothing(service):
    question = service.ask_for_refund("cy")
    assert service.post("cy/approval", question="0" * 32, approved=False)[0] == 409
    assert service.post("cy/approval", question="nonsense", approved=False)[0] == 422
    assert service.post("cy/approval", question=question, approved=False)[0] == 200
    assert (service.payments("cy"), service.texts("cy")[-1]) == (0, "Sorry, we cannot refund this order.")


def test_the_dashboard_is_mounted(service):
    assert "<html" in service.client.get("/dashboard/").text.lower()


def test_a_refund_survives_the_death_of_its_worker(service):
    question = service.ask_for_refund("dee")
    (service.data / "hold").touch()
    with ThreadPoolExecutor(1) as pool:
        approval = pool.submit(service.post, "dee/approval", question=question, approved=True)
        os.kill(until(lambda: service.payers("dee"))[0], signal.SIGKILL)
        assert isinstance(approval.exception(), httpx.TransportError)
    (service.data / "hold").unlink()
    assert service.post("eve/messages", text="Anyone there?")[0] == 200
    until(lambda: service.texts("dee") == ["A refund, please", "Your refund is on its way."])
    assert (service.payments("dee"), len(service.payers("dee"))) == (1, 2)


def test_shutdown_drains_a_refund_whose_client_hung_up(service):
    """Last, since it stops the service."""
    question = service.ask_for_refund("fay")
    (service.data / "hold").touch()
    with pytest.raises(httpx.ReadTimeout):
        service.client.post("/customers/fay/approval", json={"question": question, "approved": True}, timeout=0.3)
    until(lambda: service.payers("fay"))
    service.process.terminate()
    until(lambda: (service.data / "log").read_text().count("Waiting for application shutdown") == 2)
    (service.data / "hold").unlink()
    service.process.wait(60)
    reader = StateGraph().add_node("a", dict).set_entry_point("a").compile(LmdbSaver(service.data / "threads"))
    assert {each.thread_id: each.status for each in reader.list_threads()}["fay"] == "done"
