"""Authentication: by API key, or by a sign-in cookie for the dashboard and for battles."""

import hmac
import time
from collections.abc import Callable, Sequence

from starlette.requests import HTTPConnection

from reconciler.gateway.errors import Refusal

COOKIE = "reconciler_dashboard"
COOKIE_SECONDS = 7 * 86_400


def is_dashboard(path: str) -> bool:
    return f"{path}/".startswith("/dashboard/")


def wrong_key() -> Refusal:
    return Refusal(401, "invalid_api_key", "The API key is missing or wrong. Send it as `Authorization: Bearer KEY`.")


class Keys:
    """Checks API keys, and issues and checks sign-in cookies.

    A cookie is its expiry time, signed with an API key. So any replica can check it, and removing the key revokes it.
    """

    def __init__(self, keys: Sequence[str], clock: Callable[[], float] = time.time) -> None:
        self._keys, self._clock = [key.encode() for key in keys], clock

    @property
    def required(self) -> bool:
        return bool(self._keys)

    def admit(self, request: HTTPConnection) -> None:
        """Raises a `Refusal` if a required key or cookie is missing, or if a cross-origin write has no key."""
        if self._sent(request):
            return
        path = request.scope["path"]
        for_browsers = is_dashboard(path) or f"{path}/".startswith("/v1/battles/")
        if self.required and not (for_browsers and self._has_cookie(request)):
            raise wrong_key()
        if for_browsers and request.scope["method"] not in ("GET", "HEAD") and _is_cross_origin(request):
            raise Refusal(403, "cross_origin", "A page from another origin must send an API key.")

    def cookie_for(self, request: HTTPConnection) -> str:
        """Issues a sign-in cookie. The request must carry a key, or a cookie could renew itself for ever."""
        if (key := self._sent(request)) is None:
            raise wrong_key()
        return _signed(key, str(int(self._clock()) + COOKIE_SECONDS))

    def _sent(self, request: HTTPConnection) -> bytes | None:
        scheme, _, sent = request.headers.get("authorization", "").encode("latin-1").partition(b" ")
        known = [key for key in self._keys if hmac.compare_digest(sent.strip(), key)]
        return known[0] if known and scheme.lower() == b"bearer" else None

    def _has_cookie(self, request: HTTPConnection) -> bool:
        cookie = request.cookies.get(COOKIE, "")
        expiry = cookie.partition(".")[0]
        genuine = any(hmac.compare_digest(cookie.encode(), _signed(key, expiry).encode()) for key in self._keys)
        return genuine and int(expiry) > self._clock()


def _signed(key: bytes, expiry: str) -> str:
    return f"{expiry}.{hmac.digest(key, f'{COOKIE} {expiry}'.encode(), 'sha256').hex()}"


def _is_cross_origin(request: HTTPConnection) -> bool:
    """Whether a browser sent the request from another origin.

    SameSite is not enough, since it lets in other ports and sibling domains. Over plain HTTP a browser sends only
    Origin, not Sec-Fetch-Site.
    """
    if site := request.headers.get("sec-fetch-site"):
        return site != "same-origin"
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")
