"""The state folder on a disk that is too small for a model."""

import re
import subprocess

import pytest

from tests.cli.user import COMMAND
from tests.models import make_tiny_llama
from tests.witness.fleet import witnessed_fleet

RETRIES = 1
# The disk exists only in this mount namespace, so whatever runs from it is stopped before the shell ends.
ON_A_SMALL_DISK = """
mount -t tmpfs -o size=12m small "$RECONCILER_STATE_DIR" || exit 99
timeout --kill-after=5 60 "$@" sync
status=$?
"$@" down
exit $status
"""


@pytest.fixture
def fleet(tmp_path):
    model = make_tiny_llama(tmp_path / "models/acme/large", hidden_size=96)
    assert (model / "model.safetensors").stat().st_size > 12 * 2**20
    make_tiny_llama(tmp_path / "models/acme/tiny")
    with witnessed_fleet(tmp_path, tmp_path / "models") as fleet:
        yield fleet


def test_a_model_that_does_not_fit_fails_after_its_retries_and_says_why(fleet):
    fleet.configure(loop={"retries": RETRIES})
    fleet.submit("a", model_repo="acme/large")
    fleet.submit("b")
    fleet.state.mkdir()
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", ON_A_SMALL_DISK, "sh", *COMMAND]
    done = subprocess.run(command, cwd=fleet.user.folder, env=fleet.user.env, capture_output=True, text=True)

    packs, said = len(fleet.started("acme/large")), (done.stdout + done.stderr)[-4000:]
    assert (done.returncode, packs) == (1, RETRIES + 1), f"after {packs} pack jobs:\n{said}"
    assert fleet.standing("a") == ("failed", "DiskFull")
    message = fleet.record("a")["message"]
    assert re.search(rf"{re.escape(str(fleet.store))}/\w+ needs \d+ MB.* \d+ MB of 13 MB free", message), message
    assert fleet.standing("b") == ("deployed", "Deployed")
    assert "Traceback" not in done.stderr
