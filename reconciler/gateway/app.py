"""Assembles the gateway's app, and serves it."""

import math
import socket
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import uvicorn
from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException

from reconciler.backends.local.gateways import announced
from reconciler.gateway.api import battles, completions, operating, pooling
from reconciler.gateway.api.replying import Replier
from reconciler.gateway.connections import guarded_protocol
from reconciler.gateway.dashboard import routes as dashboard
from reconciler.gateway.dashboard.documents import dashboard_page, wants_page
from reconciler.gateway.errors import Refusal
from reconciler.gateway.guard import AccessLog, Guard, Limits
from reconciler.gateway.key_file import KeyFile
from reconciler.gateway.keys import Keys
from reconciler.gateway.metrics import Metrics
from reconciler.gateway.routing.counters import CanaryCounters, serving_counters
from reconciler.gateway.routing.dispatch import Dispatcher
from reconciler.gateway.routing.holding import Holder
from reconciler.gateway.routing.table import RouteTable
from reconciler.gateway.routing.upstream import Upstream
from reconciler.gateway.routing.usage import UsageCounters

# Longer than the 60 s for which load balancers keep an idle connection, so that they never send on one that is closing.
IDLE_SECONDS = 75
API_ROUTES = ("/v1/chat/completions", "/v1/completions", "/v1/embeddings", "/v1/models", "/v1/battles", "/classify")


def create_app(
    table: RouteTable, limits: Limits, access_log: AccessLog | None = None, counters: socket.socket | None = None
) -> FastAPI:
    """`counters` listens for the loop. Left out, the loop is told of a free port on loopback."""

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        metrics, usage = app.state.metrics, UsageCounters(lambda: {each.workload for each in table.targets.values()})
        upstream = Upstream(usage)
        app.state.holder = holder = Holder(table, upstream, metrics, limits.wake_seconds, limits.max_waiting)
        app.state.replier = Replier(table, upstream, Dispatcher(table, holder, metrics, limits.max_per_model), metrics)
        app.state.counters = CanaryCounters()
        listener = counters or socket.create_server(("127.0.0.1", 0))
        with (
            serving_counters(app.state.counters, usage, listener),
            announced(table.state_path, listener.getsockname()[1]),
        ):
            yield
        await upstream.close()

    app = FastAPI(openapi_url=None, lifespan=lifespan)
    keys = Keys(limits.keys, file=KeyFile(limits.keys_file) if limits.keys_file else None)
    app.state.table, app.state.limits, app.state.keys = table, limits, keys
    app.state.metrics = Metrics(lambda source: keys.is_stale if source == "keys" else source in table.failing)
    app.add_middleware(Guard, limits, keys, app.state.metrics, access_log)
    for routes in (completions, pooling, battles, operating, dashboard):
        app.include_router(routes.router)

    @app.exception_handler(HTTPException)
    async def no_route(request: Request, error: HTTPException) -> Response:
        path = request.url.path
        if error.status_code == 404 and wants_page(request):
            return dashboard_page(404)
        if error.status_code == 405:
            advice = f"It takes {(error.headers or {}).get('Allow')}."
        elif f"{path}/".startswith("/v1/") and not path.startswith("/v1/v1/"):
            advice = f"The gateway has {', '.join(API_ROUTES)}."
        else:
            advice = "A client's base URL ends in /v1, once."
        message = f"{error.detail}: {request.method} {path}. {advice}"
        return Refusal(error.status_code, "unknown_route", message).response()

    return app


def create_server(
    table: RouteTable, limits: Limits, access_log: AccessLog | None = None, counters: socket.socket | None = None
) -> uvicorn.Server:
    """Builds the gateway's server, which on SIGTERM or SIGINT stops accepting requests and finishes the rest."""
    app = create_app(table, limits, access_log, counters)

    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            app.state.holder.close()
            await super().shutdown(sockets)

    config = uvicorn.Config(
        app,
        http=guarded_protocol(),
        proxy_headers=False,
        log_config=None,
        access_log=False,
        server_header=False,
        ws="none",
        timeout_keep_alive=IDLE_SECONDS,
        timeout_graceful_shutdown=math.ceil(limits.timeout_seconds),
    )
    return Server(config)


@contextmanager
def serving_in_thread(table: RouteTable, limits: Limits, access_log: AccessLog | None = None) -> Iterator[str]:
    """Runs a gateway on a free loopback port in a background thread, and yields its URL."""
    server = create_server(table, limits, access_log)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener.dup()],), daemon=True)
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()
