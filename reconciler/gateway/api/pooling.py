"""The routes of models that write no text: vLLM's /classify, and OpenAI's /v1/embeddings."""

from collections.abc import Awaitable, Callable
from typing import Annotated

import msgspec
from fastapi import APIRouter, Request, Response
from msgspec import Meta, Struct

from reconciler.backends.addresses import Target
from reconciler.gateway.access import Access
from reconciler.gateway.api.admission import admit, require_task
from reconciler.gateway.api.bodies import Json, json_response, sources_of, take
from reconciler.gateway.api.choices import Usage
from reconciler.gateway.api.replying import Replier
from reconciler.gateway.api.window import Window
from reconciler.gateway.errors import Refusal
from reconciler.prompts import starts_with_bos

MAX_EMBEDDING_INPUTS = 2048
_FOR_EMBEDDINGS = (
    *("encoding_format", "dimensions", "embed_dtype", "endianness", "use_activation"),
    *("add_special_tokens", "truncation_side", "cache_salt"),
)
router = APIRouter()


class _Texts(Struct):
    input: str | Annotated[list[str], Meta(min_length=1, max_length=256)]
    use_activation: bool = True


class _Limit(Struct):
    truncate_prompt_tokens: Annotated[int, Meta(ge=-1)] | None = None


class _Result(Struct):
    """A pooling model's response. Its data is passed on unread."""

    data: msgspec.Raw
    id: str | None = None
    object: str = "list"
    created: int | None = None
    model: str | None = None
    usage: Usage | None = None


@router.post("/classify")
async def classify(request: Request) -> Response:
    replier: Replier = request.app.state.replier
    fields, envelope, access = await admit(request)
    inputs = take(fields, _Texts)
    access.ignored_fields = _others(fields, "use_activation")

    async def ask(target: Target) -> _Result:
        require_task(target.submission, "classify")
        window = _window(target, replier, fields)
        texts = [
            await window.text(text) for text in ([inputs.input] if isinstance(inputs.input, str) else inputs.input)
        ]
        access.truncated_tokens = window.cut
        body = {"input": texts, "use_activation": inputs.use_activation}
        body["add_special_tokens"] = not any(map(starts_with_bos, texts))
        return await replier.upstream.post(target, "/classify", body, _Result)

    return await _answer(replier, envelope.model, access, ask)


@router.post("/v1/embeddings")
async def embeddings(request: Request) -> Response:
    replier: Replier = request.app.state.replier
    fields, envelope, access = await admit(request)
    if "messages" in fields:
        raise Refusal(400, "unsupported_parameter", "The gateway embeds no messages. Send input.", "messages")
    sources = sources_of(fields, "input", MAX_EMBEDDING_INPUTS)
    passed = {name: fields[name] for name in _FOR_EMBEDDINGS if fields.get(name) is not None}
    access.ignored_fields = _others(fields, *_FOR_EMBEDDINGS)

    async def ask(target: Target) -> _Result:
        require_task(target.submission, "embed")
        window = _window(target, replier, fields)
        # The server keeps an input's start and its closing token, as sentence-transformers does.
        for source in sources:
            await window.cut_by_server(source)
        access.truncated_tokens = window.cut
        body = passed | {"input": sources, "truncate_prompt_tokens": window.limit}
        return await replier.upstream.post(target, "/v1/embeddings", body, _Result)

    return await _answer(replier, envelope.model, access, ask)


async def _answer(
    replier: Replier, model: str, access: Access, ask: Callable[[Target], Awaitable[_Result]]
) -> Response:
    with replier.dispatcher.admitted(access.submission):
        result = await replier.routed(access.submission, access, ask)
    replier.count(access, result.usage)
    return json_response(msgspec.structs.replace(result, model=model))


def _window(target: Target, replier: Replier, fields: Json) -> Window:
    asked = take(fields, _Limit).truncate_prompt_tokens
    return Window(target, replier.counting, target.submission.tokens if asked == -1 else asked or None)


def _others(fields: Json, *read: str) -> list[str]:
    return [name for name in fields if name not in ("model", "input", "user", "truncate_prompt_tokens", *read)]
