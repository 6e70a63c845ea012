"""One folder as a Hub on loopback. Unlike the tests' Hub it sends from disk, so that it costs next to nothing."""

import hashlib
import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

COMMIT = "1" * 40


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


@contextmanager
def serving(folder: Path) -> Iterator[str]:
    hashes = {}
    for path in folder.iterdir():
        with path.open("rb") as file:
            hashes[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
    info = json.dumps({"id": "acme/m", "sha": COMMIT, "siblings": [{"rfilename": name} for name in hashes]}).encode()
    entries = [{"type": "file", "path": name, "size": (folder / name).stat().st_size, "oid": COMMIT} for name in hashes]
    tree = json.dumps(entries).encode()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            if self.path.startswith("/api/models/"):
                body = tree if "/tree/" in self.path else info
                self.answer(200, {"Content-Length": len(body)})
                self.wfile.write(body)
                return
            if (name := self.path.rpartition("/")[2]) not in hashes:
                self.answer(404, {"Content-Length": 0})
                return
            size = (folder / name).stat().st_size
            first, last = self.headers.get("Range", "0-").removeprefix("bytes=").split("-")
            start, stop = int(first), min(int(last or size) + 1, size)
            headers = {"Content-Length": stop - start, "Content-Range": f"bytes {start}-{stop - 1}/{size}"}
            status = 206 if "Range" in self.headers else 200
            self.answer(status, headers | {"X-Repo-Commit": COMMIT, "ETag": f'"{hashes[name]}"'})
            if self.command == "GET":
                with (folder / name).open("rb") as file, suppress(OSError):
                    self.connection.sendfile(file, start, stop - start)

        do_HEAD = do_GET

        def answer(self, status: int, headers: dict[str, object]) -> None:
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, str(value))
            self.end_headers()

        def log_message(self, *_: object) -> None:
            pass

    with _Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
