import json
import os
import re
import subprocess
import sys

import pytest

from reconciler.spec.loading.folder import read_folder
from reconciler.spec.loading.loader import load_fleet
from tests.models import SMOL

COMMIT = "0123456789" * 4


def reconciler(folder, *arguments, online=False):
    environment = os.environ | ({} if online else {"HF_HUB_OFFLINE": "1"})
    command = [sys.executable, "-m", "reconciler", "-C", folder, *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=environment)


def git(folder, *arguments):
    command = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@localhost", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def valid_fleet(folder):
    fleet = load_fleet(read_folder(folder))
    assert fleet.findings == ()
    return fleet


@pytest.fixture
def fleet(tmp_path):
    (tmp_path / "submissions").mkdir()
    return tmp_path


def test_init_makes_a_valid_fleet_with_a_name_of_its_own_and_no_commit(tmp_path):
    folders = [tmp_path / parent / "2 Café Fleets" for parent in "ab"]
    for folder in folders:
        assert "reconciler sync" in reconciler(folder, "init").stdout
    first, second = (valid_fleet(folder).settings for folder in folders)
    assert first.name != second.name
    assert first.defaults == {"serving": {"share": True}}
    assert first.git.branch == git(folders[0], "branch", "--show-current")
    assert git(folders[0], "rev-list", "--all") == ""
    assert git(folders[0], "ls-files", "--others").split() == [
        ".github/CODEOWNERS",
        ".github/workflows/validate.yaml",
        ".schemas/route.json",
        ".schemas/settings.json",
        ".schemas/submission.json",
        "reconciler.yaml",
        "submissions/README.md",
    ]


def test_init_keeps_an_existing_repository_and_its_files(tmp_path):
    git(tmp_path, "init", "--initial-branch=trunk")
    reconciler(tmp_path, "init")
    before = read_folder(tmp_path)
    assert reconciler(tmp_path, "init").returncode == 0
    assert read_folder(tmp_path) == before
    assert valid_fleet(tmp_path).settings.git.branch == "trunk"


def test_init_warns_when_it_nests_and_refuses_to_take_over_tracked_files(tmp_path):
    git(tmp_path, "init")
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/page").touch()
    git(tmp_path, "add", ".")
    assert "inside the repository" in reconciler(tmp_path / "fresh", "init").stderr
    assert reconciler(tmp_path / "docs", "init").returncode == 2
    assert [path.name for path in (tmp_path / "docs").iterdir()] == ["page"]


def test_init_leaves_a_bare_repository_alone(tmp_path):
    git(tmp_path, "init", "--bare")
    before = set(tmp_path.iterdir())
    assert reconciler(tmp_path, "init").returncode == 2
    assert set(tmp_path.iterdir()) == before


def test_init_does_not_hide_misnamed_settings(tmp_path):
    (tmp_path / "reconciler.yml").touch()
    assert "rename" in reconciler(tmp_path, "init").stderr
    assert not (tmp_path / "reconciler.yaml").exists()


def test_new_with_a_full_commit_needs_no_network_and_counts_up(fleet):
    first = reconciler(fleet, "new", "Lab/Writer", "--revision", COMMIT, "--quantization", "FP8")
    second = reconciler(fleet, "new", f"https://huggingface.co/Lab/Writer/tree/{COMMIT}")
    assert [first.stdout, second.stdout] == [f"{fleet}/submissions/lab-writer_v{n}.yaml\n" for n in (1, 2)]
    written = [(s.model_repo, s.revision, s.quantization) for s in valid_fleet(fleet).submissions.values()]
    assert written == [("Lab/Writer", COMMIT, "fp8"), ("Lab/Writer", COMMIT, "none")]


def test_new_pins_the_hubs_current_commit(fleet):
    reconciler(fleet, "new", SMOL, online=True)
    assert re.fullmatch("[0-9a-f]{40}", valid_fleet(fleet).submissions["huggingfacetb-smollm2-1_47351_v1"].revision)


@pytest.mark.parametrize("ref", ["refs/heads/status", "refs/remotes/origin/status"])
def test_new_never_reuses_the_id_of_a_record(fleet, ref):
    git(fleet, "init", "--initial-branch=main")
    (fleet / "status").mkdir()
    (fleet / "status/lab-writer_v7.yaml").touch()
    git(fleet, "add", "status")
    git(fleet, "update-ref", ref, git(fleet, "commit-tree", "-m", "Record", git(fleet, "write-tree")))
    assert reconciler(fleet, "new", "lab/writer", "--revision", COMMIT).stdout.endswith("lab-writer_v8.yaml\n")


def test_new_writes_no_revision_for_a_model_from_a_folder(fleet):
    (fleet / "models/lab/writer").mkdir(parents=True)
    (fleet / "models/lab/writer/config.json").write_text("{}")
    (fleet / "reconciler.yaml").write_text("models: {folders: [~no-such-user/models, models]}")
    reconciler(fleet, "new", "lab/writer")
    assert (fleet / "submissions/lab-writer_v1.yaml").read_text().splitlines()[1:] == ["model_repo: lab/writer"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["writer"], "owner/name"),
        (["lab/writer", "--quantization", "fp9"], "must be none, fp8, int8"),
        (["lab/writer", "--revision", "a\nstate: torndown"], "a commit, branch or tag"),
    ],
)
def test_new_refuses_a_bad_argument_and_writes_nothing(fleet, arguments, words):
    done = reconciler(fleet, "new", *arguments)
    assert (done.returncode, done.stdout, read_folder(fleet)) == (2, "", [])
    assert words in done.stderr


def test_new_shows_what_is_wrong_in_the_settings(fleet):
    (fleet / "reconciler.yaml").write_text("nme: a\n")
    done = reconciler(fleet, "new", "lab/writer")
    assert done.returncode == 1
    assert "reconciler.yaml:1:1" in done.stderr


def test_init_and_new_point_editors_at_schemas_in_the_fleet(tmp_path):
    reconciler(tmp_path, "init")
    (tmp_path / ".schemas/submission.json").unlink()
    reconciler(tmp_path, "new", "lab/writer", "--revision", COMMIT)
    for name, title in (("reconciler.yaml", "Settings"), ("submissions/lab-writer_v1.yaml", "Submission")):
        address = re.match(r"# yaml-language-server: \$schema=(.+)", (tmp_path / name).read_text())[1]
        assert json.loads(((tmp_path / name).parent / address).read_text())["title"] == title


def test_init_keeps_the_workflow_and_the_owners_and_refreshes_the_schemas(tmp_path):
    kept = [tmp_path / "CODEOWNERS", tmp_path / ".github/workflows/validate.yaml"]
    for path in (*kept, tmp_path / ".schemas/settings.json"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("# ours")
    done = reconciler(tmp_path, "init", "--owner", "@lab/ops", "--install-source", "vendor/reconciler")
    assert "delete it first" in done.stdout
    assert [path.read_text() for path in kept] == ["# ours"] * 2
    assert not (tmp_path / ".github/CODEOWNERS").exists()
    assert json.loads((tmp_path / ".schemas/settings.json").read_text())["title"] == "Settings"


def test_init_guards_with_the_given_owners_and_writes_no_credential(tmp_path):
    source = "git+https://bot:s3cret@git.test/lab/reconciler@v1"
    done = reconciler(tmp_path, "init", "--owner=@lab/ops", "--owner=ops@lab.test", "--install-source", source)
    rules = [line for line in (tmp_path / ".github/CODEOWNERS").read_text().splitlines() if line[0] != "#"]
    assert rules == [f"{path} @lab/ops ops@lab.test" for path in ("/reconciler.yaml", "/manifests/", "/.github/")]
    workflow = (tmp_path / ".github/workflows/validate.yaml").read_text()
    assert 'SOURCE: "git+https://git.test/lab/reconciler@v1"' in workflow
    assert "s3cret" not in workflow + done.stdout + done.stderr


def test_init_says_what_will_not_work_yet(tmp_path):
    done = reconciler(tmp_path, "init")
    assert "a path on this machine" in done.stderr
    assert "guards nothing" in done.stdout
    assert "warning" not in done.stderr


def test_init_warns_of_a_workflow_that_cannot_install_once_the_fleet_has_a_remote(tmp_path):
    git(tmp_path, "init")
    git(tmp_path, "remote", "add", "origin", "https://git.test/lab/fleet")
    assert "warning: the workflow will fail on GitHub" in reconciler(tmp_path, "init").stderr


@pytest.mark.parametrize("option", ["--owner=ops", "--owner=@a\n* @b", "--install-source=${{ github.token }}"])
def test_init_refuses_a_bad_option_and_writes_nothing(tmp_path, option):
    done = reconciler(tmp_path, "init", option)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert option.partition("=")[0] in done.stderr


def test_new_takes_an_id_and_init_suggests_one(tmp_path):
    assert "--id smol" in reconciler(tmp_path, "init").stdout
    done = reconciler(tmp_path, "new", "Lab/Writer", "--revision", COMMIT, "--id", "writer")
    assert done.stdout == f"{tmp_path}/submissions/writer.yaml\n"
    assert valid_fleet(tmp_path).submissions["writer"].model_repo == "Lab/Writer"


@pytest.mark.parametrize(
    ("id", "cause"),
    [
        ("nested", "submissions/team/nested.yml"),
        ("chat", "routes/chat.yaml"),
        ("default", "is not default"),
        ("../Up", "lower-case"),
        ("", "lower-case"),
    ],
)
def test_new_refuses_an_id_that_is_taken_or_invalid_and_writes_nothing(fleet, id, cause):
    for path in ("submissions/team/nested.yml", "routes/chat.yaml"):
        (fleet / path).parent.mkdir()
        (fleet / path).write_text("broken: [")
    before = sorted(fleet.rglob("*"))
    done = reconciler(fleet, "new", "Lab/Writer", "--revision", COMMIT, "--id", id)
    assert (done.returncode, cause in done.stderr, sorted(fleet.rglob("*"))) == (2, True, before)
