"""OpenAI's routes for models, completions and chat completions."""

import time
import uuid
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

import msgspec
from fastapi import APIRouter, Request, Response
from starlette.types import Receive, Scope, Send

from reconciler.backends.addresses import Route
from reconciler.gateway.api.bodies import Envelope, RawPrompt, read_object, take
from reconciler.gateway.api.choices import Choice, Completion
from reconciler.gateway.api.replying import Replier
from reconciler.gateway.api.sampling import Sampling
from reconciler.gateway.errors import Refusal, event
from reconciler.gateway.metrics import Metrics
from reconciler.gateway.routing.upstream import server_failed
from reconciler.prompts.body import Chat

router = APIRouter(prefix="/v1")
Json = dict[str, Any]


@router.get("/models")
async def models(request: Request) -> Response:
    routes = request.app.state.replier.table.routes
    return _json({"object": "list", "data": [_card(routes[id]) for id in sorted(routes)]})


@router.get("/models/{id}")
async def model(request: Request, id: str) -> Response:
    return _json(_card(request.app.state.replier.table.route(id)))


@router.post("/chat/completions")
async def chat_completions(request: Request) -> Response:
    fields = read_object(await request.body())
    if not (chat := take(fields, Chat)).messages:
        raise Refusal(400, "invalid_request", "messages is empty. Send at least one.", "messages")
    return await _answer(request, fields, chat)


@router.post("/completions")
async def completions(request: Request) -> Response:
    fields = read_object(await request.body())
    if isinstance(prompts := fields.get("prompt"), list) and len(prompts) == 1:
        fields["prompt"] = prompts[0]
    return await _answer(request, fields, take(fields, RawPrompt).prompt)


async def _answer(request: Request, fields: Json, asked: Chat | str) -> Response:
    replier: Replier = request.app.state.replier
    envelope, sampling, is_chat = take(fields, Envelope), take(fields, Sampling), isinstance(asked, Chat)
    id = request.state.submission = replier.table.route(envelope.model).id
    head = {"id": f"{'chatcmpl' if is_chat else 'cmpl'}-{uuid.uuid4().hex}", "created": int(time.time()), "model": id}
    head["object"] = "text_completion" if not is_chat else "chat.completion" + ".chunk" * bool(envelope.stream)
    if envelope.stream:
        return _Events(_events(replier, request.app.state.metrics, envelope, head, asked, sampling))
    with replier.admitted(id):
        reply = await replier.routed(id, lambda route: replier.reply(route, asked, sampling))
    choices = [_choice(choice, "message" if is_chat else None, first=True) for choice in reply.choices]
    return _json(head | {"choices": choices, "usage": reply.usage})


async def _events(
    replier: Replier, metrics: Metrics, envelope: Envelope, head: Json, asked: Chat | str, sampling: Sampling
) -> AsyncGenerator[bytes, None]:
    async def begin(route: Route) -> tuple[Completion, AsyncGenerator[Completion, None]]:
        chunks = replier.stream(route, asked, sampling)
        if (first := await anext(chunks, None)) is None:
            raise server_failed(route, "its stream was empty")
        return first, chunks

    began, usage, opened = time.perf_counter(), None, set()
    chunk: Completion | None
    with replier.admitted(envelope.model):
        chunk, chunks = await replier.routed(envelope.model, begin)
        metrics.first_token.labels(envelope.model).observe(time.perf_counter() - began)
        async with aclosing(chunks):
            while chunk is not None:
                for choice in chunk.choices:
                    shaped = _choice(choice, "delta" if isinstance(asked, Chat) else None, choice.index not in opened)
                    opened.add(choice.index)
                    yield event(head | {"choices": [shaped]})
                usage, chunk = chunk.usage or usage, await anext(chunks, None)
    if envelope.stream_options and envelope.stream_options.include_usage:
        yield event(head | {"choices": [], "usage": usage})
    yield b"data: [DONE]\n\n"


class _Events(Response):
    """A stream of server-sent events that sends its HTTP status only with the first event.

    A failure before that event is thus an ordinary HTTP error.
    """

    def __init__(self, events: AsyncGenerator[bytes, None]) -> None:
        super().__init__()
        self._events = events

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache")]
        headers.append((b"x-accel-buffering", b"no"))  # for nginx
        async with aclosing(self._events) as events:
            data = await anext(events)
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            while data:
                await send({"type": "http.response.body", "body": data, "more_body": True})
                data = await anext(events, b"")
        await send({"type": "http.response.body"})


def _choice(choice: Choice, holder: str | None, first: bool) -> Json:
    role = {"role": "assistant"} if first else {}
    said = {holder: role | {"content": choice.said}} if holder else {"text": choice.said}
    return {"index": choice.index, **said, "logprobs": None, "finish_reason": choice.finish_reason}


def _card(route: Route) -> Json:
    submission = route.submission
    card = {"id": route.id, "object": "model", "created": 0, "owned_by": submission.developer_uid or "reconciler"}
    return card | {"name": submission.model_name, "task": submission.task, "revision": route.promotion.gate_revision}


def _json(body: Json) -> Response:
    return Response(msgspec.json.encode(body), media_type="application/json")
