"""A price service goes down and comes back, and the graph answers throughout.

Shows a retry, an open circuit, a fallback, a failed probe and recovery, against real HTTP on loopback.
"""

import json
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import TypedDict

from actorgraph import (
    START,
    CircuitBreaker,
    CircuitClose,
    CircuitOpen,
    End,
    NodeFallback,
    NodeRetry,
    NodeStart,
    RetryPolicy,
    StateGraph,
)

RESET_AFTER = 1.0
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class PriceService:
    """`stop` closes its socket, and `start` listens on the same port again."""

    def __init__(self):
        self.port, self.hiccups = 0, 0

    def start(self):
        service = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                if service.hiccups:
                    service.hiccups -= 1
                    self.send_error(503)
                else:
                    self.send_response(200)
                    self.end_headers()
                    self.wfile.write(b'{"price": 42}')

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        self.port = self.server.server_port
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.server.shutdown()
        self.server.server_close()


class Quote(TypedDict, total=False):
    price: int
    source: str


def build(service, clock=None):
    def fetch(state):
        with direct.open(f"http://127.0.0.1:{service.port}/price", timeout=10) as response:
            return {"price": json.load(response)["price"], "source": "live"}

    def last_known(state):
        return {"price": 40, "source": "stale"}

    builder = StateGraph(Quote).add_node(last_known)
    builder.add_node(
        fetch,
        timeout=10,
        retry_policy=RetryPolicy(max_attempts=2, initial_interval=0.02),
        circuit_breaker=CircuitBreaker(failure_threshold=2, reset_after=RESET_AFTER),
        fallback="last_known",
    )
    return builder.add_edge(START, "fetch").compile(clock=clock)


def ask(graph, scene):
    story = []
    for event in graph.stream({}, stream_mode="events"):
        match event:
            case NodeStart(node="fetch"):
                story.append("call")
            case NodeRetry():
                story.append("retry")
            case CircuitOpen():
                story.append("circuit opens")
            case CircuitClose():
                story.append("circuit closes")
            case NodeFallback():
                story.append("fallback")
            case End(state=quote):
                print(f"{scene:<18} {', '.join(story)} -> {quote['price']} ({quote['source']})")


def main(clock=None):
    sleep = clock.advance if clock else time.sleep
    service = PriceService()
    service.start()
    with build(service, clock) as graph:
        ask(graph, "healthy:")
        service.hiccups = 1
        ask(graph, "one 503:")
        service.stop()
        ask(graph, "down:")
        ask(graph, "still down:")
        ask(graph, "circuit open:")
        sleep(RESET_AFTER)
        ask(graph, "probe, too soon:")
        service.start()
        sleep(RESET_AFTER)
        ask(graph, "probe, back up:")
        ask(graph, "recovered:")
    service.stop()


if __name__ == "__main__":
    main()
