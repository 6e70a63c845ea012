"""A model's server that answers at once, or holds its answer, and notes what it was asked."""

import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

LOGPROBS = (-3, -1, -2, -4)


class Scripted(ThreadingHTTPServer):
    """Candidate n says `<word> n`. A classifier scores a text by its last digit. A token is a word.

    A list of choices in `script` is the next reply instead, each choice a chunk if it is streamed. The chat template
    `refuses` some lists of roles. The next `missing` requests get vLLM's 404 for an unknown model.
    """

    request_queue_size = 256

    def __init__(self, word="reply"):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.word, self.url = word, f"http://127.0.0.1:{self.server_port}"
        self.status, self.holds, self.breaks = 200, False, False
        self.missing, self.is_ready, self.complaint = 0, True, "out of memory"
        self.probes = 0
        self.script, self.counted, self.refuses = [], [], lambda roles: False
        self.asked, self.holding, self.abandoned = [], threading.Event(), threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def kill(self):
        """Refuses connections from now on, as a killed server does."""
        self.shutdown()
        self.socket.shutdown(socket.SHUT_RDWR)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.probes += 1
        self._send(None, 200 if self.path == "/health" and self.server.is_ready else 503)

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if server.missing:
            server.missing -= 1
            return self._send({"error": {"message": f"The model `{body['model']}` does not exist."}}, 404)
        if "messages" in body and server.refuses([message["role"] for message in body["messages"]]):
            return self._send({"error": {"message": "roles must alternate"}}, 400)
        if self.path == "/tokenize":
            server.counted.append(body)
            return self._send({"count": len(body.get("prompt", str(body.get("messages"))).split())})
        server.asked.append(body)
        if server.status != 200:
            return self._send({"error": {"message": server.complaint}}, server.status)
        if self.path == "/classify":
            scores = [int(text.strip()[-1]) for text in body["input"]]
            return self._send({"data": [{"index": i, "probs": [-score, score]} for i, score in enumerate(scores)]})
        if self.path == "/v1/embeddings":
            return self._send({"data": [{"index": i, "embedding": [0.5, i]} for i in range(len(body["input"]))]})
        if server.script:
            return self._send_scripted(server.script.pop(0), body.get("stream"))
        choices = [
            {
                "index": n,
                "text": f" {server.word} {n}",
                "logprobs": {"token_logprobs": [LOGPROBS[n]] * (1 + 9 * (n == 1))},
            }
            for n in range(body["n"])
        ]
        reply = {"choices": choices, "usage": {"prompt_tokens": 5, "completion_tokens": 2, "total_tokens": 7}}
        if body.get("stream"):
            self._send(None)
            self.wfile.write(f"data: {json.dumps(reply)}\n\n".encode())
        if server.holds:
            server.holding.set()
            self.rfile.read(1)
            server.abandoned.set()
        elif not body.get("stream"):
            self._send(reply)
        elif not server.breaks:
            self.wfile.write(b"data: [DONE]\n\n")
        return None

    def _send_scripted(self, choices, is_streamed):
        self._send(None if is_streamed else {"choices": choices})
        if is_streamed:
            events = [*(json.dumps({"choices": [choice]}) for choice in choices), "[DONE]"]
            self.wfile.write("".join(f"data: {event}\n\n" for event in events).encode())

    def _send(self, body, status=200):
        self.send_response(status)
        self.end_headers()
        if body is not None:
            self.wfile.write(json.dumps(body).encode())
