"""Parses and validates the bodies of requests."""

import re
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from reconciler.gateway.errors import Refusal

# Unknown fields are ignored, but ignoring these would give a wrong answer.
UNSUPPORTED = ("tools", "functions", "response_format", "logprobs", "logit_bias", "echo", "suffix", "audio")
T = TypeVar("T")


class StreamOptions(Struct):
    """The `stream_options` of a request."""

    include_usage: bool | None = None


class Envelope(Struct):
    """The fields that say which model a request is for, and whether to stream the response."""

    model: str
    stream: bool | None = None
    stream_options: StreamOptions | None = None


class RawPrompt(Struct):
    """The prompt of a request to `/v1/completions`."""

    prompt: Annotated[str, Meta(min_length=1)]


class Inputs(Struct):
    """The fields of a request to `/classify`."""

    input: str | Annotated[list[str], Meta(min_length=1, max_length=256)]
    use_activation: bool = True


def read_object(body: bytes) -> dict[str, Any]:
    """Decodes a body as a JSON object, and refuses fields that the gateway does not support."""
    try:
        fields = msgspec.json.decode(body, type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise Refusal(400, "invalid_json", f"The body must be a JSON object: {error}.") from None
    for name in UNSUPPORTED:
        if fields.get(name) and fields[name] != {"type": "text"}:
            raise Refusal(400, "unsupported_parameter", f"The gateway does not support {name}. Leave it out.", name)
    return fields


def take(fields: dict[str, Any], shape: type[T]) -> T:
    """Validates the fields that `shape` declares, ignoring the rest. An invalid field becomes a 400."""
    try:
        return msgspec.convert(fields, shape)
    except msgspec.ValidationError as error:
        named = re.search(r"`\$\.(\w+)", str(error)) or re.search(r"field `(\w+)`", str(error))
        raise Refusal(400, "invalid_request", f"Invalid request: {error}.", named and named[1]) from None
