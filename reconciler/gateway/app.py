"""Assembles the gateway's app, and serves it."""

import math
import socket
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import uvicorn
from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException

from reconciler.gateway.api import battles, classifying, completions, operating
from reconciler.gateway.api.replying import Replier
from reconciler.gateway.dashboard import routes as dashboard
from reconciler.gateway.errors import Refusal
from reconciler.gateway.guard import Guard, Limits
from reconciler.gateway.keys import Keys
from reconciler.gateway.metrics import Metrics
from reconciler.gateway.routing.table import RouteTable

# Longer than the 60 s for which load balancers keep an idle connection, so that they never send on one that is closing.
IDLE_SECONDS = 75


def create_app(table: RouteTable, limits: Limits) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        app.state.replier = replier = Replier(table, app.state.metrics, limits.max_per_model)
        yield
        await replier.upstream.close()

    app = FastAPI(openapi_url=None, lifespan=lifespan)
    app.state.table, app.state.limits, app.state.keys = table, limits, Keys(limits.keys)
    app.state.metrics = Metrics(lambda source: source in table.failing)
    app.add_middleware(Guard, limits, app.state.metrics)
    for routes in (completions, classifying, battles, operating, dashboard):
        app.include_router(routes.router)

    @app.exception_handler(HTTPException)
    async def no_route(request: Request, error: HTTPException) -> Response:
        message = f"{error.detail}: {request.method} {request.url.path}. A client's base URL ends in /v1."
        return Refusal(error.status_code, "unknown_route", message).response()

    return app


def create_server(table: RouteTable, limits: Limits) -> uvicorn.Server:
    """Builds the gateway's server, which on SIGTERM or SIGINT stops accepting requests and finishes the rest."""
    config = uvicorn.Config(
        create_app(table, limits),
        log_config=None,
        access_log=False,
        server_header=False,
        ws="none",
        timeout_keep_alive=IDLE_SECONDS,
        timeout_graceful_shutdown=math.ceil(limits.timeout_seconds),
    )
    return uvicorn.Server(config)


@contextmanager
def serving_in_thread(table: RouteTable, limits: Limits) -> Iterator[str]:
    """Runs a gateway on a free loopback port in a background thread, and yields its URL."""
    server = create_server(table, limits)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener.dup()],), daemon=True)
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()
