"""Commands that ask a live process, through its dashboard's API."""

import json
import os
from argparse import Namespace
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any
from urllib.parse import parse_qs, urlencode, urlsplit

import msgspec

from actorgraph.api.insight.health import Health, NodeHealth, overview
from actorgraph.api.insight.wording import cause, count, span
from actorgraph.cli.report import Exit, Failure, Report, table

TOKEN_VARIABLE = "ACTORGRAPH_TOKEN"
_TIMEOUT = 30.0
_NODE_COLUMNS = ("NODE", "STATUS", "RUNNING", "WAITING", "CIRCUIT", "OK", "FAILED", "RESTARTS", "MEAN", "LAST ERROR")


def is_url(text: str) -> bool:
    return text.startswith(("http://", "https://"))


def status(arguments: Namespace) -> Report:
    health = _health(arguments)
    nodes = sorted(health.nodes.values(), key=lambda node: (node.status == "ok", -node.waiting))
    title = f"{health.graph} (version {health.version}): {health.status}, {count(health.live_runs, 'live run')}"
    lines = [title, "", *table(_NODE_COLUMNS, map(_node_row, nodes)), "", *overview(health)]
    return Report(health, lines, Exit.OK if health.status == "ok" else Exit.TROUBLE)


def _node_row(node: NodeHealth) -> list[object]:
    load = [node.name, node.status, node.running, node.waiting, node.circuit]
    mean = None if node.mean_seconds is None else span(node.mean_seconds)
    last_error = node.last_error and cause(node.last_error, 60)
    return [*load, node.succeeded, node.failed + node.refused, node.restarts, mean, last_error]


def why(arguments: Namespace) -> Report:
    if arguments.thread is None:
        lines = overview(_health(arguments))
        return Report({"why": "\n".join(lines)}, lines)
    query = urlencode({"thread": arguments.thread}, errors="surrogatepass")
    answer = _get(arguments, f"/api/why?{query}")
    if not isinstance(sentence := answer.get("why"), str):
        raise _no_dashboard(arguments.source)
    return Report(answer, [sentence], Exit.NOT_FOUND if answer.get("kind") == "unknown" else Exit.OK)


def _health(arguments: Namespace) -> Health:
    try:
        return msgspec.convert(_get(arguments, "/api/health"), Health)
    except msgspec.ValidationError:
        raise _no_dashboard(arguments.source) from None


def _get(arguments: Namespace, path: str) -> dict[str, Any]:
    url = arguments.source.partition("#")[0]
    token, origin = _token(arguments)
    try:
        status, body = _fetch(url, path, token)
    except (OSError, HTTPException) as error:
        message = f"nothing answers at {url} ({error}).\nHave the process call serve(graph), and give its url."
        raise Failure(Exit.UNAVAILABLE, message) from None
    try:
        answer = json.loads(body)
    except ValueError:
        answer = None
    if status == 401:
        refused = f"refused the token from {origin}.\nGive the one that was passed to serve(), in"
        fault = refused if token else "needs its token.\nGive it in"
        raise Failure(Exit.UNAVAILABLE, f"{url} {fault} {TOKEN_VARIABLE} or --token.")
    if not isinstance(answer, dict) or (status != 200 and "error" not in answer):
        raise _no_dashboard(url)
    if status != 200:
        raise Failure(Exit.UNAVAILABLE, f"{url} answered {status}: {answer['error']}")
    return answer


def _token(arguments: Namespace) -> tuple[str | None, str]:
    """The token to send, and where it came from."""
    linked = parse_qs(arguments.source.partition("#")[2]).get("token", [None])[0]
    given = ((arguments.token, "--token"), (linked, "the url"), (os.environ.get(TOKEN_VARIABLE), TOKEN_VARIABLE))
    return next((each for each in given if each[0]), (None, ""))


def _fetch(url: str, path: str, token: str | None) -> tuple[int, bytes]:
    """Uses no proxy and follows no redirect, so that the token goes only where it was sent."""
    try:
        parts = urlsplit(url)
        host, port = parts.hostname, parts.port
    except ValueError:
        host = None
    if not (is_url(url) and host):
        raise Failure(Exit.USAGE, f"{url!r} is no address.\nGive the dashboard's, such as http://127.0.0.1:8000.")
    if token and not (token.isascii() and token.isprintable()):
        raise Failure(Exit.USAGE, "a token is printable ASCII.\nCheck for a stray newline.")
    kind = HTTPSConnection if parts.scheme == "https" else HTTPConnection
    with closing(kind(host, port or kind.default_port, timeout=_TIMEOUT)) as connection:
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        connection.request("GET", parts.path.rstrip("/") + path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read()


def _no_dashboard(url: str) -> Failure:
    message = f"{url.partition('#')[0]} is not the dashboard of a live graph.\nGive the url of serve(graph)."
    return Failure(Exit.UNAVAILABLE, message)
