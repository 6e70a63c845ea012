"""OpenAI's routes for models, completions and chat completions."""

import asyncio
import secrets
import time
from collections.abc import AsyncGenerator, Container, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace

from fastapi import APIRouter, Request, Response
from msgspec import structs
from msgspec.json import encode
from starlette.types import Receive, Scope, Send

from reconciler.backends.addresses import Target
from reconciler.core.types.routes import Split
from reconciler.gateway.access import Access
from reconciler.gateway.api.admission import admit, require_model
from reconciler.gateway.api.bodies import Envelope, Json, json_response, read_chat, sources_of, take
from reconciler.gateway.api.choices import Choice, Completion, Usage
from reconciler.gateway.api.options import read_options
from reconciler.gateway.api.replying import Prompt, Question, Replier
from reconciler.gateway.api.sampling import Sampling
from reconciler.gateway.errors import Refusal, event
from reconciler.gateway.routing.upstream import server_failed
from reconciler.prompts.body import Chat

MAX_PROMPTS = 64
router = APIRouter(prefix="/v1")


@router.post("/chat/completions")
async def chat_completions(request: Request) -> Response:
    fields, envelope, access = await admit(request)
    return await _answer(request.app.state.replier, fields, envelope, access, [read_chat(fields)])


@router.post("/completions")
async def completions(request: Request) -> Response:
    fields, envelope, access = await admit(request)
    prompts = sources_of(fields, "prompt", MAX_PROMPTS)
    if envelope.stream and len(prompts) > 1:
        raise Refusal(400, "unsupported_parameter", "A stream takes one prompt. Send a request for each.", "prompt")
    return await _answer(request.app.state.replier, fields, envelope, access, prompts)


@router.get("/models")
async def models(request: Request) -> Response:
    table, key = request.app.state.table, request.scope["access"].key
    cards = {id: _card(target, table.sleeps) for id, target in table.targets.items()}
    cards |= {name: _route_card(split, table.targets) for name, split in table.splits.items()}
    return json_response({"object": "list", "data": [cards[id] for id in sorted(cards) if key.may_call(id)]})


@router.get("/models/{id}")
async def model(request: Request, id: str) -> Response:
    table = request.app.state.table
    require_model(request.scope["access"], id)
    split = table.splits.get(id)
    return json_response(_route_card(split, table.targets) if split else _card(await table.serving(id), table.sleeps))


@dataclass
class _Format:
    """Shapes choices as the route that was called has them. `opened` are those whose role has been sent."""

    head: Json
    holder: str | None
    alternatives: int
    opened: set[int]

    def choice(self, choice: Choice) -> Json:
        if self.holder is None:
            return choice.as_text()
        is_first = choice.index not in self.opened
        self.opened.add(choice.index)
        return choice.as_chat(self.holder, with_role=is_first, alternatives=self.alternatives)


async def _answer(
    replier: Replier, fields: Json, envelope: Envelope, access: Access, prompts: Sequence[Prompt]
) -> Response:
    id, is_chat = access.submission, isinstance(prompts[0], Chat)
    question = Question(prompts[0], access, take(fields, Sampling), read_options(fields, is_chat))
    access.ignored_fields = question.options.ignored
    head = {
        "id": f"{'chatcmpl' if is_chat else 'cmpl'}-{secrets.token_hex(16)}",
        "created": int(time.time()),
        "model": envelope.model,
    }
    head["object"] = "text_completion" if not is_chat else "chat.completion" + ".chunk" * bool(envelope.stream)
    holder = ("delta" if envelope.stream else "message") if is_chat else None
    form = _Format(head, holder, question.options.passed.get("top_logprobs", 0), set())
    if envelope.stream:
        return _Events(_events(replier, envelope, form, question))

    async def ask(target: Target) -> Completion:
        if len(prompts) == 1:
            return await replier.reply(target, question)
        tasks = [asyncio.ensure_future(replier.reply(target, replace(question, prompt=each))) for each in prompts]
        try:
            return _joined(await asyncio.gather(*tasks))
        finally:
            for task in tasks:
                task.cancel()

    with replier.dispatcher.admitted(id):
        reply = await replier.routed(id, access, ask)
    return json_response(head | {"choices": list(map(form.choice, reply.choices)), "usage": reply.usage})


def _joined(replies: Sequence[Completion]) -> Completion:
    """The replies to several prompts as one response, with their choices in order."""
    choices = (choice for reply in replies for choice in reply.choices)
    usages = [reply.usage for reply in replies if reply.usage]
    read, written = sum(each.prompt_tokens or 0 for each in usages), sum(each.completion_tokens or 0 for each in usages)
    return Completion(
        [structs.replace(each, index=at) for at, each in enumerate(choices)], Usage(read, written, read + written)
    )


async def _events(
    replier: Replier, envelope: Envelope, form: _Format, question: Question
) -> AsyncGenerator[bytes, None]:
    """The events of a stream. Those that came from the server together go to the client together."""

    async def begin(target: Target) -> tuple[list[Completion], AsyncGenerator[list[Completion], None]]:
        batches = replier.stream(target, question)
        if (first := await anext(batches, None)) is None:
            raise server_failed(target, "its stream was empty")
        return first, batches

    # Every event starts alike, so that part is encoded once.
    opening, usage = event(form.head).removesuffix(b"}\n\n") + b',"choices":[', None
    batch: list[Completion] | None
    with replier.dispatcher.admitted(question.access.submission):
        batch, batches = await replier.routed(question.access.submission, question.access, begin)
        question.access.first_token_seconds = question.access.seconds
        async with aclosing(batches):
            while batch is not None:
                parts: list[bytes] = []
                for chunk in batch:
                    usage = chunk.usage or usage
                    for choice in chunk.choices:
                        parts += (opening, encode(form.choice(choice)), b"]}\n\n")
                if parts:
                    yield b"".join(parts)
                batch = await anext(batches, None)
    wants_usage = envelope.stream_options and envelope.stream_options.include_usage
    yield (event(form.head | {"choices": [], "usage": usage}) if wants_usage else b"") + b"data: [DONE]\n\n"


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


def _card(target: Target, sleeps: Container[str]) -> Json:
    submission = target.submission
    card = {"id": target.id, "object": "model", "created": 0, "owned_by": submission.developer_uid or "reconciler"}
    card |= {"name": submission.model_name, "task": submission.task, "revision": target.promotion.gate_revision}
    return card | {"max_model_len": submission.tokens, "asleep": target.workload in sleeps}


def _route_card(split: Split, targets: Mapping[str, Target]) -> Json:
    """A route is listed with the least context of its targets, which holds whichever answers."""
    files = [targets[id].submission for id in split.weights if id in targets]
    card = {"id": split.name, "object": "model", "created": 0, "owned_by": "reconciler", "name": split.name}
    card |= {"task": files[0].task if files else None, "revision": None, "targets": split.weights}
    return card | {"max_model_len": min((each.tokens for each in files), default=None)}
