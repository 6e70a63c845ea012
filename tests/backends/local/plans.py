"""A service's plan, of which only what starts a server is filled in with care."""

from reconciler.core.types.artifact import Model
from reconciler.core.types.plans import Pin, WorkloadPlan


def service_plan(*args, gpus=1):
    manifest = {"args": list(args), "env": {"A": "1"}}
    return WorkloadPlan(
        "a-1", "1", "a", Pin(Model("acme/tiny", "0" * 40, None, 1), None, 0), "key", gpus, {}, manifest, None
    )
