"""One JSON request to a receiver. Its errors become our outcomes, and never quote the URL, which may be a secret."""

from collections.abc import Mapping

import httpx2

from reconciler.faults import Outage, Terminal
from reconciler.notify.outbox import Throttled

TIMEOUT_SECONDS = 10
MAX_THROTTLE_SECONDS = 3600


def post(url: str, body: object, advice: str, headers: Mapping[str, str] | None = None) -> None:
    call("POST", url, body, advice, headers)


def call(method: str, url: str, body: object, advice: str, headers: Mapping[str, str] | None = None) -> bytes:
    """Sends `body` as JSON, and returns the reply. Raises Outage if a retry may help, else Terminal with `advice`."""
    try:
        response = httpx2.request(method, url, json=body, headers=headers, timeout=TIMEOUT_SECONDS)
    except (httpx2.InvalidURL, httpx2.UnsupportedProtocol, httpx2.LocalProtocolError, UnicodeError):
        raise Terminal("ReceiverRefused", f"the URL or the token is malformed. {advice}") from None
    except httpx2.HTTPError as error:
        raise Outage("ReceiverDown", f"no answer ({type(error).__name__})") from None
    status, wait = response.status_code, response.headers.get("Retry-After", "")
    # GitHub also says 403 for a rate limit.
    if status == 429 or (status == 403 and (wait or "rate limit" in response.text)):
        raise Throttled("it limits our rate", min(int(wait), MAX_THROTTLE_SECONDS) if wait.isdecimal() else 60)
    if status >= 500:
        raise Outage("ReceiverDown", f"it answers HTTP {status}")
    if not response.is_success:
        raise Terminal(
            "ReceiverRefused", f"it answers HTTP {status}: {' '.join(response.text.split())[:200]}. {advice}"
        )
    return response.content
