"""Stands in for vLLM on the node, where torch would take too long. It takes vLLM's flags, and stops as vLLM does.

It finds adapters as vLLM's filesystem resolver does, and asks the middleware before each request.
A submission's id can ask for a fault: `oom`, `crash` or `evicted`.
"""

import argparse
import asyncio
import hashlib
import json
import os
import pkgutil
import signal
import sys
import threading
import time
from pathlib import Path

from tests.checks.server import Raw, Server

REPLY_SECONDS = 0.3


class ModelServer(Server):
    def __init__(self, flags):
        self._flags, self._port, self.in_flight = flags, flags.port, []
        self._middleware = flags.middleware and pkgutil.resolve_name(flags.middleware)
        self._adapters = {}
        super().__init__(self._reply, models=(flags.served_model_name,))

    def server_bind(self):
        self.server_address = ("0.0.0.0", self._port)
        self.socket.bind(self.server_address)
        self.server_port = self._port

    def answer(self, path, body, headers):
        if self._middleware and (refusal := asyncio.run(self._refusal(path, body))):
            return refusal
        if path == "/health":
            return Raw(200, b"")
        self.in_flight.append(path)
        try:
            is_adapted = self._resolve((body or {}).get("model", ""))
            answer = super().answer(path, body and {"n": 1} | body, headers)
            for choice in answer.body.get("choices", ()) if is_adapted else ():
                for entry in filter(None, choice.get("prompt_logprobs", ())):
                    entry.update({token: {"logprob": self.logprob / 2} for token in entry})
            return answer
        finally:
            self.in_flight.pop()

    def _reply(self, call):
        time.sleep(REPLY_SECONDS)
        return f"Hello from {os.uname().nodename}.{self._adapters.get(call.body['model'], '')}"

    def _resolve(self, name):
        if (cache := os.environ.get("VLLM_LORA_RESOLVER_CACHE_DIR")) and name not in self.models:
            config = Path(cache, name, "adapter_config.json")
            base = config.exists() and json.loads(config.read_bytes())["base_model_name_or_path"]
            if base == str(self._flags.folder):
                digest = hashlib.sha256(config.with_name("adapter_model.safetensors").read_bytes()).hexdigest()
                self._adapters[name] = f" My adapter is {digest}."
                self.models = (*self.models, name)
        return name in self._adapters

    async def _refusal(self, path, body):
        sent = []

        async def receive():
            return {"type": "http.request", "body": json.dumps(body).encode()}

        async def send(message):
            sent.append(message)

        guard = self._middleware(lambda *_: asyncio.sleep(0))
        await guard({"type": "http", "path": path, "headers": []}, receive, send)
        return sent and Raw(sent[0]["status"], sent[1]["body"])


def misbehave(name):
    if name == "crash":
        sys.exit("ValueError: the stand-in was told to crash")
    if name == "oom":
        print("Loading more than fits")
        held = []
        while True:
            held.append(b"x" * 2**26)
    if name == "evicted":
        Path.home().joinpath("cache").write_bytes(b"x" * 2**25)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
        time.sleep(3600)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--served-model-name")
    parser.add_argument("--shutdown-timeout", type=int, default=0)
    parser.add_argument("--middleware")
    flags, _ = parser.parse_known_args()
    files = json.loads((flags.folder / "reconciler-manifest.json").read_bytes())["files"]
    assert all((flags.folder / file["path"]).stat().st_size == file["size"] for file in files)
    misbehave(flags.served_model_name)

    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    with ModelServer(flags) as server:
        print(f"Serving {len(files)} files")
        stopping.wait()
    deadline = time.monotonic() + flags.shutdown_timeout
    while server.in_flight and time.monotonic() < deadline:
        time.sleep(0.1)
    time.sleep(0.2 * bool(flags.shutdown_timeout))  # the last reply is still being written


if __name__ == "__main__":
    main()
