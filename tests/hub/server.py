"""A Hub on loopback that serves folders as repositories.

with LoopbackHub(cache) as hub:
    commit = hub.publish("acme/tiny", folder)  # Publishing again moves the branch.
    subprocess.run(..., env=os.environ | hub.env)  # Or, for this process, hub.use(monkeypatch).
"""

import hashlib
import json
import re
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

_INFO = re.compile(r"/api/models/(?P<repo>[^/]+/[^/]+)(/revision/(?P<revision>[^/]+))?")
_FILE = re.compile(r"/(?P<repo>[^/]+/[^/]+)/resolve/(?P<revision>[^/]+)/(?P<name>.+)")


class LoopbackHub:
    def __init__(self, cache):
        self.cache = cache
        self.gated = set()
        self.outage = None  # An HTTP status, such as 429 or 503, that every request gets.
        self.terse = False  # Errors without their codes, as a mirror gives them.
        self.lists_only_branches = False  # As some mirrors do.
        self.states_hashes = True  # In its ETags. Some mirrors do not.
        self.ignores_ranges = False
        self.cuts = []  # For each download of a file's rest in turn, the bytes after which the connection breaks.
        self.garble = lambda data: data  # What the network does to such a download.
        self.meddle = lambda request: None  # Sees each request first, and may answer it: (status, headers, body).
        self.requests = []  # (method, path, bytes of the reply's body)
        self._repos = {}  # repo -> branch or commit -> (commit, files)
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.hub = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    @property
    def env(self):
        return {"HF_ENDPOINT": self.url, "HF_HUB_CACHE": str(self.cache), "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}

    def use(self, monkeypatch):
        """Point this process and its children here. The client reads its variables only when it is imported."""
        from huggingface_hub import constants

        for name, value in self.env.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(constants, "ENDPOINT", self.url)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", self.url + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(self.cache))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)

    def publish(self, repo, folder, branch="main"):
        """Commit the folder's files as they are now, point the branch at the commit, and return it."""
        paths = sorted(path for path in folder.rglob("*") if path.is_file())
        files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
        listing = repr([(name, hashlib.sha256(data).hexdigest()) for name, data in files.items()])
        commit = hashlib.sha1(listing.encode()).hexdigest()
        self._repos.setdefault(repo, {}).update(dict.fromkeys((branch, commit), (commit, files)))
        return commit

    def answer(self, path, byte_range):
        if self.outage:
            return self.outage, {}, b""
        match = _INFO.fullmatch(path) or _FILE.fullmatch(path)
        if not match or match["repo"] not in self._repos:
            return self._error(401, "RepoNotFound")
        found = self._repos[match["repo"]].get(unquote(match["revision"] or "main"))
        if not found:
            return self._error(404, "RevisionNotFound")
        commit, files = found
        if match.re is _INFO and self.lists_only_branches and match["revision"] == commit:
            return self._error(404, "RevisionNotFound")
        if match.re is _INFO:
            info = {"id": match["repo"], "sha": commit, "siblings": [{"rfilename": name} for name in files]}
            return 200, {}, json.dumps(info).encode()
        if match["repo"] in self.gated:
            return self._error(401, "GatedRepo")
        data = files.get(unquote(match["name"]))
        if data is None:
            return self._error(404, "EntryNotFound")
        headers = {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha256(data).hexdigest()}"'}
        if not self.states_hashes:
            headers["ETag"] = f'"{hashlib.md5(data).hexdigest()}"'
        if not byte_range or self.ignores_ranges:
            return 200, headers, data
        first, last = byte_range.removeprefix("bytes=").split("-")
        start, stop = int(first), min(int(last or len(data)) + 1, len(data))
        if start >= stop:
            return 416, {}, b""
        return 206, headers | {"Content-Range": f"bytes {start}-{stop - 1}/{len(data)}"}, data[start:stop]

    def _error(self, status, code):
        return (404, {}, b"") if self.terse else (status, {"X-Error-Code": code}, b"")


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server.hub, urlsplit(self.path).path
        status, headers, content = hub.meddle(self) or hub.answer(path, self.headers.get("Range"))
        body = content if self.command == "GET" else b""
        if self.headers.get("Range", "").endswith("-"):
            body = hub.garble(body)[: hub.cuts.pop(0) if hub.cuts else None]
        hub.requests.append((self.command, path, len(body)))
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(content))}).items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass
