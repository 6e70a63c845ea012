"""The client's requests and their outcomes, free of any HTTP library."""

from dataclasses import dataclass
from typing import Any, Literal

_EXCERPT_CHARACTERS = 400


@dataclass(frozen=True)
class Request:
    """A POST of `body` as JSON, or a GET if there is none."""

    path: str
    body: dict[str, Any] | None = None
    max_reply_bytes: int = 8 << 20


@dataclass(frozen=True)
class StreamStats:
    """What a streamed completion showed: the seconds to its first token, and its number of tokens."""

    first_token: float
    tokens: int


@dataclass(frozen=True)
class Response:
    """A complete response with status 200. A streamed one has `stream` and no `content`."""

    seconds: float
    content: bytes
    stream: StreamStats | None = None


@dataclass(frozen=True)
class RequestError:
    """The outcome of a request that brought no usable response. It is returned, not raised."""

    kind: Literal["unreachable", "error", "timeout", "malformed"]
    evidence: str
    status: int | None = None

    @property
    def refused(self) -> bool:
        """Whether the server objects to what the request holds."""
        return self.status in (400, 413, 422)


def excerpt(text: str) -> str:
    """The start of a server's text, on one line and safe to print."""
    printable = "".join(c if c.isprintable() else " " for c in text[:_EXCERPT_CHARACTERS])
    return " ".join(printable.split()) + ("..." if len(text) > _EXCERPT_CHARACTERS else "")
