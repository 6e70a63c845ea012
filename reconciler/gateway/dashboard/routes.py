"""The dashboard's pages, the private data routes that they poll, and signing in and out."""

import math
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, closing
from dataclasses import dataclass
from urllib.parse import quote

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.responses import RedirectResponse
from starlette.staticfiles import StaticFiles

from reconciler.gateway.dashboard import views
from reconciler.gateway.dashboard.documents import HEADERS, STATIC, dashboard_page
from reconciler.gateway.dashboard.feed import Feed
from reconciler.gateway.keys import COOKIE, COOKIE_SECONDS, Keys
from reconciler.gateway.routing.table import RouteTable

FRESH_SECONDS = 1
_static = StaticFiles(directory=STATIC)


@dataclass(frozen=True)
class _Feeds:
    records: Feed
    standings: Feed
    history: Feed


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    with ExitStack() as stack:
        lives = (FRESH_SECONDS, FRESH_SECONDS, math.inf)
        app.state.feeds = _Feeds(*(stack.enter_context(closing(Feed(seconds))) for seconds in lives))
        yield


router = APIRouter(lifespan=_lifespan)


def _note_viewer(request: Request) -> tuple[RouteTable, _Feeds]:
    table: RouteTable = request.app.state.table
    table.hurry()
    return table, request.app.state.feeds


@router.get("/")
async def to_dashboard() -> Response:
    return RedirectResponse("/dashboard")


@router.get("/dashboard/")
@router.get("/dashboard/submissions/{id}/")
@router.get("/dashboard/leaderboard/")
@router.get("/dashboard/battle/")
async def without_slash(request: Request) -> Response:
    """Starlette's own redirect names a scheme and a host, which behind a proxy are not the browser's."""
    query = request.scope["query_string"].decode("latin-1")
    return RedirectResponse(quote(request.scope["path"].removesuffix("/")) + (query and f"?{query}"))


@router.get("/dashboard")
@router.get("/dashboard/submissions/{id}")
@router.get("/dashboard/leaderboard")
@router.get("/dashboard/battle")
async def page(request: Request) -> Response:
    _note_viewer(request)  # git is read while the scripts load
    return dashboard_page()


@router.get("/dashboard/static/{name}")
async def static(request: Request, name: str) -> Response:
    response = await _static.get_response(name, request.scope)
    response.headers.update(HEADERS)
    return response


@router.get("/dashboard/data/condition")
async def condition(request: Request) -> Response:
    table, feeds = _note_viewer(request)
    keys: Keys = request.app.state.keys
    return await feeds.records.answer(request, lambda: views.condition(table) | {"keys": keys.required})


@router.get("/dashboard/data/fleet")
async def fleet(request: Request) -> Response:
    table, feeds = _note_viewer(request)
    counters = request.app.state.counters
    return await feeds.records.answer(request, lambda: views.fleet(table, counters.by_step()), "fleet")


@router.get("/dashboard/data/standings")
async def standings(request: Request) -> Response:
    table, feeds = _note_viewer(request)
    return await feeds.standings.answer(request, lambda: views.standings(table))


@router.get("/dashboard/data/submissions/{id}")
async def submission(request: Request, id: str) -> Response:
    table, feeds = _note_viewer(request)
    return await feeds.records.answer(request, lambda: views.submission(table, id), ("submission", id))


@router.get("/dashboard/data/submissions/{id}/history")
async def history(request: Request, id: str) -> Response:
    """A submission's history. Git's log is long, so it is read again only after this submission's next transition."""
    table, feeds = _note_viewer(request)
    record = entry.record if (entry := table.entries.get(id)) else None
    latest = record and (record.timestamp, record.status, record.reason, record.source_commit)
    return await feeds.history.answer(request, lambda: views.history(table, id), (id, latest))


@router.post("/dashboard/sign-in")
async def sign_in(request: Request) -> Response:
    keys: Keys = request.app.state.keys
    response = Response(status_code=204)
    if keys.required:
        # TLS is terminated in front of the gateway, so only the browser knows whether it is in use.
        secure = request.headers.get("origin", "").startswith("https:")
        cookie = keys.cookie_for(request)
        response.set_cookie(COOKIE, cookie, COOKIE_SECONDS, secure=secure, httponly=True, samesite="strict")
    return response


@router.post("/dashboard/sign-out")
async def sign_out() -> Response:
    response = Response(status_code=204)
    response.delete_cookie(COOKIE, httponly=True, samesite="strict")
    return response
