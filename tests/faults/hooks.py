"""Loaded into each Python process of a fleet under test, as its `sitecustomize`.

The loop notes each piece of work in the file `JOURNAL`. With `KILL_AT` it gets SIGKILL at the worst moment of that
work: when it has had its effect, and nothing is recorded yet. With `SCRIPTED`, a local server needs no torch.
"""

import os
import pkgutil
import signal
import sys
from functools import wraps
from pathlib import Path

BACKENDS = {
    "local": "reconciler.backends.local.backend:LocalBackend",
    "kubernetes": "reconciler.backends.kubernetes.backend:KubernetesBackend",
}
EFFECTS = ("start_job", "start_workload", "promote", "withdraw", "delete_workload")


def install():
    if "reconciler.engine" in sys.orig_argv and os.environ.get("SCRIPTED"):
        _serve()
    elif {"run", "sync"} & set(sys.orig_argv):
        _follow("reconciler.hub", "resolve")
        _follow("reconciler.checks.gates.stress.rounds", "run_stress")
        for effect in EFFECTS:
            _follow(BACKENDS[os.environ["BACKEND"]], effect)


def _follow(where, name):
    owner = pkgutil.resolve_name(where)
    work, doomed = getattr(owner, name), os.environ.get("KILL_AT") == name

    @wraps(work)
    def followed(*arguments, **options):
        with Path(os.environ["JOURNAL"]).open("a") as journal:
            journal.write(f"{name}\n")
        if doomed and "progress" in options:
            options["progress"] = _die
        result = work(*arguments, **options)
        return _die() if doomed else result

    setattr(owner, name, followed)


def _die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def _serve():
    from tests.checks.server import Raw, Server

    flags = dict(word.split("=", 1) for word in sys.orig_argv if "=" in word)

    class Engine(Server):
        def server_bind(self):
            self.server_address = ("127.0.0.1", int(flags["--port"]))
            super().server_bind()

        def answer(self, path, body, headers):
            return Raw(200, {}) if path == "/health" else super().answer(path, body and {"n": 1} | body, headers)

    print("serving")
    Engine(models=[flags["--served-model-name"]]).serve_forever()
