"""The one request handler. It knows no socket: `server` and `asgi` carry its requests."""

from collections.abc import Callable
from functools import cache
from importlib.resources import files
from typing import Any, Protocol
from urllib.parse import parse_qs

from actorgraph.actors.tallies import describe
from actorgraph.dashboard.access import Access
from actorgraph.dashboard.exchange import Refusal, Request, Response, as_json
from actorgraph.logs import log

_PROMETHEUS = "text/plain; version=0.0.4; charset=utf-8"
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml", "txt": "text/plain"}


class Source(Protocol):
    """What is shown: a running graph, or a store. Its methods block, on any thread, and may raise `Refusal`."""

    def overview(self, after_event: int, after_sample: int) -> dict[str, Any]: ...
    def structure(self, run: str | None) -> dict[str, Any]: ...
    def timeline(self, run: str) -> dict[str, Any]: ...
    def stacks(self, node: str) -> list[dict[str, Any]]: ...
    def approvals(self) -> dict[str, Any]: ...
    def health(self) -> dict[str, Any]: ...
    def why(self, thread_id: str | None) -> dict[str, str]: ...
    def metrics(self) -> str: ...
    def trouble(self) -> str | None:
        """Why no run can succeed now, in words that anyone may read."""

    def control(self, body: bytes) -> None: ...
    def close(self) -> None: ...


class _Query:
    def __init__(self, text: str) -> None:
        try:
            self._values = parse_qs(text, keep_blank_values=True, errors="surrogatepass")  # As thread ids are stored.
        except UnicodeDecodeError:
            raise Refusal(400, "the query is not UTF-8.\nPercent-encode its values from UTF-8.") from None

    def get(self, name: str) -> str | None:
        return self._values[name][0] if name in self._values else None

    def text(self, name: str) -> str:
        if (value := self.get(name)) is None:
            raise Refusal(400, f"the query has no {name!r}.\nAdd ?{name}=... to the address.")
        return value

    def number(self, name: str) -> int:
        try:
            return int(self.get(name) or 0)
        except ValueError:
            raise Refusal(400, f"{name!r} must be a whole number.") from None


class Site:
    def __init__(self, source: Source, access: Access) -> None:
        self.source, self.access = source, access
        self._readers: dict[str, Callable[[_Query], Any]] = {
            "/api/overview": lambda query: {
                **source.overview(query.number("event"), query.number("sample")),
                "controls": access.controls,
            },
            "/api/graph": lambda query: source.structure(query.get("run")),
            "/api/run": lambda query: source.timeline(query.text("id")),
            "/api/stacks": lambda query: {"stacks": source.stacks(query.text("node"))},
            "/api/approvals": lambda _: source.approvals(),
            "/api/health": lambda _: source.health(),
            "/api/why": lambda query: source.why(query.get("thread")),
        }

    def handle(self, request: Request) -> Response:
        """Blocks, and never raises."""
        try:
            self.access.check_source(request)
            return self._route(request)
        except Refusal as refusal:
            return refusal.response()
        except Exception as error:
            log("error", "dashboard request failed", path=request.path, error=describe(error))
            return as_json({"error": describe(error)}, 500)

    def _route(self, request: Request) -> Response:
        path = request.path
        methods = ("POST",) if path == "/api/control" else ("GET", "HEAD")
        if request.method not in methods:
            allowed = ", ".join(methods)
            return as_json({"error": f"this address takes only {allowed}."}, 405)._replace(extra=(("Allow", allowed),))
        # The page's files and the health check hold nothing of the application's, so they need no token.
        if asset := _assets().get(path):
            return asset
        if path == "/healthz":
            trouble = self.source.trouble()
            return as_json({"status": trouble or "ok"}, 503 if trouble else 200)
        self.access.check_token(request)
        if path == "/metrics":
            return Response(200, _PROMETHEUS, self.source.metrics().encode("utf-8", "replace"))
        if path == "/api/control":
            self.access.check_control(request)
            self.source.control(request.body)
            return as_json({"ok": True})
        if reader := self._readers.get(path):
            return as_json(reader(_Query(request.query)))
        raise Refusal(404, f"there is nothing at {path!r}.")


@cache
def _assets() -> dict[str, Response]:
    """Every file of the page, by address. No request's path ever reaches the file system."""
    static, assets = files(__package__) / "static", {}
    for prefix, folder in (("/static", static), ("/static/vendor", static / "vendor")):
        for file in folder.iterdir():
            if kind := _TYPES.get(file.name.rpartition(".")[2]):
                assets[f"{prefix}/{file.name}"] = Response(200, f"{kind}; charset=utf-8", file.read_bytes())
    assets["/"] = assets.pop("/static/index.html")
    return assets
