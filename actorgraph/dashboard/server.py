"""Carries a site over HTTP, on daemon threads of its own."""

import errno
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, Self
from urllib.parse import quote

from actorgraph.dashboard.exchange import MAX_BODY, Request, Response, too_large
from actorgraph.dashboard.site import Site
from actorgraph.errors import GraphConfigError

MAX_CONNECTIONS = 64
_WILDCARDS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class _Handler(BaseHTTPRequestHandler):
    server: "_Listener"
    protocol_version = "HTTP/1.1"
    server_version, sys_version = "actorgraph", ""
    timeout = 30
    disable_nagle_algorithm = True
    wbufsize = -1  # One write for each response: every system call costs the graph a switch of threads.

    def respond(self) -> None:
        response = self._response()
        self.send_response(response.status)
        for name, value in response.headers():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(response.body)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = respond

    def _response(self) -> Response:
        headers = {name.lower(): value for name, value in self.headers.items()}
        length = headers.get("content-length", "0")
        if "transfer-encoding" in headers or not length.isdecimal() or len(length) > 9 or int(length) > MAX_BODY:
            return too_large()._replace(extra=(("Connection", "close"),))
        path, _, query = self.path.partition("?")
        body = self.rfile.read(int(length))
        return self.server.site.handle(Request(self.command, path, query, headers, self.client_address[0], body))

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are not logged: the page makes some every second."""


class _Listener(ThreadingTCPServer):
    daemon_threads = allow_reuse_address = True
    request_queue_size = MAX_CONNECTIONS
    site: Site

    def __init__(self, host: str, port: int) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.connections: set[Any] = set()
        self.is_closed = False
        super().__init__((host, port), _Handler)

    def listen(self) -> None:
        while not self.is_closed:
            self.handle_request()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        self.connections.add(request)
        return len(self.connections) <= MAX_CONNECTIONS and not self.is_closed

    def shutdown_request(self, request: Any) -> None:
        self.connections.discard(request)
        super().shutdown_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Only a connection can fail here, since the site never raises, and a reader that left is no news."""


def _bind(host: str, port: int) -> _Listener:
    if isinstance(port, bool) or not (isinstance(port, int) and 0 <= port < 65_536):
        raise GraphConfigError(f"port={port!r} is not an int from 0 to 65535.\nPass one, such as 8400; 0 takes any.")
    try:
        return _Listener(host, port)
    except OSError as error:
        is_busy = error.errno == errno.EADDRINUSE
        remedy = "Stop what holds it, or give another port; 0 takes a free one" if is_busy else "Check host and port"
        message = f"the dashboard cannot listen on port {port} of {host}: {error.strerror}.\n{remedy}."
        raise type(error)(error.errno, message) from None


class Server:
    """A dashboard that is being served. It never keeps the interpreter open."""

    def __init__(self, site: Site, host: str, port: int) -> None:
        try:
            site.access.check_binding(host)
            self._listener = _bind(host, port)
        except BaseException:
            site.source.close()
            raise
        self._listener.site = site
        bound, self.port = self._listener.socket.getsockname()[:2]
        self._host = _WILDCARDS.get(bound, bound)
        self.url = f"http://[{self._host}]:{self.port}" if ":" in bound else f"http://{self._host}:{self.port}"
        self._thread = threading.Thread(target=self._listener.listen, name="actorgraph-dashboard", daemon=True)
        self._thread.start()

    @property
    def link(self) -> str:
        """The page's address with the token in its fragment, which browsers send to no server."""
        token = self._listener.site.access.token
        return f"{self.url}/#token={quote(token, safe='')}" if token else f"{self.url}/"

    def close(self) -> None:
        """Stop serving and recording. The graph carries on."""
        listener = self._listener
        if listener.is_closed:
            return
        listener.is_closed = True
        with suppress(OSError):  # Wakes the listener, which then need not poll.
            socket.create_connection((self._host, self.port), timeout=5).close()
        self._thread.join(5)
        listener.server_close()
        for connection in list(listener.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        listener.site.source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<actorgraph dashboard at {self.url}>"
