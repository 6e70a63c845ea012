"""Closes connections that send no request, so that they cannot use up the process's file descriptors."""

import asyncio
import resource
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

HEADER_SECONDS = 10
# For git, the store, the database and the log.
_SPARE_DESCRIPTORS = 64


def guarded_protocol() -> type[asyncio.Protocol]:
    """uvicorn's protocol for one server, with a deadline for headers and a limit on connections.

    At the limit, the connection that has waited longest for its client gives way. One that awaits a reply never does.
    """
    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    # Each request may hold a second connection, to its model.
    most = 2**20 if descriptors == resource.RLIM_INFINITY else max((descriptors - _SPARE_DESCRIPTORS) // 2, 8)
    waiting: dict[HttpToolsProtocol, None] = {}

    class Protocol(HttpToolsProtocol):
        _headers_due: asyncio.TimerHandle | None = None

        def connection_made(self, transport: Any) -> None:
            super().connection_made(transport)
            if len(self.connections) > most and waiting:
                del waiting[oldest := next(iter(waiting))]
                oldest.transport.abort()
            waiting[self] = None
            self._expect_headers()

        def data_received(self, data: bytes) -> None:
            # Any byte stops uvicorn's own timer for an idle connection, even one that begins no request.
            if self.cycle is None or self.cycle.response_complete:
                self._expect_headers()
            super().data_received(data)

        def on_headers_complete(self) -> None:
            self._stop_expecting()
            super().on_headers_complete()

        def on_message_complete(self) -> None:
            if self.cycle and not self.cycle.response_complete:
                waiting.pop(self, None)
            super().on_message_complete()

        def on_response_complete(self) -> None:
            super().on_response_complete()
            if self.cycle.response_complete and not self.transport.is_closing():
                waiting[self] = None

        def connection_lost(self, exc: Exception | None) -> None:
            waiting.pop(self, None)
            self._stop_expecting()
            super().connection_lost(exc)

        def _expect_headers(self) -> None:
            self._headers_due = self._headers_due or self.loop.call_later(HEADER_SECONDS, self.transport.close)

        def _stop_expecting(self) -> None:
            if self._headers_due:
                self._headers_due.cancel()
                self._headers_due = None

    return Protocol
