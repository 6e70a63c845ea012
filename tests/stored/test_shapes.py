"""Everything that the release wrote is decoded, and encoded again to the same bytes."""

import json
from dataclasses import dataclass

import msgspec
import pytest

from reconciler.core.types.refs import OperationRef
from reconciler.spec.defaults import build_submission, overlay, submission_defaults
from reconciler.spec.submission import Submission
from reconciler.stored import NewerFormat, Unreadable
from reconciler.stored.v1 import submission as stored_submission
from reconciler.stored.v1.jobs import job_key, job_ref
from reconciler.stored.v1.promotion import decode_promotion, store_promotion
from reconciler.stored.v1.record import decode_record, encode_record
from reconciler.stored.v1.state import decode_placement, decode_state, encode_placement, encode_state
from tests.stored.release import FORMAT1

ADDRESS = FORMAT1 / "machine/state/live/addresses/chat.json"
KINDS = {
    "*/status/*.yaml": (decode_record, encode_record),
    "*/status/loop/*.json": (decode_state, encode_state),
    "*/status/fleet.json": (decode_placement, encode_placement),
    "machine/state/live/addresses/*.json": (decode_promotion, lambda each: msgspec.json.encode(store_promotion(each))),
}


@pytest.mark.parametrize("pattern", KINDS)
def test_what_the_release_wrote_is_written_again_byte_for_byte(pattern):
    (decode, encode), paths = KINDS[pattern], sorted(FORMAT1.glob(pattern))
    assert paths
    for path in paths:
        assert encode(decode(path.read_bytes())).decode() == path.read_text(), path


@pytest.mark.parametrize(("change", "error"), [({"format": 2}, NewerFormat), ({"submission": {}}, Unreadable)])
def test_a_promotion_that_cannot_be_decoded_says_so(change, error):
    with pytest.raises(error):
        decode_promotion(json.dumps(json.loads(ADDRESS.read_bytes()) | change))


@pytest.mark.parametrize("kind", ["pack", "publish", "score", "profile"])
def test_a_jobs_key_names_its_kind(kind):
    ref = OperationRef(kind, "a" * 24)
    assert (job_ref(job_key(ref)), job_ref(f"{ref.key}-unknown")) == (ref, None)


def test_a_new_required_field_of_a_submission_loses_no_promotion_and_changes_no_version(monkeypatch):
    @dataclass(frozen=True, kw_only=True)
    class Later(Submission):
        vocabulary: str | None
        evaluation: dict

    added = {"vocabulary": None, "evaluation": {"cases": None, "limit": 5}}
    monkeypatch.setattr(stored_submission, "Submission", Later)
    monkeypatch.setattr(stored_submission, "submission_defaults", lambda: overlay(submission_defaults(), added))
    monkeypatch.setattr(stored_submission, "_later_defaults", stored_submission._later_defaults.__wrapped__)

    written = json.loads(ADDRESS.read_bytes())["submission"]
    read = decode_promotion(ADDRESS.read_bytes()).submission
    assert (read.vocabulary, read.evaluation) == tuple(added.values())
    assert stored_submission.store_submission(read) == written

    chosen = Later(
        **vars(build_submission("a", {"model_repo": "a/b"})),
        vocabulary="a/c",
        evaluation={"cases": "x", "limit": 5},
    )
    assert stored_submission.store_submission(chosen)["evaluation"] == {"cases": "x"}
    assert stored_submission.load_submission(stored_submission.store_submission(chosen)) == chosen
