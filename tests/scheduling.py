"""Which tests share one of xdist's processes, and in what order they start."""

import gc

import pytest

# What takes a minute and starts last would leave the other processes idle at the end.
LONG = (
    "tests/docs/test_guides.py",
    "tests/stored/test_takeover.py",
    "tests/cli/test_running.py",
    "tests/packing/test_compressor.py",
    "tests/simulation/",
    "tests/arena/test_story.py",
    "tests/checks/test_real_models.py",
    "tests/gateway/test_updates.py",
    "tests/gateway/test_canaries.py",
    "tests/cli/test_demo.py",
    "tests/faults/",
    "tests/test_action.py",
    "tests/controller/test_local.py",
    "tests/controller/test_faults.py",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Each process that uses the cluster starts its own, so those tests form one group. Otherwise a file is one."""
    if hasattr(config, "workerinput"):
        items.sort(key=lambda item: (not _uses_cluster(item), not item.nodeid.startswith(LONG)))
        for item in items:
            item.add_marker(pytest.mark.xdist_group("cluster" if _uses_cluster(item) else item.nodeid.split("::")[0]))


def _uses_cluster(item):
    return "cluster" in item.fixturenames or item.get_closest_marker("cluster") is not None


def pytest_configure(config):
    config.addinivalue_line("markers", "cluster: asks for the test cluster only while it runs")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    # Importing torch makes millions of lasting objects, which the collector would walk again and again.
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()
