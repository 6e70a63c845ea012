"""The controller's secrets reach neither git nor the processes that have no use for them."""

import pytest

from tests.cli.user import closed_port
from tests.witness.fleet import ENGINE, JUDGE, witnessed_fleet

KEYS = ("first-gateway-key", "second-gateway-key")


@pytest.fixture
def fleet(tmp_path, model_folders):
    with witnessed_fleet(tmp_path, model_folders) as fleet:
        yield fleet


def test_each_key_of_the_gateway_is_redacted_from_a_log_tail(fleet):
    fleet.user.env["RECONCILER_API_KEYS"] = ", ".join(KEYS)
    fleet.script(crashes={ENGINE: f"It saw {KEYS[1]} and then {KEYS[0]} go by."})
    fleet.submit("a")
    fleet.sync(expect=1)

    assert "It saw [redacted] and then [redacted] go by." in fleet.record("a")["message"]
    committed = fleet.user.git("log", "--patch", "status")
    assert not [key for key in KEYS if key in committed]


def test_jobs_and_servers_get_only_the_secrets_that_they_need(fleet):
    with closed_port() as nowhere:
        controllers = {
            "RECONCILER_API_KEYS": ",".join(KEYS),
            "RECONCILER_API_KEY": KEYS[0],
            "RECONCILER_WEBHOOK_SECRET": "the-webhooks-secret",
            "RECONCILER_GITHUB_TOKEN": "the-token-for-statuses",
            "RECONCILER_SLACK_URL": f"{nowhere}/slack",
            "RECONCILER_DATABASE_URL": f"sqlite:///{fleet.user.scratch}/votes.db",
            "PGPASSWORD": "the-databases-password",
        }
        fleet.user.env |= controllers | {"HF_TOKEN": "the-hubs-token", "GITHUB_API_URL": nowhere}
        fleet.configure(safety={"scorer": "judge", "samples": 4}, notify={"slack": {"events": []}})
        fleet.submit("judge", **JUDGE)
        fleet.submit("a", profile=True)
        fleet.sync()

    def given(word):
        processes = fleet.started(word)
        assert processes, word
        return {name for process in processes for name in process["variables"]} & {*controllers, "HF_TOKEN"}

    assert (given("pack"), given(ENGINE)) == ({"HF_TOKEN"}, set())
    assert given("score") | given("profile") <= {"HF_TOKEN"}
