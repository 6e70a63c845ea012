"""The HTTP server of `run --listen`: probes, metrics and the webhook."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from reconciler.controller.endpoints.health import Health
from reconciler.controller.endpoints.metrics import Metrics
from reconciler.controller.endpoints.webhook import Webhook
from reconciler.controller.runner import Runner
from reconciler.faults import CannotRun


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


def listening(runner: Runner, host: str, port: int) -> AbstractContextManager[int]:
    secret = os.fsencode(os.environ.get("RECONCILER_WEBHOOK_SECRET", "").strip())
    webhook = Webhook(
        secret, runner.signals.hint, lambda: runner.controller.leading, os.environ.get("RECONCILER_PEERS")
    )
    metrics = runner.meter = Metrics(runner.controller, runner.notifier)
    return serving(host, port, runner.health, webhook if secret else None, metrics.text)


@contextmanager
def serving(
    host: str, port: int, health: Health, webhook: Webhook | None, metrics: Callable[[], str] | None = None
) -> Iterator[int]:
    """Yields the port."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def handle(self) -> None:
            with suppress(OSError):  # the caller hung up
                super().handle()

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics" and metrics:
                self._reply(200, metrics().removesuffix("\n"), "text/plain; version=0.0.4; charset=utf-8")
            else:
                self._reply(*health.answer(path))

        def do_POST(self) -> None:
            if self.path.partition("?")[0] != "/webhook":
                self._reply(404, "not found")
            elif webhook is None:
                self._reply(404, "the webhook is off; set RECONCILER_WEBHOOK_SECRET")
            else:
                self._reply(*webhook.answer(self.headers, self.rfile))

        def _reply(self, status: int, text: str, media: str = "text/plain") -> None:
            body = f"{text}\n".encode()
            self.send_response(status)
            self.send_header("Content-Type", media)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            pass

    try:
        server = _Server((host, port), Handler)
    except OSError as error:
        raise CannotRun(f"cannot listen on {host}:{port}: {error.strerror}") from None
    with server:
        threading.Thread(target=server.serve_forever, args=[0.1], name="endpoints", daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
