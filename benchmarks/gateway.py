"""What the gateway adds to a request, beside direct calls to a server that answers at once."""

import asyncio
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from http.client import HTTPConnection
from itertools import accumulate
from pathlib import Path
from statistics import median

import httpx
from aiohttp import web

from benchmarks.gateway_load import CHUNKS, KEY, compare
from reconciler.core.types.routes import Canary, Split
from reconciler.prompts import render
from reconciler.prompts.body import Chat, ChatMessage
from reconciler.prompts.tokenizer import Tokenizer
from tests.cli.user import until
from tests.gateway.site import FORMATTED, Site, promotion_of
from tests.models import smol_file

WINDOW = 2048
WARM_UP, ROUNDS = 50, 300
TARGET_MS = 5
PROSE = (
    "The keeper climbed the stairs before the storm reached the harbour, and counted the boats that were still out. "
    "Nobody in the village could remember a night when the lamp had failed, but she checked the oil again anyway."
)
HEAD = {"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": "chat"}
USAGE = {"prompt_tokens": 20, "completion_tokens": 2, "total_tokens": 22}
CHUNK_SECONDS = 0.05
HEADERS = {"Content-Type": "application/json", "Authorization": f"Bearer {KEY}"}


async def stand_in() -> None:
    async def count(request: web.Request) -> web.Response:
        """Counts only chats, so that a long text succeeds only once the gateway has loaded the tokenizer."""
        return web.json_response({"count": 20}, status=200 if b'"messages"' in await request.read() else 500)

    async def answer(request: web.Request) -> web.StreamResponse:
        is_chat = "chat" in request.path
        if not re.search(rb'"stream": ?true', await request.read()):
            said = {"message": {"role": "assistant", "content": " Yes."}} if is_chat else {"text": " Yes."}
            return web.json_response(
                HEAD | {"choices": [{"index": 0, **said, "finish_reason": "stop"}], "usage": USAGE}
            )
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        piece = {"index": 0} | ({"delta": {"content": " word"}} if is_chat else {"text": " word"})
        chunk = f"data: {json.dumps(HEAD | {'choices': [piece]})}\n\n".encode()
        for _ in range(CHUNKS):
            await asyncio.sleep(CHUNK_SECONDS)
            await response.write(chunk)
        await response.write(b"data: [DONE]\n\n")
        return response

    app = web.Application()
    app.add_routes(
        [web.post("/v1/completions", answer), web.post("/v1/chat/completions", answer), web.post("/tokenize", count)]
    )
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    print(runner.addresses[0][1], flush=True)
    await asyncio.Event().wait()


def conversations(tokens: int, tokenizer: Tokenizer) -> list[tuple[bytes, bytes]]:
    """For the gateway, and for the server. Words follow Zipf's law, so that new ones keep coming as they do in chat."""
    formatter, chance = promotion_of("a", "a", **FORMATTED).submission.formatter, random.Random(tokens)
    vocabulary = json.loads(smol_file("tokenizer.json").read_bytes())["model"]["vocab"]
    words = [token[1:] for token in sorted(vocabulary, key=vocabulary.get) if re.fullmatch("\u0120[A-Za-z]+", token)]
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
    bodies = []
    for _ in range(WARM_UP + ROUNDS):
        chat, used = Chat(messages=[], memory=PROSE), 70
        while True:
            text = " ".join(" ".join(chance.choices(words, cum_weights=weights, k=10)) + mark for mark in ",.?")
            if (used := used + tokenizer.size(f"User: {text}\n", False)) > tokens:
                break
            chat.messages.append(ChatMessage(("user", "assistant")[len(chat.messages) % 2], text))
        messages = [{"role": said.role, "content": said.text} for said in chat.messages]
        prompt = render(chat.conversation(), formatter)
        pair = ({"model": "a", "memory": PROSE, "messages": messages}, {"model": "a", "prompt": prompt})
        bodies.append(tuple(json.dumps(body).encode() for body in pair))
    return bodies


def milliseconds(connection: HTTPConnection, path: str, body: bytes) -> float:
    began = time.perf_counter()
    connection.request("POST", path, body, HEADERS)
    response = connection.getresponse()
    text = response.read()
    assert response.status == 200, text
    return (time.perf_counter() - began) * 1000


def measure(gateway_port: int, server_port: int) -> None:
    tokenizer = Tokenizer(smol_file("tokenizer.json").read_bytes())
    print("| Conversation | Direct, ms | Gateway, ms | Added, ms | Ratio | Target |\n|---|---|---|---|---|---|")
    body = {"model": "a", "prompt": PROSE * 20}
    until(
        lambda: (
            httpx.post(
                f"http://127.0.0.1:{gateway_port}/v1/completions", json=body, headers=HEADERS, trust_env=False
            ).is_success
        )
    )
    for tokens in (256, WINDOW, 2 * WINDOW):
        with (
            closing(HTTPConnection("127.0.0.1", gateway_port)) as gateway,
            closing(HTTPConnection("127.0.0.1", server_port)) as server,
        ):
            pairs = [
                (milliseconds(gateway, "/v1/chat/completions", chat), milliseconds(server, "/v1/completions", prompt))
                for chat, prompt in conversations(tokens, tokenizer)
            ]
        through, direct = map(median, zip(*pairs[WARM_UP:], strict=True))
        name = f"{tokens:,} tokens" + f", cut to {WINDOW:,}" * (tokens > WINDOW)
        target = f"{TARGET_MS} ms added" * (tokens == WINDOW)
        print(f"| {name} | {direct:.2f} | {through:.2f} | {through - direct:.2f} | {through / direct:.0f} | {target} |")


def measure_route(gateway_port: int) -> None:
    """The same request by a submission's id and by a route, with a blend, a canary and a session, in turns."""

    def ask(model: str, user: int) -> float:
        body = {"model": model, "messages": [{"role": "user", "content": "Hi"}], "user": f"user-{user}"}
        return milliseconds(gateway, "/v1/chat/completions", json.dumps(body).encode())

    with closing(HTTPConnection("127.0.0.1", gateway_port)) as gateway:
        pairs = [(ask("a", user), ask("route", user)) for user in range(WARM_UP + 10 * ROUNDS)]
    by_id, routed = map(median, zip(*pairs[WARM_UP:], strict=True))
    print("\n| By id, ms | By a route, ms | Added, ms | Ratio | Target |\n|---|---|---|---|---|")
    print(f"| {by_id:.2f} | {routed:.2f} | {routed - by_id:.3f} | {routed / by_id:.2f} | under 0.2 ms added |")


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as scratch,
        subprocess.Popen([sys.executable, "-m", "benchmarks.gateway", "stand-in"], stdout=subprocess.PIPE) as server,
    ):
        try:
            site, port = Site(Path(scratch)), int(server.stdout.readline())
            fields = FORMATTED | {"generation_params": {"max_input_tokens": WINDOW}}
            for id in "abc":
                site.promote(id, f"http://127.0.0.1:{port}", smol_file("tokenizer.json"), **fields)
            site.split(Split("route", {"a": 50, "b": 50}, Canary("id", {"c": 100}, "", 25, 0, 1)))
            site.promote("chat", f"http://127.0.0.1:{port}")
            command = ["-m", "reconciler", "-C", site.fleet, "--state-dir", site.home.path, "gateway"]
            with subprocess.Popen(
                [sys.executable, *command, "--listen=127.0.0.1:0"],
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                env=os.environ | {"RECONCILER_API_KEYS": KEY},
            ) as front:
                try:
                    measure(gateway_port := int(re.search(rb":(\d+)/v1", front.stderr.readline())[1]), port)
                    measure_route(gateway_port)
                    compare((server.pid, port), (front.pid, gateway_port), Path(scratch))
                finally:
                    front.terminate()
        finally:
            server.terminate()


if __name__ == "__main__":
    if sys.argv[1:] == ["stand-in"]:
        asyncio.run(stand_in())
    else:
        main()
