"""The first steps of every request for a model: who asks, for which submission, and whether they may."""

from typing import Any

from fastapi import Request

from reconciler.gateway.access import Access
from reconciler.gateway.api.bodies import Envelope, Json, read_object, take
from reconciler.gateway.errors import Refusal
from reconciler.gateway.routing.table import RouteTable
from reconciler.spec.loading.wording import quoted
from reconciler.spec.submission import Submission, Task

_TASKS = {
    "generate": ("writes text", "/v1/chat/completions"),
    "classify": ("is a classifier", "/classify"),
    "embed": ("is an embedding model", "/v1/embeddings"),
}


async def admit(request: Request) -> tuple[Json, Envelope, Access]:
    """Reads a request's body. From the moment that the model is known, a refusal counts under it."""
    state: Any = request.app.state
    table: RouteTable = state.table
    access: Access = request.scope["access"]
    fields = read_object(await request.body())
    if isinstance(name := fields.get("model"), str) and table.knows(name):
        access.submission = name
    envelope = take(fields, Envelope)
    require_model(access, envelope.model)
    state.keys.spend(access.key)
    await table.serving(envelope.model)
    return fields, envelope, access


def require_model(access: Access, id: str) -> None:
    if not access.key.may_call(id):
        message = f'The key "{access.key.name}" may not call {quoted(id)}. GET /v1/models lists those that it may.'
        raise Refusal(403, "model_not_allowed", message, "model")


def require_task(submission: Submission, task: Task) -> None:
    if submission.task != task:
        what, path = _TASKS[submission.task]
        raise Refusal(400, "wrong_task", f'"{submission.id}" {what}. Use {path}.', "model")
