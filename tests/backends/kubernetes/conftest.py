"""The real loop on the test cluster. Jobs really pack a tiny model; a scripted server takes the gate's requests."""

import pytest

from reconciler.controller.observers.tasks import ThreadTasks
from reconciler.controller.platform import connect
from reconciler.controller.state_directory import StateDirectory
from reconciler.git.plumbing.remote import Remote
from tests.checks.server import Server
from tests.cluster.control_plane import NODE, ROOM
from tests.cluster.scripts import Serves
from tests.controller.rig import Rig

SMALL = {
    "generation_params": {"max_input_tokens": 64},
    "gates": {"stress": {"requests": 3, "concurrency": 2}, "fidelity": {"max_perplexity": None}},
}


@pytest.fixture
def healthy(site):
    """Scripts containers as given, and the other containers of a server as sound."""
    with Server(models=("a", "b")) as server:
        yield lambda **given: site.script(**{"download": Serves(), "server": Serves(server.server_port)} | given)


@pytest.fixture
def node_gpus(cluster):
    """Shrinks the node, since the tiny model cannot be split over more than four GPUs."""

    def have(count):
        cluster.patch("Node", None, NODE, {"status": {"allocatable": {"nvidia.com/gpu": str(count)}}}, status=True)

    yield have
    have(ROOM["nvidia.com/gpu"])


@pytest.fixture
def make_rig(site, healthy, tmp_path, model_folders):
    rigs = []

    def make(name="test", **options):
        folder = tmp_path / name
        home = StateDirectory(folder / "state", Remote(str(folder / "fleet")), folder)
        rigs.append(
            Rig(
                folder,
                lambda fleet: connect(home, fleet),
                lambda: ThreadTasks(lambda: None),
                **site.settings,
                name=name,
                defaults=SMALL,
                models={"folders": [str(model_folders)]},
                loop={"retries": 1, "backoff_seconds": 0},
                **options,
            )
        )
        return rigs[-1]

    healthy()
    yield make
    for rig in rigs:
        rig.close()


@pytest.fixture
def rig(make_rig):
    return make_rig()


@pytest.fixture
def deployed(rig):
    rig.submit("a")
    rig.settle()
    assert rig.standing() == ("deployed", "Deployed"), rig.record().message
    return rig
