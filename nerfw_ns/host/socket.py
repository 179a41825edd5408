"""Who may talk to the viewer. A browser lets every page open a socket to 127.0.0.1, and viser accepts them all.

viser has no setting for this, but websockets asks a `process_request` function about each request, so ours goes in
front of viser's. viser 0.2 uses websockets' legacy server, and viser 1.0 its present one.
"""

import asyncio
import ipaddress
import os
from collections.abc import Callable
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

import viser

_REFUSAL = "This viewer answers only its own page. Behind a proxy, put the page's address in NERFW_VIEWER_ORIGINS.\n"


def refuse_strangers(server: viser.ViserServer) -> None:
    inner: Any = server._websock_server

    def welcome(path: str, headers: Any) -> bool:
        shared = None if server._share_tunnel is None else server._share_tunnel.get_url()
        known = [*os.environ.get("NERFW_VIEWER_ORIGINS", "").split(), *([shared] if shared else [])]
        return is_welcome(path, headers, inner._host, {urlsplit(url).netloc for url in known})

    guard = _guard_legacy if hasattr(inner, "_ws_server") else _guard_present
    for connection, headers in guard(inner, welcome):  # Those that came while the viewer was being built.
        if headers is not None and not welcome("/", headers):
            connection.loop.call_soon_threadsafe(connection.transport.abort)


def is_welcome(path: str, headers: Any, listening_on: str, known: set[str]) -> bool:
    """`known` holds the hosts of proxies, with their ports. Programs send no Origin, and pages cannot forge one."""
    host, origin = headers.get("Host", ""), headers.get("Origin")
    if ".." in path.partition("?")[0].replace("\\", "/").split("/") or ":" in path.partition("?")[0]:
        return False  # viser would serve any file of the machine.
    if origin is None:
        return True
    page = urlsplit(origin).netloc
    if page and page in known:
        return True
    # Anybody can point a name of their own at 127.0.0.1, so a private viewer goes only by the machine's own names.
    if _is_local(listening_on) and not _is_local(urlsplit(f"//{host}").hostname or ""):
        return False
    return bool(page) and page in (host, headers.get("X-Forwarded-Host"))


def _is_local(name: str) -> bool:
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name == "localhost"


def _guard_legacy(inner: Any, welcome: Callable[[str, Any], bool]) -> list[tuple[Any, Any]]:
    options = inner._ws_server.server._protocol_factory.keywords
    serve = options["process_request"]

    async def process_request(path: str, headers: Any) -> Any:
        return await serve(path, headers) if welcome(path, headers) else (HTTPStatus.FORBIDDEN, {}, _REFUSAL.encode())

    options["process_request"] = process_request
    return [(it, getattr(it, "request_headers", None)) for it in list(inner._ws_server.websockets)]


def _guard_present(inner: Any, welcome: Callable[[str, Any], bool]) -> list[tuple[Any, Any]]:
    """viser keeps the server only in a variable of the task that runs it."""
    frames = [frame for task in asyncio.all_tasks(inner._background_event_loop) for frame in task.get_stack(limit=1)]
    (sockets,) = (frame.f_locals["serve_future"] for frame in frames if frame.f_code.co_name == "start_server")
    serve = sockets.process_request

    def process_request(connection: Any, request: Any) -> Any:
        if welcome(request.path, request.headers):
            return serve(connection, request)
        return connection.respond(HTTPStatus.FORBIDDEN, _REFUSAL)

    sockets.process_request = process_request
    return [(it, it.request and it.request.headers) for it in list(sockets.handlers)]
