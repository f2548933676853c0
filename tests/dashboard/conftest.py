import json
import time
from http.client import HTTPConnection
from typing import NamedTuple

import pytest

import actorgraph
from actorgraph.dashboard import serve_store


class Reply(NamedTuple):
    status: int
    headers: object
    text: str

    @property
    def json(self):
        return json.loads(self.text)


class Client:
    def __init__(self, server, token):
        self.server, self.token = server, token

    def request(self, path, method="GET", body=None, **headers):
        sent = {"Authorization": self.token and f"Bearer {self.token}", "Content-Type": "application/json"}
        sent |= {name.replace("_", "-"): value for name, value in headers.items()}
        connection = HTTPConnection("127.0.0.1", self.server.port, timeout=60)
        try:
            connection.request(method, path, body, {name: value for name, value in sent.items() if value})
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read().decode())
        finally:
            connection.close()

    def read(self, path):
        reply = self.request(f"/api/{path}")
        assert reply.status == 200, reply.text
        return reply.json

    def control(self, **order):
        return self.request("/api/control", "POST", json.dumps(order))

    def until(self, path, pick):
        """The first true thing that `pick` finds in what `path` gives."""
        deadline = time.monotonic() + 60
        while not (found := pick(self.read(path))):
            assert time.monotonic() < deadline, self.read(path)
            time.sleep(0.02)
        return found

    def newest_timeline(self):
        return self.read(f"run?id={self.read('overview')['runs'][0]['id']}")


@pytest.fixture
def served():
    """Serves a graph or a saver until the test ends, and gives a client of it."""
    servers = []

    def serve(subject, **options):
        is_graph = isinstance(subject, actorgraph.CompiledGraph)
        servers.append((actorgraph.serve if is_graph else serve_store)(subject, **options))
        return Client(servers[-1], options.get("token"))

    yield serve
    for server in servers:
        server.close()


@pytest.fixture
def chain():
    """Compiles nodes, given by name, into a line. A node is a function, or a function and its policy."""

    def build(nodes, *arguments, **options):
        builder, previous = actorgraph.StateGraph(name="shop"), actorgraph.START
        for name, node in nodes.items():
            fn, policy = node if isinstance(node, tuple) else (node, {})
            builder.add_node(name, fn, **policy).add_edge(previous, name)
            previous = name
        return builder.compile(*arguments, **options)

    return build
