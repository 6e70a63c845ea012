"""Stands in for vLLM on the node, where torch would take too long. It takes vLLM's flags, and stops as vLLM does.

A submission's id can ask for a fault: `oom`, `crash` or `evicted`.
"""

import argparse
import json
import os
import signal
import sys
import threading
import time
from pathlib import Path

from tests.checks.server import Raw, Server

REPLY_SECONDS = 0.3


class ModelServer(Server):
    def __init__(self, flags):
        self._port, self.in_flight = flags.port, []
        reply = f"Hello from {os.uname().nodename}."
        super().__init__(lambda call: time.sleep(REPLY_SECONDS) or reply, models=(flags.served_model_name,))

    def server_bind(self):
        self.server_address = ("0.0.0.0", self._port)
        self.socket.bind(self.server_address)
        self.server_port = self._port

    def answer(self, path, body, headers):
        if path == "/health":
            return Raw(200, b"")
        self.in_flight.append(path)
        try:
            return super().answer(path, body and {"n": 1} | body, headers)
        finally:
            self.in_flight.pop()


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
