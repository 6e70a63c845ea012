"""The dashboard's two HTML pages, with a Content Security Policy that lets nothing else load or run."""

import base64
import hashlib
from functools import cache
from pathlib import Path

from fastapi.responses import HTMLResponse
from starlette.requests import HTTPConnection

from reconciler.gateway.keys import is_dashboard

STATIC = Path(__file__).with_name("static")
HEADERS = {"Cache-Control": "private, no-cache", "X-Content-Type-Options": "nosniff", "Referrer-Policy": "same-origin"}


def wants_page(request: HTTPConnection) -> bool:
    """Whether a browser is opening an address of the dashboard, and so should get any error as a page."""
    return is_dashboard(request.scope["path"]) and "text/html" in request.headers.get("accept", "")


def dashboard_page(status: int = 200) -> HTMLResponse:
    return HTMLResponse(_text("index.html"), status, _headers("'self'", "'self'"))


def sign_in_page() -> HTMLResponse:
    """The sign-in page, with its script and style inlined, since the static files need a key."""
    script, style = _text("sign-in.js"), _text("base.css")
    page = _text("sign-in.html").replace("<style>", f"<style>{style}").replace("</script>", f"{script}</script>")
    return HTMLResponse(page, 401, _headers(_hashed(script), _hashed(style)) | {"WWW-Authenticate": "Bearer"})


def _headers(script: str, style: str) -> dict[str, str]:
    policy = (
        f"default-src 'none'; script-src {script}; style-src {style}; img-src 'self' data:; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    )
    return HEADERS | {"Content-Security-Policy": policy}


def _hashed(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


@cache
def _text(name: str) -> str:
    return (STATIC / name).read_text(encoding="utf-8")
