"""The engine as a real process, and as an app inside the test's own."""

import os
import re
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from dataclasses import dataclass

import uvicorn
from fastapi.testclient import TestClient

from reconciler.engine.api.server import create_app
from reconciler.engine.flags import parse_flags
from reconciler.engine.model import load_model

ENGINE = [sys.executable, "-m", "reconciler.engine"]


@dataclass
class Engine:
    process: subprocess.Popen
    url: str = ""

    def wait_for_line(self, pattern):
        seen = []
        for line in self.process.stderr:
            if found := re.search(pattern, line):
                return found
            seen.append(line)
        raise AssertionError(f"the engine ended without logging {pattern}:\n{''.join(seen)}")


@contextmanager
def engine_process(folder, *flags, env=None):
    command = [*ENGINE, str(folder), "--host", "127.0.0.1", "--port", "0", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=env and os.environ | env) as process:
        try:
            engine = Engine(process)
            engine.url = "http://" + engine.wait_for_line(r"^Serving \S+ at (\S+)")[1]
            yield engine
        finally:
            process.kill()


@contextmanager
def engine_thread(model, *flags):
    """The URL of a server for a loaded model, which spares a new process its imports."""
    app = create_app(model, parse_flags(flags or ["model"]))
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def load(folder, *flags):
    return load_model(parse_flags([str(folder), *flags]))


def engine_app(folder, *flags):
    parsed = parse_flags([str(folder), "--served-model-name", "tiny", *flags])
    return TestClient(create_app(load_model(parsed), parsed))


def complete(client, **fields):
    response = client.post("/v1/completions", json={"prompt": "Once upon a time", "max_tokens": 6} | fields)
    assert response.status_code == 200, response.text
    return response.json()


def texts(client, **fields):
    return [choice["text"] for choice in complete(client, **fields)["choices"]]
