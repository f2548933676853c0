"""Commands that serve a dashboard until they are stopped."""

import _thread
import os
import signal
import threading
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from actorgraph.cli.demo import Traffic, support_desk
from actorgraph.cli.live import TOKEN_VARIABLE
from actorgraph.cli.loading import open_store
from actorgraph.cli.report import Report


def dashboard(arguments: Namespace) -> None:
    from actorgraph.dashboard import serve_store

    with (
        _until_stopped() as stopped,
        open_store(arguments.store) as saver,
        serve_store(saver, **_options(arguments)) as server,
    ):
        _announce(server.url, arguments)
        stopped.wait(arguments.seconds)


def demo(arguments: Namespace) -> None:
    from actorgraph.dashboard import serve

    traffic = Traffic()
    with (
        _until_stopped() as stopped,
        support_desk(traffic) as graph,
        serve(graph, **_options(arguments)) as server,
    ):
        _announce(server.url, arguments)
        traffic.drive(graph, stopped, arguments.seconds)
        graph.close(timeout=2)


def _options(arguments: Namespace) -> dict[str, Any]:
    return {"host": arguments.host, "port": arguments.port, "token": arguments.token or os.environ.get(TOKEN_VARIABLE)}


def _announce(url: str, arguments: Namespace) -> None:
    Report({"url": url}, [f"The dashboard is at {url}  (Ctrl-C stops it)"]).show(arguments.json)


@contextmanager
def _until_stopped() -> Iterator[threading.Event]:
    """Ctrl-C and SIGTERM are how these commands are meant to end, so both end them cleanly."""
    stopped = threading.Event()
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()

    def stop(*_: object) -> None:
        _thread.start_new_thread(stopped.set, ())  # A handler may interrupt the thread that holds the event's lock.

    before = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield stopped
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
