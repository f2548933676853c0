import asyncio
import subprocess
import sys

import pytest

import actorgraph
from actorgraph import GraphConfigError

DATA = ["/metrics", "/api/overview", "/api/graph", "/api/health", "/api/why?thread=1", "/api/approvals"]


@pytest.fixture
def graph(chain):
    return chain({"pay": lambda state: {"paid": True}})


def test_it_binds_to_loopback_and_stops_when_closed(graph):
    with actorgraph.serve(graph) as server:
        assert server.url == f"http://127.0.0.1:{server.port}"
    assert graph.guardian.watchers == ()
    with actorgraph.serve(graph, server.port) as again:
        assert again.url == server.url


@pytest.mark.parametrize(
    "options", [{"host": "0.0.0.0"}, {"host": ""}, {"controls": True}, {"allowed_hosts": ["ops.test"]}, {"token": ""}]
)
def test_risky_options_need_a_token(graph, options):
    with pytest.raises(GraphConfigError, match="token="):
        actorgraph.serve(graph, **options)
    assert graph.guardian.watchers == ()


def test_a_misspelt_option_is_refused(graph):
    with pytest.raises((TypeError, GraphConfigError), match="redcat"):
        actorgraph.serve(graph, redcat=True)


def test_a_token_guards_all_data(graph, served):
    client = served(graph, token="right")
    for path in DATA:
        assert client.request(path).status == 200
        for given in (None, "Bearer wrong", "Basic right", "Bearer rîght"):
            assert client.request(path, Authorization=given).status == 401
    assert client.request("/", Authorization=None).status == 200
    assert client.request("/healthz", Authorization=None).json == {"status": "ok"}


@pytest.mark.parametrize("host", ["other.test", "localhost.other.test", "other.test@localhost", "192.0.2.1", "[::1"])
def test_a_foreign_host_header_is_refused(graph, served, host):
    client = served(graph)
    assert {client.request(path, Host=host).status for path in ["/", "/healthz", *DATA]} == {403}


def test_allowed_hosts_and_the_own_origin_pass(graph, served):
    client = served(graph, token="t", allowed_hosts=["Ops.test"])
    assert client.request("/metrics", Host="ops.test:8443", Origin="https://ops.test:8443").status == 200
    assert client.request("/metrics", Host="other.test").status == 403
    for origin in ("http://other.test", "null", "http://127.0.0.1:1"):
        assert client.request("/metrics", Origin=origin).status == 403


def test_it_is_read_only_even_with_a_token(graph, served):
    for client in (served(graph), served(graph, token="t")):
        assert client.control(action="pause_node", node="pay").status == 403
    assert graph.health().nodes["pay"].status == "ok"


def test_bad_requests_are_named(graph, served):
    client = served(graph, token="t", controls=True)
    post = {"path": "/api/control", "method": "POST"}
    assert client.request(**post, body="{}", Authorization=None).status == 401
    assert client.request(**post, body="{}", Content_Type="text/plain").status == 415
    assert client.request(**post, Content_Length="9999999").status == 413
    assert client.request("/api/control").status == 405
    for body in (b"{", b"[]", b'{"action": "\xff"}', b'{"action": "close"}', b'{"action": "pause_node"}'):
        assert client.request(**post, body=body).status == 400, body
    assert "'pay'" in client.control(action="pause_node", node="pai").json["error"]
    assert client.request("/api/overview?event=x").status == client.request("/api/run").status == 400
    assert client.request("/static/../site.py").status == 404


def test_the_page_may_load_only_its_own_files(graph, served):
    policy = served(graph).request("/").headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy


def call(app, path, root="", client="127.0.0.1", body=b""):
    sent = []

    async def receive():
        return {"type": "http.request", "body": body}

    async def send(message):
        sent.append(message)

    scope = {"type": "http", "method": "GET", "path": path, "root_path": root, "client": (client, 1)}
    asyncio.run(app(scope | {"headers": [(b"host", b"localhost")]}, receive, send))
    return sent[0]["status"], dict(sent[0]["headers"]), sent[1]["body"]


def test_the_asgi_app_answers_under_any_prefix(graph):
    app = actorgraph.asgi_app(graph)
    for path, root in (("/metrics", ""), ("/ops/graph/metrics", "/ops/graph"), ("/metrics", "/ops")):
        assert b"actorgraph_" in call(app, path, root)[2]
    assert call(app, "/ops/graph", "/ops/graph")[1][b"location"] == b"./graph/"
    assert call(app, "/metrics", client="192.0.2.1")[0] == 403
    assert call(app, "/metrics", body=bytes(100_000))[0] == 413
    app.close()
    assert graph.guardian.watchers == ()


def test_the_server_is_imported_on_first_use_and_never_holds_the_interpreter():
    code = """
import sys, actorgraph
assert "actorgraph.dashboard" not in sys.modules
actorgraph.serve(actorgraph.StateGraph().add_node("a", lambda s: None).set_entry_point("a").compile())
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)
