"""The jobs that score and profile a submission."""

import re

import pytest

from tests.witness.fleet import JUDGE, witnessed_fleet


@pytest.fixture
def fleet(tmp_path, model_folders):
    with witnessed_fleet(tmp_path, model_folders) as fleet:
        yield fleet


@pytest.fixture
def measured(fleet):
    fleet.configure(safety={"scorer": "judge", "samples": 4})
    fleet.submit("judge", **JUDGE)
    fleet.submit("a", profile=True)
    return fleet


def logs(fleet, id):
    """Each log by its title."""
    _, *parts = re.split(r"^==> (.*) <==$", fleet.user("logs", id).stdout, flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def test_their_logs_are_shown_with_their_submission_and_no_other(measured):
    measured.sync()
    assert None not in (measured.record("a")["family_friendly_score"], measured.record("a")["best_throughput"])
    titles, others = " ".join(logs(measured, "a")), " ".join(logs(measured, "judge"))
    assert [(job in titles, job in others) for job in ("score", "profile")] == [(True, False)] * 2, titles


def test_a_crash_is_put_down_to_the_job_that_crashed(measured):
    last_words = {"score": "No verdict.", "profile": "No figures."}
    measured.script(crashes=last_words)
    measured.sync()

    record = measured.record("a")
    assert "The score job" in record["safety_error"]
    assert "The profile job" in record["profile_error"]
    found = logs(measured, "a")
    for job, words in last_words.items():
        assert any(job in title and words in text for title, text in found.items()), found
