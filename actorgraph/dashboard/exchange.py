"""A request and a response, whatever carries them."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

MAX_BODY = 64 * 1024

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; worker-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Request(NamedTuple):
    method: str
    path: str
    """Below the place where the dashboard is mounted."""
    query: str
    headers: Mapping[str, str]
    """By lower-case name."""
    client: str | None = None
    body: bytes = b""


class Response(NamedTuple):
    status: int
    content_type: str
    body: bytes
    extra: tuple[tuple[str, str], ...] = ()

    def headers(self) -> list[tuple[str, str]]:
        own = [("Content-Type", self.content_type), ("Content-Length", str(len(self.body)))]
        return [*own, *_HEADERS.items(), *self.extra]


class Refusal(Exception):
    """Ends a request with an HTTP status and a message for whoever sent it."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    def response(self) -> Response:
        challenge = (("WWW-Authenticate", "Bearer"),) if self.status == 401 else ()
        return as_json({"error": str(self)}, self.status)._replace(extra=challenge)


def too_large() -> Response:
    return Refusal(413, f"a request's body may have {MAX_BODY} bytes at most, and must state its length.").response()


def as_json(value: Any, status: int = 200) -> Response:
    # The standard encoder escapes lone surrogates, which names and errors may hold; msgspec's refuses them.
    return Response(status, "application/json", json.dumps(value, separators=(",", ":")).encode())
