"""Slack's incoming webhook and GitHub's statuses and comments on loopback, refusing what those services refuse."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

TOKEN, READ_ONLY = "the-status-token", "the-token-of-a-fork"
BOT = {"login": "github-actions[bot]", "type": "Bot"}


class Receivers(ThreadingHTTPServer):
    """`script` holds (status, headers) for the next calls. Calls hang while `open` is clear.

    `comments` are those of pull request 7, which merged the commits in `merged`. TOKEN comments as `user`.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.slack_url = f"{self.url}/services/T0/B0/hidden"
        self.messages, self.statuses, self.script, self.open = [], [], [], threading.Event()
        self.comments, self.merged, self.user = [], set(), BOT
        self.open.set()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.open.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, server = urlsplit(self.path), self.server
        query = {"page": 1, "per_page": 30} | {name: int(value) for name, value in parse_qsl(url.query)}
        if url.path == "/user":
            self._reply(
                *(403, {"message": "Resource not accessible by integration"})
                if server.user == BOT
                else (200, server.user)
            )
        elif url.path == "/repos/acme/fleet/issues/7/comments":
            self._reply(200, server.comments[(query["page"] - 1) * query["per_page"] :][: query["per_page"]])
        elif found := re.fullmatch(r"/repos/acme/fleet/commits/(\w+)/pulls", url.path):
            self._reply(200, [{"number": 7, "merged_at": "2026-01-01T00:00:00Z"}] * (found[1] in server.merged))
        else:
            self._reply(404, {"message": "Not Found"})

    def do_PATCH(self):
        self.do_POST()

    def _comment(self, body):
        comments = self.server.comments
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return 403, {"message": "Resource not accessible by integration"}
        if not 0 < len(body["body"]) <= 65_536:
            return 422, {"message": "Validation Failed"}
        if (self.command, self.path) == ("POST", "/repos/acme/fleet/issues/7/comments"):
            comments.append({"id": len(comments), "user": self.server.user} | body)
            return 201, comments[-1]
        if self.command == "PATCH" and (found := re.fullmatch(r"/repos/acme/fleet/issues/comments/(\d+)", self.path)):
            comments[int(found[1])].update(body)
            return 200, comments[int(found[1])]
        return 404, {"message": "Not Found"}

    def _reply(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "/issues/" in self.path:
            self._reply(*self._comment(body))
            return
        self.server.open.wait()
        status, headers = self.server.script.pop(0) if self.server.script else (self._take(body), {})
        self.send_response(status)
        for name, value in (headers | {"Content-Length": "0"}).items():
            self.send_header(name, value)
        self.end_headers()

    def _take(self, body):
        if self.path == "/services/T0/B0/hidden":
            if not 0 < len(body.get("text", "")) <= 40_000:
                return 400
            self.server.messages.append(body["text"])
            return 200
        if not (found := re.fullmatch(r"/repos/acme/fleet/statuses/([0-9a-f]{40})", self.path)):
            return 404
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return 401
        text = body["description"]
        if body["state"] not in ("error", "failure", "pending", "success") or len(text) > 140 or max(text) > "\uffff":
            return 422
        self.server.statuses.append((found[1], body["context"], body["state"], text))
        return 201

    def log_message(self, *_):
        pass
