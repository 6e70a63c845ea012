"""The ASGI middleware of a server that takes adapters. vLLM loads it by `--middleware`.

vLLM's resolver needs a switch that also opens routes to load and unload any adapter, and it joins a request's `model`
to its folder unchecked. This file is copied into the server's pod, so it imports only the standard library.
"""

import asyncio
import json
import os
import re
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

FOLDER_VARIABLE = "VLLM_LORA_RESOLVER_CACHE_DIR"
# The mirror makes this file in the folder when its first full sync ends.
SYNCED = ".synced"
# How long a request waits for an adapter that has only just been packed.
WAIT_SECONDS = 5.0
# The last two are SageMaker's. /invocations takes the model's name from a header. A path may begin with --root-path.
_CLOSED = re.compile(r"/((un)?load_lora_adapter|adapters|invocations)(/|$)")
_KEY = re.compile(r"[0-9a-f]{24}")

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]


class AdapterGuard:
    """Lets a server load only the adapters that the mirror has delivered, and fails `/health` until it has them."""

    def __init__(self, app: Callable[[Message, Receive, Send], Awaitable[None]]) -> None:
        self._app = app
        self._folder = Path(os.environ[FOLDER_VARIABLE])

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        if scope["type"] == "websocket":  # its messages name a model too
            return await send({"type": "websocket.close"})
        if _CLOSED.search(scope["path"]):
            return await _refuse(send, 403, "This route is closed. To add or remove an adapter, commit its submission.")
        if scope["path"].endswith("/health") and not (self._folder / SYNCED).exists():
            return await _refuse(send, 503, "The mirror has not copied the adapters yet.")
        if any(name == b"content-type" and b"form" in value.lower() for name, value in scope["headers"]):
            return await _refuse(send, 415, "This server takes no forms. Send application/json.")

        messages = [await receive()]
        while messages[-1].get("more_body"):
            messages.append(await receive())
        model = _model_in(b"".join(message.get("body", b"") for message in messages))
        if "/" in model or "\0" in model or model.startswith("."):
            return await _refuse(send, 404, "The model does not exist. Its name cannot be a path.")
        if _KEY.fullmatch(model):
            await self._wait_for(model)

        async def replay() -> Message:
            return messages.pop(0) if messages else await receive()

        return await self._app(scope, replay, send)

    async def _wait_for(self, adapter: str) -> None:
        """Each replica has its own mirror, so one may be a moment behind the replica that passed the gates."""
        clock = asyncio.get_running_loop().time
        deadline = clock() + WAIT_SECONDS
        while not (self._folder / adapter).exists() and clock() < deadline:
            await asyncio.sleep(0.05)


def _model_in(body: bytes) -> str:
    """The `model` of a request. The server itself refuses a body that has none that can be read."""
    try:
        model = json.loads(body)["model"]
    except (ValueError, LookupError, TypeError, RecursionError):
        return ""
    return model if isinstance(model, str) else ""


async def _refuse(send: Send, status: int, message: str) -> None:
    body = json.dumps({"error": {"message": message, "type": "AdapterGuard", "code": status}}).encode()
    headers = [(b"content-type", b"application/json"), (b"content-length", str(len(body)).encode())]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
