"""The first steps of every request for a model: who asks, for which submission, and whether they may."""

import asyncio
from typing import Any

from fastapi import Request

from reconciler.gateway.access import Access
from reconciler.gateway.api.bodies import Envelope, Json, read_object, take
from reconciler.gateway.errors import Refusal, Unreachable
from reconciler.gateway.routing.splitting import choose, session_of
from reconciler.gateway.routing.table import RouteTable
from reconciler.spec.loading.wording import quoted
from reconciler.spec.submission import Submission, Task

SESSION_HEADER = "x-session-id"
_TASKS = {
    "generate": ("writes text", "/v1/chat/completions"),
    "classify": ("is a classifier", "/classify"),
    "embed": ("is an embedding model", "/v1/embeddings"),
}


async def admit(request: Request) -> tuple[Json, Envelope, Access]:
    """Reads a request's body, and sets `access.submission`. Once that is known, a refusal counts under it."""
    state: Any = request.app.state
    table: RouteTable = state.table
    access: Access = request.scope["access"]
    fields = read_object(await request.body())
    if isinstance(name := fields.get("model"), str) and table.knows(name):
        access.submission = name
    envelope = take(fields, Envelope)
    require_model(access, envelope.model)
    state.keys.spend(access.key)
    if envelope.model in table.splits:
        user = fields.get("user")
        await _follow_route(
            state, envelope.model, request.headers.get(SESSION_HEADER) or (str(user) if user else None), access
        )
    else:
        access.submission = (await table.serving(envelope.model)).id
    return fields, envelope, access


async def _follow_route(state: Any, name: str, session_name: str | None, access: Access) -> None:
    table: RouteTable = state.table
    split, session = table.splits[name], session_of(session_name)
    id, on_canary = choose(split, session, table.targets)
    if id not in table.targets:  # the route and its target are two objects, whose changes may be seen out of order
        await asyncio.to_thread(table.refresh, id)
        split = table.splits.get(name, split)
        id, on_canary = choose(split, session, table.targets)
    access.model, access.submission = name, id
    if split.canary:
        access.trial = state.counters.begin(name, split.canary, on_canary=on_canary, session=session)
    if id not in table.targets:
        raise Unreachable(id, "it has no address")


def require_model(access: Access, id: str) -> None:
    if not access.key.may_call(id):
        message = f'The key "{access.key.name}" may not call {quoted(id)}. GET /v1/models lists those that it may.'
        raise Refusal(403, "model_not_allowed", message, "model")


def require_task(submission: Submission, task: Task) -> None:
    if submission.task != task:
        what, path = _TASKS[submission.task]
        raise Refusal(400, "wrong_task", f'"{submission.id}" {what}. Use {path}.', "model")
