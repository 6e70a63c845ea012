"""Refuses to quantize on the CPU in a job that was given a GPU. It would hold the GPU for hours and not use it."""

import os

from reconciler.faults import Terminal

REQUIRED = "RECONCILER_REQUIRE_GPU"


def check_usable() -> None:
    if not os.environ.get(REQUIRED):
        return
    import torch

    try:
        torch.zeros(1, device="cuda")
    except (RuntimeError, AssertionError) as error:  # a build with no CUDA asserts
        cause = str(error).strip().partition("\n")[0][:300].rstrip(".")
        advice = "Check that the node's driver is 580 or later and is mounted in the pod, and then raise redeploy."
        raise Terminal("GpuUnusable", f"The job holds a GPU but cannot use it: {cause}. {advice}") from None
