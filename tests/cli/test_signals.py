import json
import signal

import httpx

from tests.cli.user import closed_port, scratch_user, until
from tests.controller.test_webhook import BODY, SECRET, SIGNED
from tests.notify.receivers import TOKEN, Receivers


def test_a_webhook_brings_a_merge_in_and_its_outcome_is_logged_measured_and_told(tmp_path):
    with closed_port() as url:
        address = url.removeprefix("http://")
    with scratch_user(tmp_path) as user, Receivers() as receivers, httpx.Client(trust_env=False) as http:
        user("init")
        user.append("reconciler.yaml", "loop: {poll_seconds: 3600}\nnotify: {github: {repository: acme/fleet}}\n")
        user.commit()
        user.env |= {"RECONCILER_WEBHOOK_SECRET": SECRET.decode(), "RECONCILER_SLACK_URL": receivers.slack_url}
        user.env |= {"RECONCILER_GITHUB_TOKEN": TOKEN, "GITHUB_API_URL": receivers.url}
        with user.background("run", "--listen", address, "--log-format", "json") as loop:
            loop.wait_for("Following")
            until(lambda: http.get(f"{url}/readyz").is_success)
            user.append("submissions/a.yaml", f"model_repo: acme/tiny\nquantization: {TOKEN}\n")
            user.commit()
            receivers.merged.add(user.git("rev-parse", "HEAD"))
            assert http.post(f"{url}/webhook", content=BODY, headers=SIGNED).status_code == 202
            until(lambda: 'reconciler_submissions{status="failed"} 1.0' in http.get(f"{url}/metrics").text)
            assert loop.end(signal.SIGTERM) == 0
        lines = [json.loads(line) for line in loop.log.read_text().splitlines()]
        assert [(line["submission"], line["event"]) for line in lines if "event" in line] == [("a", "failed")]
        [message], [(commit, _, state, text)] = receivers.messages, receivers.statuses
        assert (commit, state) == (user.git("rev-parse", "HEAD"), "failure")
        assert "`a` failed (InvalidSubmission)" in message
        [comment] = receivers.comments
        assert "1 of 1 failed" in comment["body"]
        assert TOKEN not in comment["body"] + message + text + loop.log.read_text()

        user.git("rm", "--quiet", "submissions/a.yaml")
        user.commit()
        done = user("sync", "--log-format", "json", PYTHONPROFILEIMPORTTIME="1")
        assert "prometheus_client" not in done.stderr
        assert "`a` torndown" in receivers.messages[-1]
