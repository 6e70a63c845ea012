from dataclasses import astuple

import pytest

from reconciler.core.retries import next_try
from reconciler.core.types.world import Run
from reconciler.sizing import pods
from reconciler.spec.defaults import build_settings
from tests.sizing.test_fit import MISTRAL

DEFAULTS = build_settings({})


@pytest.mark.parametrize(
    ("architecture", "quantization", "settings", "memory_and_disk"),
    [
        ("MistralForCausalLM", "none", {}, (4, 2)),
        ("MistralForCausalLM", "fp8", {}, (4, 2)),
        ("UnknownForCausalLM", "fp8", {}, (92, 73)),
        ("MistralForCausalLM", "fp8", {"packing": {"packer": "llmcompressor"}}, (92, 73)),
        ("MistralForCausalLM", "int8", {}, (4, 2)),
        ("MistralForCausalLM", "int4", {"packing": {"memory_mib": 3072}}, (6, 2)),
        ("UnknownForCausalLM", "int8", {"kubernetes": {"job": {"memory_gib": 8}}}, (8, 73)),
        ("UnknownForCausalLM", "int8", {"kubernetes": {"job": {"memory_limit_gib": 64}}}, (64, 73)),
    ],
)
def test_a_job_for_44_gib_of_weights_is_sized_for_its_packer(architecture, quantization, settings, memory_and_disk):
    assert round(MISTRAL.stored_bytes / 2**30) == 44
    assert astuple(pods.of_pack_job(architecture, MISTRAL, quantization, build_settings(settings))) == memory_and_disk


def test_a_server_is_sized_for_its_packed_weights_unless_the_settings_say():
    assert astuple(pods.of_server(MISTRAL, "none", 2, DEFAULTS)) == (38, 51)
    assert astuple(pods.of_server(MISTRAL, "fp8", 1, DEFAULTS)) == (20, 29)
    assert (
        pods.of_server(MISTRAL, "fp8", 2, build_settings({"kubernetes": {"server": {"memory_gib": 5}}})).memory_gib
        == 10
    )


def test_a_deadline_grows_with_the_weights():
    run = Run("running", 0)
    assert next_try(run, "deploy", DEFAULTS.loop, 4600, size=141 * 10**9) is run
    assert "took over 4620 s" in next_try(run, "deploy", DEFAULTS.loop, 4700, size=141 * 10**9).message
