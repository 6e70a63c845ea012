"""What is known of a request as it is answered. It ends up in the reply's headers, the metrics and the access log."""

import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

import msgspec

from reconciler.gateway.clock import RequestClock
from reconciler.gateway.key_file import Key
from reconciler.gateway.keys import ANYONE
from reconciler.gateway.routing.counters import Trial

_REQUEST_ID = re.compile(r"[\w.:/=+-]{1,128}", re.ASCII)
_FIELD_NAME = re.compile(r"\w{1,64}", re.ASCII)
_MOST_IGNORED = 20


@dataclass(slots=True)
class Access:
    """One request. `submission` is empty unless the fleet has the one that was asked for. Times are seconds.

    `model` is the route that chose the submission, if one did, and `trial` is set while that has a canary.
    """

    request_id: str = ""
    key: Key = ANYONE
    submission: str = ""
    model: str = ""
    trial: Trial | None = None
    revision: str = ""
    prompt_tokens: int = 0
    completion_tokens: int = 0
    truncated_tokens: int = 0
    ignored_fields: Sequence[str] = ()
    first_token_seconds: float | None = None
    clock: RequestClock = field(default_factory=RequestClock)

    @staticmethod
    def begin(sent_id: str) -> "Access":
        """Keeps the id that a client or a proxy has given the request, if it is fit for a header and a log."""
        return Access(sent_id if _REQUEST_ID.fullmatch(sent_id) else secrets.token_hex(16))

    @property
    def seconds(self) -> float:
        return self.clock.seconds

    def headers(self) -> list[tuple[bytes, bytes]]:
        values = {
            b"x-request-id": self.request_id,
            b"x-submission": self.submission,
            b"x-revision": self.revision,
            b"x-truncated-tokens": self.truncated_tokens,
            b"x-ignored-fields": ", ".join(filter(_FIELD_NAME.fullmatch, self.ignored_fields[:_MOST_IGNORED])),
        }
        return [(name, str(value).encode()) for name, value in values.items() if value]

    def log_line(self, route: str | None, status: int, error: str | None) -> bytes:
        """A line of JSON. It has the route's pattern and not the path, so that no text of the client's gets in."""
        entry = {
            "time": datetime.now(UTC),
            "request_id": self.request_id,
            "key": self.key.name or None,
            "route": route,
            "model": self.model or self.submission or None,
            "submission": self.submission or None,
            "revision": self.revision or None,
            "status": status,
            "error": error,
            "prompt_tokens": self.prompt_tokens,
            "completion_tokens": self.completion_tokens,
            "truncated_tokens": self.truncated_tokens,
            "first_token_seconds": self.first_token_seconds and round(self.first_token_seconds, 4),
            "held_seconds": round(self.clock.held_seconds, 4),
            "seconds": round(self.seconds, 4),
        }
        return msgspec.json.encode(entry) + b"\n"
