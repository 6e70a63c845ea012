import json
import subprocess
import sys

import pytest

GOOD = "model_repo: lab/writer\n"


def validate(folder, *arguments, python=()):
    command = [sys.executable, *python, "-m", "reconciler", "-C", folder, "validate", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture
def fleet(tmp_path):
    submissions = tmp_path / "fleet/submissions"
    (submissions / "team").mkdir(parents=True)
    (submissions / "good.yaml").write_text(GOOD)
    (submissions / "team/bad.yml").write_text(GOOD + "stat: active\n")
    return submissions.parent


def test_an_error_is_printed_with_its_place_and_exits_1(fleet):
    done = validate(fleet)
    assert done.stdout == 'submissions/team/bad.yml:2:1: unknown field "stat"; did you mean "state"?\n'
    assert (done.returncode, done.stderr) == (1, "Checked 2 submissions: 1 error.\n")


def test_json_lists_findings_and_a_warning_exits_0(fleet):
    (fleet / "submissions/team/bad.yml").write_text(GOOD + "formatter:\n  bot_template: '{{message}}'\n")
    done = validate(fleet, "--format", "json")
    (finding,) = json.loads(done.stdout)
    assert "leaves braces" in finding.pop("message")
    place = {"path": "submissions/team/bad.yml", "line": 3, "column": 3}
    assert (done.returncode, finding) == (0, place | {"severity": "warning", "field": "formatter.bot_template"})


def test_files_and_folders_narrow_the_report(fleet):
    assert validate(fleet, "submissions/good.yaml").returncode == 0
    assert validate(fleet, fleet / "submissions/team").returncode == 1


def test_a_file_elsewhere_is_checked_as_a_submission_of_the_fleet(fleet, tmp_path):
    (fleet / "submissions/good.yaml").write_text(GOOD + "task: classify\nstate: inactive\n")
    (tmp_path / "bad.yaml").write_text(GOOD + "reward_model: good\n")
    (fleet / "bad.yaml").write_text(GOOD + "redeploy: x\n")
    findings = json.loads(validate(fleet, tmp_path / "bad.yaml", "bad.yaml", "--format", "json").stdout)
    assert {(finding["path"], finding["severity"]) for finding in findings} == {
        (str(tmp_path / "bad.yaml"), "warning"),
        ("bad.yaml", "error"),
    }


def test_a_named_file_needs_no_fleet(tmp_path):
    (tmp_path / "a.yaml").write_text(GOOD)
    done = validate(tmp_path, "a.yaml")
    assert (done.returncode, done.stderr) == (0, "Checked 1 submission: all valid.\n")


def test_a_link_is_refused(fleet):
    (fleet / "submissions/link.yaml").symlink_to("good.yaml")
    assert "symbolic links" in validate(fleet, "submissions/link.yaml").stdout


@pytest.mark.parametrize(("arguments", "words"), [((), "is not a fleet"), (("a.yaml",), "no file a.yaml")])
def test_nothing_to_check_is_a_wrong_call(tmp_path, arguments, words):
    done = validate(tmp_path, *arguments)
    assert done.returncode == 2
    assert words in done.stderr


def test_nothing_heavy_is_imported(fleet):
    imported = {line.split("|")[-1].strip() for line in validate(fleet, python=["-Ximporttime"]).stderr.splitlines()}
    assert "yaml" in imported
    assert imported.isdisjoint({"torch", "boto3", "kubernetes", "git", "huggingface_hub", "aiohttp", "httpx2"})


def test_a_parser_that_vllm_lacks_is_an_error_on_its_line(fleet):
    (fleet / "submissions/team/bad.yml").write_text(GOOD + "serving:\n  args:\n    reasoning-parser: qwen_3\n")
    (fleet / "submissions/good.yaml").write_text(GOOD + "serving: {args: {reasoning-parser: qwen3}}\n")
    done = validate(fleet)
    [line] = done.stdout.splitlines()
    assert (done.returncode, line.partition(" ")[0]) == (1, "submissions/team/bad.yml:4:5:")
    assert line.endswith('has no reasoning-parser "qwen_3"; did you mean "qwen3"?')
