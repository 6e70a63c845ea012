"""Scale to zero on the local backend: the loop, a real engine and two gateways, as processes."""

import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from copy import copy

from tests.cli.user import scratch_user, until
from tests.gateway.site import Front
from tests.gateway.test_holding import client_that_leaves

FILE = "model_repo: acme/tiny\nformatter: {}\nserving: {replicas: 0, idle_seconds: 1}\n"


@contextmanager
def gateway(user, name):
    operator = copy(user)
    operator.scratch = user.scratch / name
    operator.scratch.mkdir()
    with operator.background("gateway", "--listen=127.0.0.1:0") as process:
        process.wait_for("/v1.")
        with closing(Front(re.search(r"(http://\S+)/v1", process.log.read_text())[1])) as front:
            yield front
        assert process.end(signal.SIGTERM) == 0


def test_an_idle_model_sleeps_and_requests_wake_it_with_no_commit_and_no_gate(tmp_path, model_folders):
    def engines():
        return user.processes("reconciler.engine")

    def is_asleep():
        return not engines() and all(card.asleep for front in (one, other) for card in front.openai.models.list())

    with scratch_user(tmp_path) as user, ExitStack() as stack:
        user.init(model_folders)
        (user.folder / "submissions/a.yaml").write_text(FILE)
        user.commit()
        with user.background("run") as loop:
            one, other = (stack.enter_context(gateway(user, name)) for name in ("one", "other"))
            loop.wait_for("deployed at")
            until(is_asleep)
            assert loop.end(signal.SIGTERM) == 0
        branches = user.git("for-each-ref")

        with client_that_leaves(one):
            until(lambda: one.metric("waiting") == 1)
        until(lambda: one.metric("waiting") == 0)

        with ThreadPoolExecutor() as pool, user.background("run") as loop:
            loop.wait_for("Following")
            assert user.records()["a"]["status"] == "deployed"
            assert not engines()
            whole, streamed = pool.submit(one.chat), pool.submit(lambda: list(other.chat(stream=True)))
            assert (whole.result().model, streamed.result()[-1].model) == ("a", "a")
            assert other.metric("hold_seconds_count") == 1
            until(is_asleep)
            assert loop.end(signal.SIGTERM) == 0
        assert " a: " not in loop.log.read_text()  # a gate would report its progress
        assert user.git("for-each-ref") == branches
