"""Authentication: by API key, or by a sign-in cookie for the dashboard and for battles."""

import hmac
import math
import time
from collections.abc import Callable, Sequence

from starlette.requests import HTTPConnection

from reconciler.gateway.errors import Refusal
from reconciler.gateway.key_file import Key, KeyFile

COOKIE = "reconciler_dashboard"
COOKIE_SECONDS = 7 * 86_400
# The name of every key in RECONCILER_API_KEYS.
PLAIN_KEY_NAME = "default"
# Who calls where no key is needed, or before the key is known.
ANYONE = Key("", "", vote=True, dashboard=True)


def is_dashboard(path: str) -> bool:
    return f"{path}/".startswith("/dashboard/")


def wrong_key() -> Refusal:
    return Refusal(401, "invalid_api_key", "The API key is missing or wrong. Send it as `Authorization: Bearer KEY`.")


class Keys:
    """Checks API keys with their rights and rates, and issues and checks sign-in cookies.

    A cookie is its expiry time, signed with an API key. So any replica can check it, and removing the key revokes it.
    """

    def __init__(
        self, keys: Sequence[str], clock: Callable[[], float] = time.time, file: KeyFile | None = None
    ) -> None:
        self._plain = tuple(Key(PLAIN_KEY_NAME, key, vote=True, dashboard=True) for key in keys)
        self._clock, self._file = clock, file
        # By name: the requests that a key has left, and when that was.
        self._allowances: dict[str, tuple[float, float]] = {}

    @property
    def required(self) -> bool:
        return bool(self._plain or self._file)

    @property
    def is_stale(self) -> bool:
        return self._file is not None and self._file.problem is not None

    def identify(self, request: HTTPConnection) -> Key:
        """Raises a `Refusal` if a required key or cookie is missing, or if a cross-origin write has no key."""
        if key := self._sent(request):
            return key
        path = request.scope["path"]
        for_browsers = is_dashboard(path) or _is_battle(path)
        key = ANYONE if not self.required else self._of_cookie(request) if for_browsers else None
        if key is None:
            raise wrong_key()
        if for_browsers and request.scope["method"] not in ("GET", "HEAD") and _is_cross_origin(request):
            raise Refusal(403, "cross_origin", "A page from another origin must send an API key.")
        return key

    def spend(self, key: Key) -> None:
        """Takes one request from a key's allowance, which fills at its rate up to a minute's worth."""
        if (rate := key.requests_per_minute) is None:
            return
        now = self._clock()
        left, at = self._allowances.get(key.name, (rate, now))
        if (left := min(rate, left + max(now - at, 0) * rate / 60)) < 1:
            message = f'The key "{key.name}" may make {rate:,} requests a minute. Try again later.'
            raise Refusal(429, "rate_limit_exceeded", message, retry_after=math.ceil((1 - left) * 60 / rate))
        self._allowances[key.name] = left - 1, now

    def cookie_for(self, request: HTTPConnection) -> str:
        """Issues a sign-in cookie. The request must carry a key, or a cookie could renew itself for ever."""
        if (key := self._sent(request)) is None:
            raise wrong_key()
        return _signed(key, str(int(self._clock()) + COOKIE_SECONDS))

    def _all(self) -> tuple[Key, ...]:
        return self._file.keys + self._plain if self._file else self._plain

    def _sent(self, request: HTTPConnection) -> Key | None:
        scheme, _, sent = request.headers.get("authorization", "").encode("latin-1").partition(b" ")
        known = [key for key in self._all() if hmac.compare_digest(sent.strip(), key.key.encode())]
        return known[0] if known and scheme.lower() == b"bearer" else None

    def _of_cookie(self, request: HTTPConnection) -> Key | None:
        cookie = request.cookies.get(COOKIE, "")
        expiry = cookie.partition(".")[0]
        signers = [key for key in self._all() if hmac.compare_digest(cookie.encode(), _signed(key, expiry).encode())]
        return signers[0] if signers and int(expiry) > self._clock() else None


def require_right(key: Key, path: str) -> None:
    """The metrics show every key's use, so they go with the dashboard."""
    right = "dashboard" if is_dashboard(path) or path == "/metrics" else "vote" if _is_battle(path) else None
    if right and not getattr(key, right) and path != "/dashboard/sign-out":
        raise Refusal(403, "not_allowed", f'The key "{key.name}" does not have {right}: true in the file of keys.')


def _is_battle(path: str) -> bool:
    return f"{path}/".startswith("/v1/battles/")


def _signed(key: Key, expiry: str) -> str:
    return f"{expiry}.{hmac.digest(key.key.encode(), f'{COOKIE} {expiry}'.encode(), 'sha256').hex()}"


def _is_cross_origin(request: HTTPConnection) -> bool:
    """Whether a browser sent the request from another origin.

    SameSite is not enough, since it lets in other ports and sibling domains. Over plain HTTP a browser sends only
    Origin, not Sec-Fetch-Site.
    """
    if site := request.headers.get("sec-fetch-site"):
        return site != "same-origin"
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")
