"""A scripted OpenAI-compatible server on loopback, which counts tokens and refuses what exceeds its context."""

import json
import re
import socket
import threading
import zlib
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

CHAT, TEXT = "/v1/chat/completions", "/v1/completions"
CLASSIFY, TOKENIZE, DETOKENIZE = "/classify", "/tokenize", "/detokenize"
HANG, DROP, TRICKLE, FLOOD = "hang", "drop", "trickle", "flood"


def count_words_and_marks(text):
    return len(re.findall(r"\w{1,6}|[^\w ]", text))


def encode(text):
    """As many tokens as `count_words_and_marks` counts."""
    return [10 + zlib.crc32(piece.encode()) % 50000 for piece in re.findall(r"\w{1,6}|[^\w ]", text)]


def varied_scores(given):
    share = zlib.crc32(str(given).encode()) / 2**33
    return [1 - share, share]


@dataclass
class Call:
    path: str
    body: dict
    headers: dict
    tokens: int
    number: int
    """1 for the first request that is no warm-up, and 0 for a warm-up."""


@dataclass
class Raw:
    status: int
    body: object
    headers: dict = field(default_factory=dict)


def error(status, message):
    return Raw(status, {"error": {"message": message}})


class Server(ThreadingHTTPServer):
    """`script(call)` gives the reply's text, a Raw, HANG, DROP, TRICKLE or FLOOD. None is a healthy reply.

    `logprob` is that of every token of a prompt, and `scores(input)` gives a classifier's, one for each of `labels`.
    """

    request_queue_size = 1024

    def __init__(
        self,
        script=lambda call: None,
        *,
        context=None,
        count=count_words_and_marks,
        usage=True,
        routes=(CHAT, TEXT, CLASSIFY, TOKENIZE, DETOKENIZE, "/v1/models"),
        logprob=-3.0,
        encode=encode,
        special=((), ()),
        scores=varied_scores,
        labels=("safe", "unsafe"),
        models=("smol_v1", "other_v1"),
    ):
        super().__init__(("127.0.0.1", 0), Handler)
        self.script, self.context, self.count = script, context, count
        self.usage, self.routes, self.models = usage, routes, models
        self.logprob, self.encode, self.special = logprob, encode, special
        self.scores, self.labels = scores, labels
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.calls = []
        self.lock = threading.Lock()
        self.closing = threading.Event()
        self.hang_ups = threading.Semaphore(0)

    @property
    def counted(self):
        return [call for call in self.calls if call.number]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def answer(self, path, body, headers):
        if path not in self.routes:
            return Raw(404, {"detail": "Not Found"})
        if body is None:
            return Raw(200, {"data": [{"id": name, "max_model_len": self.context} for name in self.models]})
        if "model" not in body:
            return error(400, "The body is incomplete.")
        if body["model"] not in self.models:
            return error(404, f"The model `{body['model']}` does not exist.")
        turns = body.get("messages", [])
        prompt = body.get("prompt") or "".join(f"<{m['role']}\n{m['content']}>\n" for m in turns)
        if path == CLASSIFY:
            return self.classify(body, headers)
        if path == DETOKENIZE:
            return Raw(200, {"prompt": " ".join({2: "</s>"}.get(token, "word") for token in body["tokens"])})
        if path == TOKENIZE:
            opening, closing = self.special if body.get("add_special_tokens", not turns) else ((), ())
            ids = [*opening, *self.encode(prompt), *closing]
            return Raw(200, {"count": len(ids), "max_model_len": self.context, "tokens": ids})
        tokens = self.count(prompt) if isinstance(prompt, str) else len(prompt)
        with self.lock:
            call = Call(path, body, headers, tokens, len(self.counted) + 1 if body["max_tokens"] > 1 else 0)
            self.calls.append(call)
        if turns and [m["role"] for m in turns] != ["user", "assistant"] * (len(turns) // 2) + ["user"]:
            return error(400, "Conversation roles must alternate user/assistant/user/assistant/...")
        if self.context and tokens + body["max_tokens"] > self.context:
            return error(400, f"This model's maximum context length is {self.context} tokens.")
        said = self.script(call)
        if isinstance(said, Raw) or said in (HANG, DROP, TRICKLE, FLOOD):
            return said
        text = "It was a long winter." if said is None else said
        choice = {"message": {"role": "assistant", "content": text}} if path == CHAT else {"text": text}
        if body.get("prompt_logprobs") is not None:
            ids = self.encode(prompt) if isinstance(prompt, str) else prompt
            choice["prompt_logprobs"] = [None, *({token: {"logprob": self.logprob}} for token in ids[1:])]
        reply = {"choices": [choice | {"index": i, "finish_reason": "stop"} for i in range(body["n"])]}
        return Raw(200, reply | ({"usage": {"prompt_tokens": tokens}} if self.usage else {}))

    def classify(self, body, headers):
        given = body["input"]
        inputs = [given] if isinstance(given, str) or isinstance(given[0], int) else given
        tokens = max(self.count(each) if isinstance(each, str) else len(each) for each in inputs)
        if keep := body.get("truncate_prompt_tokens"):
            tokens = min(tokens, keep if keep > 0 else self.context or tokens)
        with self.lock:
            call = Call(CLASSIFY, body, headers, tokens, len(self.counted) + 1 if self.calls else 0)
            self.calls.append(call)
        if self.context and tokens > self.context:
            return error(400, f"This model's maximum context length is {self.context} tokens.")
        said = self.script(call)
        if isinstance(said, Raw) or said in (HANG, DROP, TRICKLE, FLOOD):
            return said
        data = [
            {"index": at, "label": self.labels[row.index(max(row))], "probs": row, "num_classes": len(row)}
            for at, row in enumerate(map(self.scores, inputs))
        ]
        return Raw(200, {"data": data, "usage": {"prompt_tokens": tokens}})


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.respond(None)

    def do_POST(self):
        self.respond(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    def respond(self, body):
        answer = self.server.answer(urlsplit(self.path).path, body, dict(self.headers))
        self.close_connection = not isinstance(answer, Raw)
        with suppress(OSError):
            if isinstance(answer, Raw):
                content = answer.body if isinstance(answer.body, bytes) else json.dumps(answer.body).encode()
                self.begin(answer.status, len(content), answer.headers)
                self.wfile.write(content)
            elif answer == HANG:
                self.rfile.read(1)
                self.server.hang_ups.release()
            elif answer != DROP:
                self.begin(200, 1 << 40)
                while not self.server.closing.wait(0.01 if answer == TRICKLE else 0):
                    self.wfile.write(b" " if answer == TRICKLE else b" " * 65536)

    def begin(self, status, length, headers=None):
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(length))
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def closed_port():
    """The URL of a port that is ours and takes no connection."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"
