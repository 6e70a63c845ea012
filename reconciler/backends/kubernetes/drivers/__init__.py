"""The kinds of object that a workload can be: one driver for each value of `kubernetes.workload`."""

from reconciler.backends.kubernetes.drivers.deployment import DeploymentDriver
from reconciler.backends.kubernetes.drivers.driver import Driver
from reconciler.backends.kubernetes.drivers.inferenceservice import InferenceServiceDriver
from reconciler.core.types.plans import Document

DRIVERS: dict[str, Driver] = {"inferenceservice": InferenceServiceDriver(), "deployment": DeploymentDriver()}


def driver_of(manifest: Document) -> Driver:
    """A promoted workload keeps its kind until a workload of the fleet's new kind has replaced it."""
    if "kind" not in manifest:  # a live object, which is cached without it
        return next(driver for driver in DRIVERS.values() if driver.pod(manifest) is not None)
    return DRIVERS[manifest["kind"].lower()]
