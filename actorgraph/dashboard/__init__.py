"""A live page, a JSON API, a health check and Prometheus metrics for a graph or a store."""

from collections.abc import Callable, Collection
from typing import Any, TypedDict, Unpack

from actorgraph.api.compiled import CompiledGraph
from actorgraph.api.configs import Config
from actorgraph.api.options import refuse_unknown
from actorgraph.api.supplies import Suppliers
from actorgraph.dashboard.access import Access
from actorgraph.dashboard.asgi import AsgiApp
from actorgraph.dashboard.live import LiveGraph
from actorgraph.dashboard.previews import Previewer, Redact
from actorgraph.dashboard.server import Server
from actorgraph.dashboard.site import Site
from actorgraph.dashboard.stored import StoredThreads
from actorgraph.errors import GraphConfigError

__all__ = ["AsgiApp", "Server", "asgi_app", "serve", "serve_store"]


class ReadingOptions(TypedDict, total=False):
    token: str | None
    """Required of every request for data."""
    allowed_hosts: Collection[str]
    """Host names by which the dashboard may be reached, besides localhost."""
    redact: Redact


class GraphOptions(ReadingOptions, total=False):
    controls: bool
    """Allow operator calls, cancelling and answering. Needs `token`."""
    config_for: Callable[[str], Config] | None
    """With the next two, supplies what an answered thread ran with, as for `recover`."""
    context_for: Callable[[str], Any] | None
    planner: Any


def serve(
    graph: CompiledGraph[Any], port: int = 0, *, host: str = "127.0.0.1", **options: Unpack[GraphOptions]
) -> Server:
    """Serve a graph's dashboard in the background, at `.url`, until `.close()`. Port 0 takes any free one."""
    return Server(_site_of(graph, options, "serve"), host, port)


def asgi_app(graph: CompiledGraph[Any], **options: Unpack[GraphOptions]) -> AsgiApp:
    """What `serve` serves, as an ASGI application to mount in your own."""
    return AsgiApp(_site_of(graph, options, "asgi_app"))


def serve_store(saver: Any, port: int = 0, *, host: str = "127.0.0.1", **options: Unpack[ReadingOptions]) -> Server:
    """Serve a store's threads, without the application or its classes. It only ever reads."""
    refuse_unknown(options, ReadingOptions.__annotations__, "serve_store")
    if not hasattr(saver, "scan"):
        raise GraphConfigError(f"serve_store takes a saver, not {saver!r}.\nPass LmdbSaver(path, readonly=True).")
    access = Access(options.get("token"), False, options.get("allowed_hosts", ()))
    return Server(Site(StoredThreads(saver, Previewer(options.get("redact", False))), access), host, port)


def _site_of(graph: CompiledGraph[Any], options: GraphOptions, call: str) -> Site:
    refuse_unknown(options, GraphOptions.__annotations__, call)
    if not isinstance(graph, CompiledGraph):
        raise GraphConfigError(f"{call} takes a compiled graph, not a {type(graph).__name__}.\nCall compile() first.")
    access = Access(options.get("token"), options.get("controls", False), options.get("allowed_hosts", ()))
    suppliers = Suppliers(options.get("config_for"), options.get("context_for"), options.get("planner"))
    return Site(LiveGraph(graph, Previewer(options.get("redact", False)), suppliers), access)
