"""How to reach a server: its URL, its credentials, and the proxy and certificates that the environment names."""

import base64
import ipaddress
import ssl
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from urllib.parse import SplitResult, unquote_to_bytes, urlsplit
from urllib.request import getproxies, proxy_bypass

from reconciler.faults import CannotRun


@dataclass(frozen=True)
class Endpoint:
    """A server's address. `url` has no user or password, so it is safe to print."""

    url: str
    authorization: str | None = field(repr=False)
    proxy: str | None = field(repr=False)
    tls: ssl.SSLContext | None


def endpoint_of(url: str, api_key: str | None) -> Endpoint:
    """Resolves `url` against the environment. A user and password in it take the place of `api_key`."""
    if api_key and not (api_key.isascii() and api_key.isprintable()):
        raise CannotRun("OPENAI_API_KEY holds characters that no key has. Set it again.")
    parts = urlsplit(url)
    authorization = f"Bearer {api_key}" if api_key else None
    if parts.username or parts.password:
        pair = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
        authorization = f"Basic {base64.b64encode(pair).decode()}"
    parts = parts._replace(netloc=parts.netloc.rpartition("@")[2])
    proxy = _proxy_for(parts)
    uses_tls = parts.scheme == "https" or (proxy or "").startswith("https:")
    return Endpoint(parts.geturl().rstrip("/"), authorization, proxy, _tls_context() if uses_tls else None)


def split_http_url(url: str) -> SplitResult:
    """Splits a URL, whose scheme is http if it names none. Raises ValueError unless it can be connected to."""
    parts = urlsplit(url if "://" in url else f"http://{url}")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or not url.isprintable():
        raise ValueError("it needs http or https, a host, and a port up to 65535")
    return parts


def _proxy_for(server: SplitResult) -> str | None:
    """Picks the proxy once. aiohttp would read the variables in a thread for each request, and skips ALL_PROXY."""
    host = server.hostname or ""
    if _is_loopback(host):
        return None
    proxies = getproxies()
    proxy = proxies.get(server.scheme) or proxies.get("all")
    # Only with its port does a host match `host:port` in NO_PROXY, and only without brackets an IPv6 address.
    if not proxy or proxy_bypass(server.netloc) or (":" in host and proxy_bypass(host)):
        return None
    try:
        return split_http_url(proxy).geturl()
    except ValueError as error:
        raise CannotRun(f"cannot use the proxy in HTTP_PROXY, HTTPS_PROXY or ALL_PROXY: {error}") from error


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        address = ipaddress.ip_address(host)
        return address.is_loopback or address.is_unspecified
    return host.rstrip(".").rpartition(".")[2] == "localhost"


@cache
def _tls_context() -> ssl.SSLContext:
    """Loads the certificates that the Hub's client trusts: SSL_CERT_FILE, else SSL_CERT_DIR, else the system's."""
    # Both the import and the loading are slow, and plain HTTP needs neither.
    import httpx2

    try:
        return httpx2.create_ssl_context()
    except OSError as error:
        raise CannotRun(f"cannot load the certificates in SSL_CERT_FILE: {error}. Correct or unset it.") from error
