import json
import os
import subprocess
import sys

import pytest

from reconciler.backends.local.environment import for_job, for_server
from tests.packing.artifacts import with_manifest
from tests.store.places import FolderPlace

CONTROLLERS = {
    *("RECONCILER_API_KEYS", "RECONCILER_API_KEY", "RECONCILER_WEBHOOK_SECRET", "RECONCILER_SLACK_URL"),
    *("RECONCILER_GITHUB_TOKEN", "GITHUB_TOKEN", "GH_TOKEN", "OPENAI_API_KEY", "KUBECONFIG", "SOME_PASSWORD"),
    *("RECONCILER_DATABASE_URL", "PGPASSWORD", "PGPASSFILE", "RECONCILER_REPO", "RECONCILER_SIGNING_KEY"),
    *("GIT_SSH_COMMAND", "GIT_ASKPASS", "GIT_CONFIG_COUNT", "GIT_CONFIG_VALUE_0", "SSH_AUTH_SOCK"),
}
HUB = {"HF_TOKEN", "HF_TOKEN_PATH", "HUGGING_FACE_HUB_TOKEN"}
S3 = {
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_PROFILE", "AWS_ROLE_ARN"),
    *("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_SHARED_CREDENTIALS_FILE"),
}
SETTINGS = {
    *("PATH", "HOME", "HTTPS_PROXY", "LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES", "TOKENIZERS_PARALLELISM"),
    *("VLLM_MAX_TOKENS", "HF_HOME", "HF_HUB_OFFLINE", "AWS_ENDPOINT_URL", "AWS_EC2_METADATA_DISABLED"),
}
ENVIRONMENT = dict.fromkeys(CONTROLLERS | HUB | S3 | SETTINGS, "12345678")


@pytest.mark.parametrize(
    ("command", "secrets"),
    [
        ("pack acme/m --to=/store/key", HUB),
        ("pack acme/m --to=s3://models/key", HUB | S3),
        ("pack acme/m --to=/store/key --calibration=s3://texts/a", HUB | S3),
        ("publish /store/key --to=ours", HUB),
        ("publish s3://models/key --to=ours", HUB | S3),
        ("score URL --conversations=/texts/a", set()),
        ("score URL --conversations=s3://texts/a", S3),
        ('profile URL --submission={"model_name":"=s3://"}', set()),
    ],
)
def test_a_job_gets_the_settings_and_the_secrets_that_it_uses(command, secrets):
    assert for_job(ENVIRONMENT, command.split()).keys() == SETTINGS | secrets


def test_a_server_gets_no_secret_and_its_download_only_those_for_s3():
    assert for_server(ENVIRONMENT).keys() == SETTINGS
    assert for_server(ENVIRONMENT, downloads=True).keys() == SETTINGS | S3


def test_the_download_does_not_hand_its_credentials_to_the_server(tmp_path):
    place = FolderPlace(tmp_path / "artifact")
    for name, data in with_manifest({"weights": b"1"}).items():
        place.put(name, data)
    download = [sys.executable, "-m", "reconciler.backends.local.download", place.url, "weights", "report.json"]
    server = [sys.executable, "-c", "import json, os; print(json.dumps(list(os.environ)))"]
    printed = subprocess.check_output([*download, *server], cwd=tmp_path, env=os.environ | dict.fromkeys(S3, "x"))
    assert set(json.loads(printed.splitlines()[-1])) & (S3 | {"PATH"}) == {"PATH"}
