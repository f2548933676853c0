import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from openai import OpenAI

from examples import tool_agent

CALL = [
    {"tool_calls": [{"index": 0, "id": "c1", "function": {"name": "multiply", "arguments": '{"a": 12,'}}]},
    {"tool_calls": [{"index": 0, "function": {"arguments": ' "b": 34}'}}]},
]


class StandIn(BaseHTTPRequestHandler):
    """Calls the tool, then reports its result. The server's `faults` come first: a status, or a way to break off."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        fault = self.server.faults.pop(0) if self.server.faults and request["model"] == "main" else None
        self.send_response(fault if isinstance(fault, int) else 200)
        self.send_header("Retry-After", "0")
        if fault == "cut":
            self.send_header("Content-Length", "100000")
        self.end_headers()
        last = request["messages"][-1]
        if fault in ("cut", "closed"):
            self.send_chunk({"content": "Half a"})
        elif fault is None:
            for delta in [{"content": "It is "}, {"content": last["content"]}] if last["role"] == "tool" else CALL:
                self.send_chunk(delta)
            self.send_chunk({}, "stop")
            self.wfile.write(b"data: [DONE]\n\n")

    def send_chunk(self, delta, finish_reason=None):
        chunk = {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}
        self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.requests, server.faults, server.url = [], [], f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def agent(server):
    with OpenAI(base_url=server.url, api_key="none") as client:
        yield tool_agent.build(client, "main", "spare", first_wait=0.001)


def test_the_command_answers_with_the_tools_result(server, capsys):
    tool_agent.main(["--base-url", server.url, "--model", "main", "12 times 34?"])
    assert capsys.readouterr().out == "It is 408.0\n"
    assert server.requests[1]["messages"][0] == {"role": "user", "content": "12 times 34?"}
    assert server.requests[1]["messages"][2] == {"role": "tool", "tool_call_id": "c1", "content": "408.0"}


def test_there_is_no_default_address(capsys):
    with pytest.raises(SystemExit):
        tool_agent.main(["--model", "main", "hi"])
    assert "required: --base-url" in capsys.readouterr().err


@pytest.mark.parametrize("broken", ["cut", "closed"])
def test_a_429_and_a_broken_stream_are_retried_and_leave_nothing_in_the_state(server, agent, broken):
    server.faults += [429, broken]
    lines = "".join(tool_agent.transcript(agent, "12 times 34?")).splitlines()
    assert [*lines[:3], lines[4]] == ["", "[RateLimitError: trying again]", "Half a", "It is 408.0"]
    assert lines[3].endswith("trying again]")
    assert "Half a" not in json.dumps(server.requests)


def test_the_fallback_answers_and_the_circuit_spares_a_model_that_is_down(server, agent):
    server.faults += [503] * 100
    for _ in range(2):
        assert agent.invoke({"messages": ["12 times 34?"]})["messages"][-1].content == "It is 408.0"
    assert [each["model"] for each in server.requests] == (["main"] * 3 + ["spare"]) * 2 + ["spare"] * 2


def test_a_request_that_is_refused_is_not_retried(server, agent):
    server.faults.append(400)
    agent.invoke({"messages": ["12 times 34?"]})
    assert [each["model"] for each in server.requests] == ["main", "spare", "main"]
