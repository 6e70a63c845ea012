import pytest
import yaml

from reconciler.spec.scaffolding.github import workflow_text
from tests.workflows import ROOT, lint

COMMIT = "0123456789" * 4
AWKWARD = './vendor/it\'s "é" $(id) `id` %s #: \\n.whl'


def steps(source):
    return yaml.safe_load(workflow_text(source, "main"))["jobs"]["validate"]["steps"]


def test_every_workflow_that_init_writes_passes_actionlint_and_zizmor(tmp_path):
    cases = [(f"git+https://github.com/lab/reconciler@{COMMIT}", "main"), (AWKWARD, "v1+fix"), ("", None)]
    for number, (source, branch) in enumerate(cases):
        (tmp_path / f"{number}.yaml").write_text(workflow_text(source, branch))
    assert lint(*tmp_path.iterdir()) == []


def test_the_linters_both_object_to_a_title_in_a_script(tmp_path):
    unsafe = workflow_text("", "main").replace("$AUTHOR", "${{ github.event.pull_request.title }}")
    (tmp_path / "unsafe.yaml").write_text(unsafe)
    assert len(lint(tmp_path / "unsafe.yaml")) == 2


@pytest.mark.parametrize("address", ["https://github.com/lab/reconciler.git", "ssh://git@github.com/lab/reconciler"])
def test_a_commit_on_github_is_used_as_the_action(address):
    assert steps(f"git+{address}@{COMMIT}")[-1]["uses"] == f"lab/reconciler@{COMMIT}"


@pytest.mark.parametrize("source", [AWKWARD, "git+https://github.com/a/b@main", f"git+https://git.test/a/b@{COMMIT}"])
def test_any_other_source_reaches_pip_as_text(source):
    assert steps(source)[-3]["env"]["SOURCE"] == source


def test_the_workflow_and_the_action_run_the_same_scripts():
    action = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"]
    assert [step.get("run") or step["uses"] for step in action] == [
        step.get("run") or step["uses"] for step in steps("")[1:]
    ]
    assert not any("${{" in step.get("run", "") for step in action)
