"""Copied into a scratch folder on PYTHONPATH, so that every Python process of a fleet runs it as it starts.

It notes the process, and then does as `script.json` beside it says. It uses nothing of the product.
"""

import json
import os
import sys
from importlib.util import find_spec
from pathlib import Path

FOLDER = Path(__file__).parent
ENGINE = "reconciler.engine"


def note(journal, entry):
    with (FOLDER / journal).open("a") as file:
        file.write(json.dumps(entry) + "\n")


def serve(model, port):
    from tests.checks.server import Raw, Server

    class Engine(Server):
        def server_bind(self):
            self.server_address = ("127.0.0.1", port)
            super().server_bind()

        def answer(self, path, body, headers):
            if body is not None:
                note("requests", model)
            return Raw(200, {}) if path == "/health" else super().answer(path, body and {"n": 1} | body, headers)

    print("serving")
    Engine(models=[model]).serve_forever()


def note_requests_to_the_engine(model):
    from fastapi import FastAPI

    answer = FastAPI.__call__

    async def noted(app, scope, receive, send):
        if scope.get("method") == "POST":
            note("requests", model)
        await answer(app, scope, receive, send)

    FastAPI.__call__ = noted


def attend(words):
    script = json.loads((FOLDER / "script.json").read_text())
    note("processes", {"words": words, "variables": sorted(os.environ), "code": find_spec("reconciler").origin})
    for word, last_words in script["crashes"].items():
        if word in words:
            print(last_words, flush=True)
            os._exit(3)
    if ENGINE in words:
        flags = dict(word.split("=", 1) for word in words if "=" in word)
        if (model := flags["--served-model-name"]) in script["real"]:
            note_requests_to_the_engine(model)
        else:
            serve(model, int(flags["--port"]))


attend(sys.orig_argv)
