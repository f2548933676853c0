"""Carries a site as an ASGI application."""

import asyncio
from collections.abc import Awaitable, Callable, MutableMapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import quote

from actorgraph.dashboard.exchange import MAX_BODY, Request, Response, too_large
from actorgraph.dashboard.site import Site

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]


class AsgiApp:
    """Mount it under any prefix. Requests are answered off the event loop."""

    def __init__(self, site: Site) -> None:
        self._site = site
        # Not the loop's own pool, which may be full of the very calls that someone has come to look at.
        self._pool = ThreadPoolExecutor(8, "actorgraph-dashboard")

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._live(receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            response = await self._response(scope, receive)
            headers = [(name.lower().encode(), value.encode()) for name, value in response.headers()]
            await send({"type": "http.response.start", "status": response.status, "headers": headers})
            await send({"type": "http.response.body", "body": b"" if scope["method"] == "HEAD" else response.body})

    async def _response(self, scope: Message, receive: Receive) -> Response:
        path, root = scope["path"], scope.get("root_path", "").rstrip("/")
        if path == root or path.startswith(root + "/"):  # Some frameworks have taken the prefix off already.
            path = path[len(root) :]
        if not path:  # The page's addresses are relative, so its own must end in a slash.
            return Response(307, "text/plain", b"", (("Location", f"./{quote(root.rpartition('/')[2])}/"),))
        body, is_unfinished = b"", True
        while is_unfinished:
            message = await receive()
            body, is_unfinished = body + message.get("body", b""), message.get("more_body", False)
            if len(body) > MAX_BODY:
                return too_large()
        headers = {name.decode("latin-1").lower(): value.decode("latin-1") for name, value in scope["headers"]}
        query, client = scope.get("query_string", b"").decode("latin-1"), scope.get("client")
        request = Request(scope["method"], path, query, headers, client[0] if client else None, body)
        return await asyncio.wrap_future(self._pool.submit(self._site.handle, request))

    async def _live(self, receive: Receive, send: Send) -> None:
        while (await receive())["type"] == "lifespan.startup":
            await send({"type": "lifespan.startup.complete"})
        self.close()
        await send({"type": "lifespan.shutdown.complete"})

    def close(self) -> None:
        """Stop recording. The graph carries on."""
        self._site.source.close()
