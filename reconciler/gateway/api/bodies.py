"""Parses and validates the bodies of requests, and encodes those of responses."""

import re
from typing import Any, TypeVar

import msgspec
from fastapi import Response
from msgspec import Struct

from reconciler.gateway.errors import Refusal
from reconciler.prompts.body import Chat

Json = dict[str, Any]
T = TypeVar("T")


class StreamOptions(Struct):
    """The `stream_options` of a request."""

    include_usage: bool | None = None


class Envelope(Struct):
    """The fields that say which model a request is for, and whether to stream the response."""

    model: str
    stream: bool | None = None
    stream_options: StreamOptions | None = None


def read_object(body: bytes) -> Json:
    try:
        return msgspec.json.decode(body, type=Json)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise Refusal(400, "invalid_json", f"The body must be a JSON object: {error}.") from None


def read_chat(fields: Json) -> Chat:
    if not (chat := take(fields, Chat)).messages:
        raise Refusal(400, "invalid_request", "messages is empty. Send at least one.", "messages")
    return chat


def sources_of(fields: Json, name: str, most: int) -> list[str | list[int]]:
    """A request's `prompt` or `input` as a list, each item of which is a text or a list of token ids."""

    def is_tokens(value: object) -> bool:
        return isinstance(value, list) and all(type(token) is int for token in value)

    given = fields.get(name)
    sources = given if isinstance(given, list) and not is_tokens(given) else [given]
    if not all(source and (isinstance(source, str) or is_tokens(source)) for source in sources):
        message = f"{name} must be a text, token ids, or a list of either, and none may be empty."
        raise Refusal(400, "invalid_request", message, name)
    if len(sources) > most:
        raise Refusal(400, "invalid_request", f"{name} has {len(sources):,} items. Send at most {most:,}.", name)
    return sources  # type: ignore[return-value]


def json_response(body: object) -> Response:
    return Response(msgspec.json.encode(body), media_type="application/json")


def take(fields: Json, shape: type[T]) -> T:
    """Validates the fields that `shape` declares, ignoring the rest. An invalid field becomes a 400."""
    try:
        return msgspec.convert(fields, shape)
    except msgspec.ValidationError as error:
        named = re.search(r"`\$\.(\w+)", str(error)) or re.search(r"field `(\w+)`", str(error))
        raise Refusal(400, "invalid_request", f"Invalid request: {error}.", named and named[1]) from None
