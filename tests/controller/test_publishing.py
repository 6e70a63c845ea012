import pytest

from reconciler.faults import Failure

TEXT = {"url": "text.txt", "sha256": "a" * 64}


@pytest.fixture
def rig(make_rig):
    return make_rig(models={"publish_to": "ours"})


def fail_publishing(rig, kind):
    failure = Failure(kind, "PushRefused", "The token may not write.")
    rig.backend.job_fate = lambda plan: failure if plan.manifest["args"][0] == "publish" else None


def test_what_is_quantized_and_deployed_is_published_once(rig):
    rig.submit("a", "twin", quantization="fp8")
    rig.submit("plain", model_repo="acme/other")
    assert rig.settle()["start_job"] == 3
    assert [rig.record(id).artifact.published for id in ("a", "twin", "plain")] == [*["ours/tiny-FP8"] * 2, None]
    rig.restart()
    rig.submit("a", quantization="fp8", redeploy=1)
    assert rig.settle()["start_job"] == 0


@pytest.mark.parametrize("kind", ["terminal", "retry", "outage"])
def test_a_failed_push_fails_no_deployment_holds_up_no_sync_and_is_tried_again(rig, kind):
    fail_publishing(rig, kind)
    rig.submit("a", quantization="fp8")
    rig.settle()
    record, commits = rig.record(), rig.counts["record"]
    assert (record.status, record.artifact.publish_error) == ("deployed", "PushRefused: The token may not write.")
    rig.spend(3 * 3600, passes=6)
    assert (rig.counts["record"], rig.counts["start_job"] > 2) == (commits, True)

    rig.backend.job_fate = lambda plan: None
    rig.spend(2 * 3600)
    rig.settle()
    assert (rig.record().artifact.published, rig.record().artifact.publish_error) == ("ours/tiny-FP8", None)


def test_a_teardown_takes_a_failed_push_along(rig):
    fail_publishing(rig, "terminal")
    rig.submit("a", quantization="fp8")
    rig.settle()
    rig.delete("a")
    rig.settle()
    assert (rig.backend.jobs, rig.store.artifacts) == ({}, {})


def test_another_calibration_text_packs_only_what_was_calibrated(make_rig):
    rig = make_rig(packing={"calibration": TEXT})
    rig.submit("a", quantization="int4-gptq")
    rig.submit("b", quantization="int4")
    rig.settle()
    a, b = (rig.record(id).artifact.key for id in "ab")
    rig.configure(packing={"calibration": {"sha256": "b" * 64}, "packer": "llmcompressor"})
    assert rig.settle()["start_job"] == 1
    assert (rig.record("a").artifact.key != a, rig.record("b").artifact.key) == (True, b)
