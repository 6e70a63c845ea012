"""The HTTP routes, and errors in vLLM's shape."""

import argparse
import asyncio
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, suppress
from functools import partial
from http import HTTPStatus
from typing import TypeVar

import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from reconciler.engine.api.adapters import Adapters, InvalidInput, LoadRequest, UnloadRequest
from reconciler.engine.api.classifying import ClassifyRequest, classify_reply, pooling_inputs, scores
from reconciler.engine.api.embedding import EmbeddingRequest, check_dimensions, embedding, embedding_reply
from reconciler.engine.api.middleware import add_middleware
from reconciler.engine.api.replies import ChatReply, CompletionReply, Json, Reply
from reconciler.engine.api.requests import (
    ChatRequest,
    CompletionRequest,
    Malformed,
    R,
    Refusal,
    Sampling,
    parse_request,
)
from reconciler.engine.api.tokenizing import DetokenizeRequest, TokenizeRequest, detokenize, tokenize
from reconciler.engine.generation import Piece
from reconciler.engine.model import Adapter, Model
from reconciler.engine.prompts import Prompt, chat_prompts, completion_prompts
from reconciler.engine.scheduler import Scheduler

ERROR_TYPES = {400: "BadRequestError", 404: "NotFoundError", 500: "InternalServerError"}

S = TypeVar("S", bound=Sampling)


def create_app(model: Model, flags: argparse.Namespace) -> FastAPI:
    app = FastAPI(openapi_url=None)
    scheduler = Scheduler(model, flags)
    adapters = Adapters(flags, scheduler.preload)
    names: list[str] = flags.served_model_name
    card = {
        "object": "model",
        "created": int(time.time()),
        "owned_by": "reconciler",
        "root": flags.model,
        "parent": None,
        "max_model_len": model.context,
    }

    @app.get("/health")
    async def health() -> Response:
        return Response()

    @app.get("/v1/models")
    async def models() -> Response:
        cards = [{"id": name} | card for name in names]
        of_adapter = card | {"parent": names[0], "max_model_len": None}
        cards += [{"id": name} | of_adapter | {"root": each.path} for name, each in adapters.known.items()]
        return JSONResponse({"object": "list", "data": cards})

    @app.post("/tokenize")
    async def tokens(http: Request) -> Response:
        request, _ = await read(http, TokenizeRequest)
        return JSONResponse(await asyncio.to_thread(tokenize, model, request))

    @app.post("/detokenize")
    async def text(http: Request) -> Response:
        request, _ = await read(http, DetokenizeRequest)
        return JSONResponse(await asyncio.to_thread(detokenize, model, request))

    async def load_adapter(http: Request) -> Response:
        return Response(await adapters.load(parse_request(await http.body(), LoadRequest, {})))

    async def unload_adapter(http: Request) -> Response:
        return Response(adapters.unload(parse_request(await http.body(), UnloadRequest, {})))

    if adapters.may_change:
        app.post("/v1/load_lora_adapter")(load_adapter)
        app.post("/v1/unload_lora_adapter")(unload_adapter)

    async def pooled(
        http: Request, adapter: Adapter | None, run: Callable[[list[int]], list[float]], inputs: list[list[int]]
    ) -> list[list[float]]:
        try:
            return await scheduler.pool(adapter, run, inputs, http.is_disconnected)
        except ConnectionAbortedError as error:
            raise ClientDisconnect from error
        except Exception as error:  # Torch has no error type of its own.
            doing = "classifying" if model.classifies else "embedding"
            raise Refusal(f"{doing} failed ({type(error).__name__}: {error})", status=500) from error

    async def classify(http: Request) -> Response:
        request, adapter = await read(http, ClassifyRequest)
        inputs = await asyncio.to_thread(pooling_inputs, model, request)
        rows = await pooled(http, adapter, partial(scores, model, request.use_activation), inputs)
        return JSONResponse(classify_reply(model, names[0], inputs, rows))

    async def embeddings(http: Request) -> Response:
        request, adapter = await read(http, EmbeddingRequest)
        check_dimensions(model, request)
        inputs = await asyncio.to_thread(pooling_inputs, model, request)
        rows = await pooled(http, adapter, partial(embedding, model, request), inputs)
        return JSONResponse(embedding_reply(names[0], request, inputs, rows))

    async def completions(http: Request) -> Response:
        return await answer(http, CompletionRequest, completion_prompts, CompletionReply)

    async def chat_completions(http: Request) -> Response:
        return await answer(http, ChatRequest, partial(chat_prompts, flags), ChatReply)

    if model.classifies:
        app.post("/classify")(classify)
    elif model.pooler:
        app.post("/v1/embeddings")(embeddings)
    else:
        app.post("/v1/completions")(completions)
        app.post("/v1/chat/completions")(chat_completions)

    async def read(http: Request, kind: type[R]) -> tuple[R, Adapter | None]:
        request = parse_request(await http.body(), kind, model.sampling_defaults)
        return request, await adapters.find(request.model)

    async def answer(
        http: Request, kind: type[S], to_prompts: Callable[[Model, S], list[Prompt]], shape: type[Reply]
    ) -> Response:
        request, adapter = await read(http, kind)
        prompts = await asyncio.to_thread(to_prompts, model, request)
        reply = shape(model, adapter.name if adapter else names[0], request, prompts)
        pieces = _generated(http, scheduler, adapter, reply)
        if request.stream:
            return StreamingResponse(_events(reply, pieces), media_type="text/event-stream")
        async for _ in pieces:
            pass
        return JSONResponse(reply.whole())

    @app.exception_handler(Refusal)
    async def refused(_: Request, refusal: Refusal) -> Response:
        return JSONResponse(_error(refusal), refusal.status)

    @app.exception_handler(HTTPException)
    async def no_route(http: Request, error: HTTPException) -> Response:
        return await refused(http, Refusal(error.detail, status=error.status_code))

    @app.exception_handler(ClientDisconnect)
    async def client_left(*_: object) -> Response:
        return Response(status_code=499)

    for path in flags.middleware:
        add_middleware(app, path)
    return app


async def _generated(
    http: Request, scheduler: Scheduler, adapter: Adapter | None, reply: Reply
) -> AsyncIterator[Piece]:
    """Yields pieces and adds them to `reply` while the client stays connected, then logs the outcome."""
    began, outcome = time.monotonic(), "cancelled"
    try:
        async with aclosing(scheduler.run(adapter, reply.request, reply.prompts, http.is_disconnected)) as pieces:
            async for piece in pieces:
                reply.add(piece)
                yield piece
        outcome = "answered"
    except ConnectionAbortedError as error:
        raise ClientDisconnect from error
    except Exception as error:  # Torch has no error type of its own, and one request must not end the rest.
        outcome = f"failed ({type(error).__name__}: {error})"
        raise Refusal(f"generation {outcome}", status=500) from error
    finally:
        usage = reply.usage()
        print(
            f"{http.url.path} {outcome}: {usage['prompt_tokens']} tokens in, {usage['completion_tokens']} out, "
            f"{time.monotonic() - began:.2f} s",
            file=sys.stderr,
        )


async def _events(reply: Reply, pieces: AsyncIterator[Piece]) -> AsyncIterator[bytes]:
    with suppress(ClientDisconnect):
        try:
            async for piece in pieces:
                for chunk in reply.chunks(piece):
                    yield _event(chunk)
            if reply.request.stream_options and reply.request.stream_options.include_usage:
                yield _event(reply.usage_chunk())
        except Refusal as refusal:
            yield _event(_error(refusal))
        yield b"data: [DONE]\n\n"


def _event(data: Json) -> bytes:
    return b"data: " + msgspec.json.encode(data) + b"\n\n"


def _error(refusal: Refusal) -> Json:
    phrase = HTTPStatus(refusal.status).phrase
    by_class: dict[type[Refusal], str] = {Malformed: phrase, InvalidInput: "InvalidUserInput"}
    kind = by_class.get(type(refusal)) or ERROR_TYPES.get(refusal.status, phrase)
    return {"error": {"message": str(refusal), "type": kind, "param": refusal.param, "code": refusal.status}}
