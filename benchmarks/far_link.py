"""A proxy on loopback that makes a server look far away: each connection is slow, and there may be any number."""

import fcntl
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit

STEP_BYTES = 2**19


class _Server(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 256


@contextmanager
def far(url: str, bytes_per_second: float, delay: float) -> Iterator[str]:
    """The address of `url` behind the limits. `delay` comes before each answer, as a round trip does."""

    class Handler(BaseRequestHandler):
        def handle(self) -> None:
            with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as server:
                asked = threading.Event()
                up = threading.Thread(target=self.carry, args=(self.request, server, asked, True), daemon=True)
                up.start()
                self.carry(server, self.request, asked, False)
                up.join()

        def carry(self, source: socket.socket, target: socket.socket, asked: threading.Event, is_up: bool) -> None:
            """The bytes stay in the kernel, so that the proxy takes little from what is measured."""
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            outlet, inlet = os.pipe()
            fcntl.fcntl(inlet, fcntl.F_SETPIPE_SZ, STEP_BYTES)
            due = 0.0
            with suppress(OSError):
                while count := os.splice(source.fileno(), inlet, STEP_BYTES):
                    if is_up:
                        asked.set()
                    elif asked.is_set():
                        asked.clear()
                        time.sleep(delay)
                    due = max(due, time.monotonic() - 0.005) + count / bytes_per_second
                    time.sleep(max(due - time.monotonic(), 0))
                    while count:
                        count -= os.splice(outlet, target.fileno(), count)
            with suppress(OSError):
                target.shutdown(socket.SHUT_WR)
            os.close(inlet)
            os.close(outlet)

    with _Server(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_address[1]}"
        finally:
            proxy.shutdown()
