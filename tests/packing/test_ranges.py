"""Downloads in parallel ranges, from a Hub that redirects, limits, stalls and changes its files."""

import hashlib
import itertools
import random
import threading
import time
from urllib.parse import urlsplit

import pytest

from reconciler import lanes
from reconciler.faults import Outage, Retry, Terminal
from reconciler.hub import download, remote
from reconciler.store import open_artifact
from tests.hub.folders import index, shard, write_model
from tests.hub.server import LoopbackHub
from tests.packing.test_transfer import pack

RANGE, SIZE = 2**16, 2**21
WEIGHTS, OTHER = (shard(SIZE)[:-SIZE] + random.Random(seed).randbytes(SIZE) for seed in range(2))


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setattr(download, "PAUSE_SECONDS", (0, 0))
    monkeypatch.setattr(lanes, "RANGE_BYTES", RANGE)
    with LoopbackHub(tmp_path / "cache") as hub:
        hub.use(monkeypatch)
        hub.publish("acme/m", write_model(tmp_path / "m", {"model.safetensors": WEIGHTS}))
        yield hub


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def number(request):
    """Which range of a shard is asked for. 0 is also its header, and any other file."""
    is_shard = ".safetensors" in request.path
    return int(request.headers.get("Range", "0-").removeprefix("bytes=").partition("-")[0]) // RANGE * is_shard


def assert_right(out):
    assert (out / "model.safetensors").read_bytes() == WEIGHTS
    assert hashlib.sha256(WEIGHTS).hexdigest() in [file.sha256 for file in open_artifact(str(out)).finished().files]


def test_one_file_comes_over_many_connections_at_once(hub, out):
    together = threading.Barrier(16, timeout=60)

    def meddle(request):
        if 1 <= number(request) <= 16:
            together.wait()

    hub.meddle = meddle
    pack("acme/m", out)
    assert not together.broken
    assert_right(out)


def test_shards_are_worked_on_side_by_side(hub, out, tmp_path, monkeypatch):
    monkeypatch.setattr(lanes, "cores", lambda: 2)
    names = ("a.safetensors", "b.safetensors")
    files = {"model.safetensors": None, "model.safetensors.index.json": index(*names)}
    hub.publish("acme/two", write_model(tmp_path / "two", files | dict(zip(names, (WEIGHTS, OTHER), strict=True))))
    together = threading.Barrier(2, timeout=60)

    def meddle(request):
        if number(request) == 1:
            together.wait()

    hub.meddle = meddle
    pack("acme/two", out)
    assert not together.broken
    assert [(out / name).read_bytes() for name in names] == [WEIGHTS, OTHER]


def test_a_server_that_ignores_ranges_is_read_once(hub, out):
    hub.ignores_ranges = True
    pack("acme/m", out)
    assert_right(out)
    assert len([path for _, path, _ in hub.requests if path.endswith(".safetensors")]) == 2


def test_a_server_that_ignores_only_some_ranges_gives_the_right_file(hub, out):
    hub.meddle = lambda request: hub.answer(request.path, None) if number(request) % 7 == 3 else None
    pack("acme/m", out)
    assert_right(out)


def test_a_stalled_connection_is_replaced(hub, out, monkeypatch):
    monkeypatch.setattr(remote, "TIMEOUT_SECONDS", 2)
    over, tries = threading.Event(), itertools.count()

    def meddle(request):
        if number(request) == 5 and next(tries) == 0:
            over.wait(120)

    hub.meddle = meddle
    pack("acme/m", out)
    over.set()
    assert next(tries) >= 2
    assert_right(out)


@pytest.mark.parametrize("states_hashes", [True, False])
def test_a_file_that_changes_midway_gives_no_artifact(hub, out, tmp_path, states_hashes):
    hub.states_hashes = states_hashes
    hub.publish("acme/other", write_model(tmp_path / "other", {"model.safetensors": OTHER}))

    def meddle(request):
        if number(request) > 20:
            return hub.answer("/acme/other/resolve/main/model.safetensors", request.headers["Range"])
        return None

    hub.meddle = meddle
    with pytest.raises(Retry, match="does not have the hash" if states_hashes else "changed while it was downloaded"):
        pack("acme/m", out)
    assert open_artifact(str(out)).finished() is None


@pytest.mark.parametrize("header", [{"Retry-After": "1"}, {"RateLimit": '"resolvers";r=0;t=1'}])
def test_a_rate_limit_is_waited_out(hub, out, header):
    times = []

    def meddle(request):
        if number(request) == 5:
            times.append(time.monotonic())
        return (429, header, b"") if number(request) == 5 and len(times) == 1 else None

    hub.meddle = meddle
    pack("acme/m", out)
    assert times[1] - times[0] >= 1
    assert_right(out)


def test_a_rate_limit_on_a_shards_header_is_waited_out_too(hub, out):
    refusals = [(429, {"Retry-After": "0"}, b"")] * 2
    hub.meddle = lambda request: refusals.pop() if refusals and request.path.endswith(".safetensors") else None
    pack("acme/m", out)
    assert refusals == []
    assert_right(out)


def test_a_long_rate_limit_is_an_outage(hub, out):
    hub.meddle = lambda request: (429, {"Retry-After": "3600"}, b"") if number(request) == 5 else None
    with pytest.raises(Outage, match="limiting our requests"):
        pack("acme/m", out)


@pytest.mark.parametrize(("expires_at", "redirects"), [(None, 1), (20, 2)])
def test_a_redirects_address_is_used_until_it_expires_and_gets_no_token(hub, out, monkeypatch, expires_at, redirects):
    monkeypatch.setattr(download, "build_hf_headers", lambda: {"Authorization": "Bearer secret"})
    signatures, tokens = [], set()

    def redirect(request):
        if request.path.endswith(".safetensors"):
            signatures.append(request.headers["Authorization"])
            return 302, {"Location": f"{cdn.url}{request.path}?{len(signatures)}"}, b""
        return None

    def serve(request):
        tokens.add(request.headers["Authorization"])
        address = urlsplit(request.path)
        if expires_at and number(request) >= expires_at and address.query == "1":
            return 403, {}, b""
        return hub.answer(address.path, request.headers["Range"])

    with LoopbackHub(None) as cdn:
        hub.meddle, cdn.meddle = redirect, serve
        pack("acme/m", out)
    assert (signatures, tokens) == (["Bearer secret"] * redirects, {None})
    assert_right(out)


def test_a_file_that_only_xet_serves_is_refused_by_name(hub, out):
    hub.meddle = lambda request: (400, {"X-Xet-Hash": "a" * 64}, b"") if ".safetensors" in request.path else None
    with pytest.raises(Terminal, match=r"serves model\.safetensors of acme/m only through Xet"):
        pack("acme/m", out)
