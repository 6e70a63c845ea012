import re
import subprocess
import sys

import pytest

from reconciler.cli.demo.story import scratch_env
from tests.gateway.scripted import Scripted
from tests.gateway.site import FORMATTED, Site


@pytest.fixture
def server():
    with Scripted() as server:
        yield server


@pytest.fixture
def chat(tmp_path, server):
    site = Site(tmp_path / "site")
    site.promote("a", server.url, **FORMATTED)
    with site.gateway() as front:
        yield lambda id, lines: subprocess.run(
            [sys.executable, "-m", "reconciler", "chat", id, "--url", front.url],
            input=lines,
            capture_output=True,
            text=True,
            env=scratch_env(tmp_path),
        )


def test_each_line_is_answered_and_sent_with_the_conversation_so_far(chat, server):
    done = chat("a", "Hello\nGoodbye\n")
    assert (done.returncode, done.stdout) == (0, "reply 0\nreply 0\n")
    assert re.search("Hello.*reply 0.*Goodbye", server.asked[-1]["prompt"], re.DOTALL)


def test_an_error_within_the_stream_is_reported(chat, server):
    server.breaks = True
    done = chat("a", "Hello\n")
    assert (done.returncode, "broke off" in done.stderr) == (2, True)


def test_an_unknown_submission_is_named(chat):
    done = chat("nope", "")
    assert (done.returncode, "nope" in done.stderr) == (2, True)
