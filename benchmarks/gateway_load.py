"""Requests a second and the cost of a stream's chunk, for a direct call, the gateway and LiteLLM's proxy.

Each proxy is one process, held to a core of its own. The server and the clients share another.
"""

import asyncio
import json
import os
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import aiohttp
import psutil

from tests.cli.user import until

LITELLM = Path(__file__).parents[1] / ".tools/litellm/bin/litellm"
CLIENTS, SECONDS, STREAMS, CHUNKS = 32, 5, 256, 50
KEY = "sk-benchmark"
MESSAGES = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Will the boats get home?"}]


@contextmanager
def litellm(server_port: int, folder: Path) -> Iterator[tuple[int, int]]:
    """Starts LiteLLM's proxy with one key and no database, and gives its process id and its port."""
    upstream = {"model": "hosted_vllm/chat", "api_base": f"http://127.0.0.1:{server_port}/v1", "api_key": "none"}
    config = {
        "model_list": [{"model_name": "chat", "litellm_params": upstream}],
        "general_settings": {"master_key": KEY},
    }
    (folder / "litellm.yaml").write_text(json.dumps(config))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    env = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_TELEMETRY": "False", "LITELLM_LOG": "ERROR"}
    env |= {"HOME": str(folder), "PATH": os.defpath}
    command = [LITELLM, "--config", folder / "litellm.yaml", "--host=127.0.0.1", f"--port={port}"]
    with subprocess.Popen(command, env=env, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as proxy:
        try:
            until(lambda: any(each.laddr.port == port for each in psutil.Process(proxy.pid).net_connections()))
            yield proxy.pid, port
        finally:
            proxy.terminate()


def hold_to(pid: int, core: int) -> None:
    for thread in psutil.Process(pid).threads():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(thread.id, {core})


async def measure(pid: int, port: int, model: str) -> tuple[float, float, float]:
    """Requests a second, and the process's CPU microseconds for each request and for each chunk."""
    process, body = psutil.Process(pid), {"model": model, "messages": MESSAGES}
    url, headers = f"http://127.0.0.1:{port}/v1/chat/completions", {"Authorization": f"Bearer {KEY}"}

    def cpu() -> float:
        return sum(process.cpu_times()[:2]) * 1e6

    async with aiohttp.ClientSession(headers=headers, connector=aiohttp.TCPConnector(limit=0)) as session:

        async def call(**more: object) -> bytes:
            async with session.post(url, json=body | more) as response:
                data = await response.read()
                assert response.status == 200, data
                return data

        async def client(end: float) -> int:
            count = 0
            while time.monotonic() < end:
                count += b"Yes." in await call()
            return count

        async def load(seconds: float) -> int:
            return sum(await asyncio.gather(*(client(time.monotonic() + seconds) for _ in range(CLIENTS))))

        await load(2)
        await call(stream=True)
        began, used = time.monotonic(), cpu()
        requests = await load(SECONDS)
        rate, each, used = requests / (time.monotonic() - began), (cpu() - used) / requests, cpu()
        streams = await asyncio.gather(*(call(stream=True) for _ in range(STREAMS)))
        assert all(stream.count(b"word") == CHUNKS for stream in streams)
        return rate, each, (cpu() - used) / (STREAMS * CHUNKS)


def compare(server: tuple[int, int], gateway: tuple[int, int], folder: Path) -> None:
    """`server` and `gateway` are each a process id and a port."""
    shared, own = sorted(os.sched_getaffinity(0))[:2]
    with litellm(server[1], folder) as peer:
        for pid, core in ((os.getpid(), shared), (server[0], shared), (gateway[0], own), (peer[0], own)):
            hold_to(pid, core)
        ways = {"Direct": (*server, "chat"), "Gateway, chat template": (*gateway, "chat")}
        ways |= {"Gateway, formatter": (*gateway, "a"), "LiteLLM": (*peer, "chat")}
        found = {name: asyncio.run(measure(*way)) for name, way in ways.items()}
    print(
        "\n| | Requests a second | CPU for each, µs | For each chunk, µs | Times as fast as LiteLLM |\n"
        + "|---" * 5
        + "|"
    )
    for name, (rate, request, chunk) in found.items():
        ratios = f"{rate / found['LiteLLM'][0]:.1f} and {found['LiteLLM'][2] / chunk:.1f}"
        print(f"| {name} | {rate:,.0f} | {request:,.0f} | {chunk:,.0f} | {ratios} |")
