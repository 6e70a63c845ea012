"""The middleware of a server that takes adapters, in front of an application that accepts everything."""

import asyncio
import subprocess
import sys

import httpx
import pytest
from fastapi import FastAPI, Request

from reconciler.store.mirror import guard
from reconciler.store.mirror.folder import GUARD_MODULE, MODULES, AdapterFolder
from tests.store.adapters import key

CHAT = "/v1/chat/completions"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(guard.FOLDER_VARIABLE, str(tmp_path))
    made = AdapterFolder(tmp_path, "/mnt/models")
    made.prepare()
    return made


@pytest.fixture
def ask(folder):
    app = FastAPI()
    app.add_middleware(guard.AdapterGuard)

    @app.api_route("/{path:path}", methods=["GET", "POST", "DELETE"])
    async def echo(request: Request):
        return {"body": (await request.body()).decode(errors="replace"), "adapters": sorted(folder.keys())}

    async def send(method, path, meanwhile=lambda: None, **options):
        asyncio.get_running_loop().call_later(0.1, meanwhile)
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://server") as client:
            return await client.request(method, path, **options)

    return lambda *arguments, **options: asyncio.run(send(*arguments, **options))


@pytest.mark.parametrize(
    "route",
    [
        *("POST /v1/load_lora_adapter", "POST /v1/unload_lora_adapter", "POST /root/v1/load%5Flora_adapter/"),
        *("POST /adapters", "DELETE /adapters/a", "POST /invocations"),
    ],
)
def test_the_routes_that_load_and_unload_are_closed(ask, route):
    assert ask(*route.split(), json={}).status_code == 403


@pytest.mark.parametrize("model", ["/tmp/adapter", "../models", "..", ".staging", f"{key(1)}/.", "a\0"])
def test_a_model_name_is_never_a_path(ask, model):
    assert ask("POST", CHAT, json={"model": model}).status_code == 404


def test_a_name_is_read_as_the_server_would_read_it(ask):
    async def in_parts():
        yield b'{"model": "a", "mod'
        yield b'\\u0065l": "\\u002e."}'

    assert ask("POST", CHAT, content=in_parts()).status_code == 404
    assert ask("POST", CHAT, content='{"model": ".."}'.encode("utf-16")).status_code == 404
    assert ask("POST", "/v1/audio/transcriptions", files={"model": (None, "..")}).status_code == 415


@pytest.mark.parametrize("body", ['{"model": "shared:tiny-1.5", "prompt": "../a"}', '{"model": 1}', "[]", "{", ""])
def test_any_other_request_reaches_the_server_whole(ask, body):
    assert ask("POST", CHAT, content=body).json()["body"] == body


def test_the_server_is_healthy_only_after_the_first_sync(ask, folder):
    assert ask("GET", "/health").status_code == 503
    folder.mark_synced()
    assert ask("GET", "/health").status_code == 200


def test_a_request_waits_for_an_adapter_that_is_on_its_way_but_not_for_ever(ask, folder, monkeypatch):
    arrives = (folder.path / key(1)).mkdir
    assert ask("POST", CHAT, json={"model": key(1)}, meanwhile=arrives).json()["adapters"] == [key(1)]
    monkeypatch.setattr(guard, "WAIT_SECONDS", 0.01)
    assert ask("POST", CHAT, json={"model": key(2)}).status_code == 200


def test_its_copy_needs_only_the_standard_library(folder):
    subprocess.run([sys.executable, "-ESc", f"import {GUARD_MODULE}"], cwd=folder.path / MODULES, check=True)
