import hmac
import http.client
import threading
from contextlib import ExitStack, closing

import pytest

from reconciler.controller.endpoints.health import Health
from reconciler.controller.endpoints.server import serving
from reconciler.controller.endpoints.webhook import BURST, MAX_BYTES, SIGNATURE, Webhook

# The example in GitHub's documentation.
SECRET, BODY = b"It's a Secret to Everybody", b"Hello, World!"
SIGNED = {SIGNATURE: "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"}
FORGED = {SIGNATURE: "sha256=" + hmac.new(b"another", BODY, "sha256").hexdigest()}


@pytest.fixture
def listen():
    with ExitStack() as stack:
        yield lambda webhook: stack.enter_context(serving("127.0.0.1", 0, Health(), webhook))


def post(port, headers, body=BODY):
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST", "/webhook", body, headers)
        return connection.getresponse().status


def test_only_a_signed_call_of_a_sane_size_is_a_hint(listen):
    hints = []
    port = listen(Webhook(SECRET, lambda: hints.append(1)))
    assert [post(port, headers) for headers in ({}, FORGED, {SIGNATURE: "sha256=\xe9"})] == [401] * 3
    assert post(port, SIGNED, b"Hello, World?") == 401
    assert post(port, SIGNED | {"Content-Length": str(MAX_BYTES + 1)}, b"") == 413
    assert post(port, SIGNED | {"Content-Length": "-1"}, b"") == 411
    assert not hints
    assert (post(port, SIGNED), hints) == (202, [1])


def test_without_a_secret_there_is_no_webhook(listen):
    assert post(listen(None), SIGNED) == 404


def test_calls_are_limited_and_forged_ones_do_not_shut_out_signed_ones(listen):
    now = [0.0]
    port = listen(Webhook(SECRET, lambda: None, clock=lambda: now[0]))
    assert [post(port, FORGED) for _ in range(BURST + 1)] == [401] * BURST + [429]
    assert [post(port, SIGNED) for _ in range(BURST + 1)] == [202] * BURST + [429]
    now[0] += 1
    assert post(port, SIGNED) == 202


def test_a_standby_passes_the_hint_on(listen):
    hinted = threading.Event()
    leader = listen(Webhook(SECRET, hinted.set))
    standby = listen(Webhook(SECRET, lambda: None, leading=lambda: False, peers=f"127.0.0.1:{leader}"))
    assert post(standby, SIGNED) == 202
    assert hinted.wait(60)
