"""manifests/install, as kubectl and a real API server take it."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import yaml

from reconciler.backends.kubernetes.preflight.access import NEEDED
from tests.git.servers import git_http
from tests.tools import tool

INSTALL = Path(__file__).parents[1] / "manifests/install"


@pytest.fixture(scope="module")
def built():
    text = subprocess.check_output([tool("kubectl"), "kustomize", INSTALL], env={"KUBECONFIG": os.devnull})
    return {document["kind"]: document for document in yaml.safe_load_all(text)}


@pytest.fixture
def git_env(built, tmp_path):
    """The controller's git variables, with `tmp_path` where its Secret is mounted."""
    [container] = built["Deployment"]["spec"]["template"]["spec"]["containers"]
    [mount] = [mount["mountPath"] for mount in container["volumeMounts"] if mount["name"] == "git"]
    env = {e["name"]: e["value"].replace(mount, str(tmp_path)) for e in container["env"] if e["name"][:4] == "GIT_"}
    return env | {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "GIT_TERMINAL_PROMPT": "0"}


def test_deleting_the_install_takes_nothing_cluster_wide_and_no_secret(built):
    assert built.keys() == {"ServiceAccount", "Role", "RoleBinding", "Deployment", "Service"}
    assert {document["metadata"]["namespace"] for document in built.values()} == {"reconciler"}


def test_the_role_grants_exactly_what_doctor_asks_for(built):
    rules = built["Role"]["rules"]
    granted = {(g, r, v) for rule in rules for g in rule["apiGroups"] for r in rule["resources"] for v in rule["verbs"]}
    assert granted == {(kind.group, kind.plural, verb) for kind, verbs in NEEDED.items() for verb in verbs}


def test_the_server_accepts_the_install_and_its_pod_is_restricted(cluster, built):
    cluster.kubectl("apply", "-f", INSTALL / "namespace.yaml")
    cluster.kubectl("apply", "-k", INSTALL, "--dry-run=server", "--warnings-as-errors")
    cluster.kubectl("-n", "reconciler", "apply", "-f", INSTALL / "role.yaml")

    def admit(spec):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "controller"}, "spec": spec}
        cluster.kubectl("-n", "reconciler", "create", "--dry-run=server", "-f", "-", input=json.dumps(pod))

    spec = built["Deployment"]["spec"]["template"]["spec"]
    admit(spec)
    with pytest.raises(RuntimeError, match='violates PodSecurity "restricted'):
        admit(spec | {"securityContext": {}})


@pytest.mark.parametrize("ending", ["", "\n"])
def test_git_logs_in_with_the_token_in_the_secret(git_env, tmp_path, ending):
    token = r"""a$b 'c" \n%s*"""
    subprocess.run(["git", "init", "--quiet", "--bare", tmp_path / "fleet.git"], check=True)
    with git_http(tmp_path, "bot", token) as server:
        command = ["git", "ls-remote", f"http://{server.host}/fleet.git"]
        assert subprocess.run(command, env=git_env, capture_output=True).returncode
        (tmp_path / "username").write_text(f"bot{ending}")
        (tmp_path / "password").write_text(token + ending)
        done = subprocess.run(command, env=git_env, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


def test_ssh_takes_the_key_and_trusts_only_the_hosts_in_the_secret(git_env, tmp_path):
    # With -G, ssh prints its settings and connects to nothing.
    printed = subprocess.check_output(f"{git_env['GIT_SSH_COMMAND']} -G 127.0.0.1", shell=True, text=True)
    wanted = {f"identityfile {tmp_path}/identity", f"userknownhostsfile {tmp_path}/known_hosts"}
    assert wanted | {"stricthostkeychecking true", "batchmode yes"} <= set(printed.splitlines())
