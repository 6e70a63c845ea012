"""Error responses in OpenAI's format."""

from typing import Any

import msgspec
from fastapi import Response

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class Refusal(Exception):
    """An error response to a request. `code` is a stable identifier for programs."""

    def __init__(self, status: int, code: str, message: str, param: str | None = None, retry_after: int = 1) -> None:
        super().__init__(message)
        self.status, self.code, self.param, self.retry_after = status, code, param, retry_after

    @property
    def body(self) -> dict[str, Any]:
        kind = _TYPES.get(self.status, "invalid_request_error" if self.status < 500 else "server_error")
        return {"error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}}

    def response(self) -> Response:
        headers = {"Retry-After": str(self.retry_after)} if self.status in (429, 503) else {}
        headers |= {"WWW-Authenticate": "Bearer"} if self.status == 401 else {}
        return Response(msgspec.json.encode(self.body), self.status, headers, "application/json")


class Unreachable(Refusal):
    """The workload could not be reached, so a retry, perhaps on a newer route, may work."""

    def __init__(self, id: str, cause: str) -> None:
        advice = f"Try again, or see `reconciler status {id}`."
        super().__init__(503, "model_unavailable", f'The server of "{id}" does not answer ({cause}). {advice}')


class AdapterMissing(Unreachable):
    """The workload answers, but has not had the submission's adapter for as long as a replica may take to copy it."""


class Asleep(Refusal):
    """The workload sleeps or is waking, and the request cannot wait for it."""

    def __init__(self, code: str, message: str, retry_after: int) -> None:
        super().__init__(503, code, message, retry_after=retry_after)


def event(data: object) -> bytes:
    """Encodes `data` as one server-sent event."""
    return b"data: " + msgspec.json.encode(data) + b"\n\n"
