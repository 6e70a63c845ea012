from datetime import UTC, datetime

import pytest

from reconciler.cli.inspecting.times import parse_time
from reconciler.faults import CannotRun

NOW = datetime(2026, 3, 10, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("2h", "03-10T10:00"),
        ("1d1.5h", "03-09T10:30"),
        ("1w", "03-03T12:00"),
        ("2026-03-01", "03-01T00:00"),
        ("2026-03-01 14:30:00", "03-01T14:30"),
        ("2026-03-01T14:30Z", "03-01T14:30"),
        ("2026-03-01T14:30+02:00", "03-01T12:30"),
    ],
)
def test_a_time_is_an_age_a_date_or_an_iso_time(text, meant):
    assert parse_time("--at", text, NOW).isoformat() == f"2026-{meant}:00+00:00"


@pytest.mark.parametrize("text", ["", "2", "yesterday", "-2h", "2026-13-01", "9" * 400 + "d", "0001-01-01T00:00+02:00"])
def test_anything_else_is_refused_with_the_forms_that_work(text):
    with pytest.raises(CannotRun, match=r"--at cannot be .* an age"):
        parse_time("--at", text, NOW)
