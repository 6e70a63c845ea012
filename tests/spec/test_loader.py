import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from reconciler.spec.defaults import schema
from reconciler.spec.fleet import MAX_FILE_BYTES, File
from reconciler.spec.loading.loader import is_fleet_file, load_fleet, load_settings

REPO = "model_repo: lab/writer\n"


def file(path, text):
    return File(path, text if isinstance(text, bytes) else text.encode())


def fleet_of(text, settings=None):
    return load_fleet([file("submissions/a.yaml", text), *([file("reconciler.yaml", settings)] if settings else [])])


def loaded(text, settings=None):
    fleet = fleet_of(text, settings)
    assert fleet.findings == ()
    return fleet.submissions["a"]


@pytest.mark.parametrize("name", ["submission", "settings", "route"])
def test_the_schema_is_a_valid_schema(name):
    Draft202012Validator.check_schema(schema(name))


@pytest.mark.parametrize(
    "text",
    [
        b"\xef\xbb\xbf---\r\nmodel_repo: lab/writer\r\n",
        REPO.encode("utf-16"),
        '{"model_repo": "lab/writer"}',
        REPO + "---\n",
        REPO + "generation_params:\nformatter: {}\ngates:\n  stress:\nrevision:\n",
        REPO + "generation_params: {temperature: '1', top_k: 4e1, max_input_tokens: 1_024, min_p: -0.0}",
        REPO + "gates: {stress: {<<: {requests: 9, rounds: 3}, requests: 30, max_p50_seconds: None}}",
        REPO + "state: Active\nquantization: None\nprofile: off",
        "model_repo: |\n  lab/writer\n",
        "model_repo: https://huggingface.co/lab/writer/tree/main",
        "model_repo: hf.co/lab/writer/?library=vllm",
    ],
)
def test_a_file_as_people_write_it_equals_the_clean_one(text):
    assert repr(loaded(text)) == repr(loaded(REPO))


@pytest.mark.parametrize("typed", ["0777", "off", "1.10", "2031-02-30", "1e5", "12:30", ".nan", "Renée"])
def test_a_text_field_keeps_what_was_typed(typed):
    submission = loaded(f"{REPO}model_name: {typed}\ngeneration_params:\n  stopping_words:\n  - {typed}\n")
    assert (submission.model_name, submission.generation_params.stopping_words) == (typed, (typed,))


def test_an_alias_stands_for_its_anchor_and_other_braces_are_text():
    formatter = loaded(REPO + "formatter:\n  bot_template: &t '{\"a\": {message}} {}'\n  user_template: *t").formatter
    assert formatter.user_template == '{"a": {message}} {}'


@pytest.mark.parametrize(
    ("text", "place", "field", "words"),
    [
        ("serving:\n  rolout: surge", (3, 3), "serving.rolout", 'unknown field "rolout"; did you mean "rollout"?'),
        ("top_k: 3", (2, 1), "top_k", "belongs under generation_params"),
        ("top-k: 3", (2, 1), "top-k", "unknown field"),
        ("serving: {state: active}", (2, 11), "serving.state", "belongs at the top level"),
        ("state: active\nstate: inactive", (3, 1), "state", "twice, first on line 2"),
        ("state: inactiv", (2, 1), "state", 'did you mean "inactive"?'),
        ("state:", (2, 1), "state", "has no value"),
        ("revision: a/../b", (2, 1), "revision", "a commit, branch or tag"),
        ("redeploy: 1.5", (2, 1), "redeploy", "a whole number from 0 to"),
        ("redeploy: true", (2, 1), "redeploy", "a whole number"),
        ("redeploy: " + "9" * 9000, (2, 1), "redeploy", "a whole number"),
        ("generation_params:\n  min_p: .nan", (3, 3), "generation_params.min_p", "a number from 0 to 1"),
        ("generation_params:\n  min_p: 0,1", (3, 3), "generation_params.min_p", "decimal point"),
        ("gates: {stress: {max_p99_seconds: 1e999}}", (2, 18), "gates.stress.max_p99_seconds", "a number above 0"),
        ("generation_params:\n  stopping_words: a", (3, 3), "generation_params.stopping_words", "a list"),
        ("generation_params:\n  stopping_words: [a, '']", (3, 23), "generation_params.stopping_words[1]", "empty"),
        ("generation_params:\n  stopping_words:\n  - ###", (4, 4), "generation_params.stopping_words[0]", "comment"),
        ("generation_params:\n  best_of: 2\n  temperature: 0", (3, 3), "generation_params.best_of", "temperature 0"),
        ("serving: {args: {max-model-len: 1087}}", (2, 18), "serving.args.max-model-len", "(1088)"),
        ("serving: {args: {chat-template: /x}}", (2, 18), "serving.args.chat-template", "is not allowed"),
        ("serving: {args: {--max_num_seqs: 1}}", (2, 18), "serving.args.--max_num_seqs", "max-num-seqs"),
        ("serving: {replicas: 3, max_replicas: 2}", (2, 24), "serving.max_replicas", "below replicas (3)"),
        ("formatter:\n  user_template: '{memory}'", (3, 3), "formatter.user_template", "{user_name}, {message}"),
        ("formatter:\n  user_template: {message}", (3, 3), "formatter.user_template", "in quotes"),
        ("reward_model: judge", (2, 1), "reward_model", "no submission of this fleet"),
        ('model_name: "a\\0"', (2, 1), "model_name", "NUL"),
        ("model_name: " + "x" * 201, (2, 1), "model_name", "the limit is 200"),
        ("[a]: b", (2, 1), "", "name must be text"),
        ("<<: text", (2, 1), "", "a section to merge"),
        ("---\n" + REPO, (2, 1), "", "second document"),
        ("serving:\n\treplicas: 1", (3, 1), "", "not tabs"),
        ('model_name: "open\nstate: active\n', (2, 13), "", "close the quote"),
        ('model_name: "\\ud800"', (2, 16), "", "the character itself"),
        ("<<<<<<< HEAD\nstate: active\n=======\n", (2, 1), "", "merge conflict"),
        ("model_name: !!python/name:os.getcwd", (2, 13), "", "tag"),
        ("model_name: !<%ed%a0%80> a", (1, 1), "", "tag"),
        ("serving: &a {args: *a}", (2, 20), "", "no finished anchor"),
        ("x: " + "[" * 30, (2, 24), "", "deeper than the limit"),
        ("```", (2, 1), "", "Markdown fence"),
        ("state:\xa0active\nredeploy: 1", (2, 1), "", "no-break space"),
        ("#" * MAX_FILE_BYTES, (1, 1), "", "larger than the limit"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_fault_is_one_error_with_its_place_and_its_cause(text, place, field, words):
    fleet = fleet_of(REPO + text)
    (error,) = (finding for finding in fleet.broken["a"] if finding.severity == "error")
    assert ((error.line, error.column), error.field) == (place, field)
    assert words in error.message
    assert not fleet.submissions


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("# nothing\n", "the file is empty"),
        ("state: active", "model_repo is missing"),
        ("model_repo:lab/writer", "a space after the colon"),
        ("model_repo: ../writer", "owner/name"),
        ("model_repo: https://huggingface.co/lab/writer/tree/v2", 'move "v2" to the field revision'),
        (REPO.encode() + "model_name: Renée\n".encode("cp1252"), "save it as UTF-8"),
        ("a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)), "aliases expanded"),
        ("x: " + "[" * 100_000, "20 levels"),
        (f"a: &a {'x' * 200_000}\nb: [*a, *a]", "aliases expanded"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_file_without_a_usable_repo_says_why(text, words):
    (error,) = fleet_of(text).findings
    assert words in error.message


def test_a_no_break_space_is_named_though_the_next_line_shows_the_fault():
    [finding] = fleet_of("model_repo:\xa0lab/writer\nredeploy: 1\n").findings
    assert "line 1 holds a no-break space" in finding.message


def test_all_faults_come_in_one_run_and_none_follows_from_another():
    text = "nope: 1\ngeneration_params:\n  max_input_tokens: 2\nserving:\n  args: {max-model-len: 99}\n"
    findings = fleet_of(text + "formatter: {bot_template: '{x}'}").findings
    assert {finding.field for finding in findings} == {
        "nope",
        "model_repo",
        "generation_params.max_input_tokens",
        "formatter.bot_template",
    }


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("formatter: {bot_template: '{message}\\n'}", "double quotes"),
        ("formatter: {bot_template: '{{message}}'}", "leaves braces"),
        ("formatter: {bot_template: '{message.__class__}'}", "leaves braces"),
        ("reward_formatter: {bot_template: '{{message}}'}", "leaves braces"),
    ],
)
def test_a_doubtful_value_is_a_warning(text, words):
    fleet = fleet_of(REPO + text)
    assert [(finding.severity, words in finding.message) for finding in fleet.findings] == [("warning", True)]
    assert "a" in fleet.submissions


def test_a_broken_reward_model_does_not_break_those_that_name_it():
    fleet = load_fleet([file("submissions/a.yaml", REPO + "reward_model: b"), file("submissions/b.yaml", "[")])
    assert (set(fleet.submissions), set(fleet.broken)) == ({"a"}, {"b"})


def test_a_file_overrides_the_defaults_field_by_field():
    settings = "defaults: {quantization: FP8, generation_params: {top_k: 5, min_p: 0.1}}"
    submission = loaded(REPO + "generation_params: {top_k: 7}", settings)
    sampling = submission.generation_params
    assert (submission.quantization, sampling.top_k, sampling.min_p) == ("fp8", 7, 0.1)


def test_a_clash_with_the_defaults_is_blamed_on_the_line_in_the_file():
    fleet = fleet_of(REPO + "generation_params:\n  temperature: 0", "defaults: {generation_params: {best_of: 4}}")
    assert [(finding.path, finding.line) for finding in fleet.findings] == [("submissions/a.yaml", 3)]


@pytest.mark.parametrize(
    ("settings", "field"),
    [
        ("defaults: {state: gone}", "defaults.state"),
        ("defaults: {formatter: {bot_template: '{x}'}}", "defaults.formatter.bot_template"),
        ("loop: {max_jobs: 0}", "loop.max_jobs"),
        ("[", ""),
    ],
)
def test_submissions_are_still_checked_when_the_settings_are_invalid(settings, field):
    fleet = fleet_of(REPO + "nope: 1", settings)
    assert fleet.settings is None
    assert [finding.field for finding in fleet.findings] == [field, "nope"]


@pytest.mark.parametrize(
    ("settings", "field", "words"),
    [
        ("backend: kubernetes\nstore: {url: s3://models}", "backend", "needs a name"),
        ("backend: kubernetes\nname: a\nstore: {url: /srv}", "store.url", "needs store.url: s3://"),
        ("store: {url: 'https://minio/models'}", "store.url", "AWS_ENDPOINT_URL"),
        ("kubernetes: {gpus: [NVIDIA L40S, nvidia-l40s]}", "kubernetes.gpus[1]", "twice"),
        (
            "kubernetes: {job: {memory_gib: 2, memory_limit_gib: 1}}",
            "kubernetes.job.memory_limit_gib",
            "below memory_gib",
        ),
        ("kubernetes: {gpus: [L40S]}\ndefaults: {serving: {gpu: L40}}", "defaults.serving.gpu", 'mean "L40S"'),
    ],
)
def test_settings_that_cannot_work_together_are_refused(settings, field, words):
    loaded, [finding] = load_settings(file("reconciler.yaml", settings))
    assert (loaded, finding.field, words in finding.message) == (None, field, True)


def test_absent_and_empty_settings_are_the_defaults():
    assert load_settings(file("reconciler.yaml", "# none\n")) == load_settings(None)
    assert load_settings(None)[0].git.status_branch == "status"


@pytest.mark.parametrize("name", ["reconciler.yml", "Reconciler.yaml", ".reconciler.yaml", "reconciler.yaml.txt"])
def test_a_near_miss_of_the_settings_name_is_reported(name):
    alone = load_fleet([file(name, "")])
    beside = load_fleet([file(name, ""), file("reconciler.yaml", "")])
    assert is_fleet_file(name)
    assert (alone.settings, [finding.severity for finding in alone.findings]) == (None, ["error"])
    assert beside.settings
    assert [(finding.path, finding.severity) for finding in beside.findings] == [(name, "warning")]


def test_two_files_with_one_id_break_that_id_alone():
    fleet = load_fleet(file(f"submissions/{name}", REPO) for name in ("a.yaml", "team/a.yml", "b.yaml"))
    assert (set(fleet.submissions), len(fleet.broken["a"])) == ({"b"}, 2)


def test_an_invalid_stem_is_broken_under_a_safe_key():
    fleet = load_fleet(file(f"submissions/{name}.yaml", REPO) for name in ("Big Model", "default", "a\n\udcff"))
    assert set(fleet.broken) == {"Big%20Model", "default", "a%0A%ED%B3%BF"}
    assert "big-model.yaml" in fleet.broken["Big%20Model"][0].message
    assert all(str(finding).isprintable() for finding in fleet.findings)


def test_a_stray_file_is_warned_of():
    fleet = load_fleet(file(f"submissions/{name}", "") for name in ("a.yaml.bak", ".gitkeep", "README.md"))
    assert [(finding.path, finding.severity) for finding in fleet.findings] == [("submissions/a.yaml.bak", "warning")]


def test_links_are_refused_and_a_linked_folder_is_not_an_empty_fleet():
    assert "symbolic" in load_fleet([File("submissions/a.yaml", REPO.encode(), True)]).broken["a"][0].message
    assert load_fleet([File("reconciler.yaml", b"", True)]).settings is None
    assert load_fleet([File("submissions", b"elsewhere", True)]).settings is None


def test_an_unchanged_file_is_not_read_again():
    assert fleet_of(REPO).submissions["a"] is fleet_of(REPO).submissions["a"]


def field_names(section):
    for name, field in section.get("properties", {}).items():
        yield name
        yield from field_names(field)


NAMES = st.sampled_from([*field_names(schema("submission")), *field_names(schema("settings")), "<<"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=4),
)
SIGNS = st.sampled_from([*"[]{}:,-?!|>'\"#%\\\t\n ", ": ", "\n  ", "&a ", "*a", "<<", "---", "!!str ", "1"])


@given(st.binary() | VALUES.map(json.dumps) | st.lists(NAMES | SIGNS).map("".join))
def test_any_input_gets_a_verdict(text):
    fleet = fleet_of(text, text)
    assert ("a" in fleet.submissions) != ("a" in fleet.broken)
    assert all(str(finding).isprintable() for finding in fleet.findings)


def test_the_events_for_slack_can_be_chosen():
    loaded, findings = load_settings(file("reconciler.yaml", "notify: {slack: {events: [failed]}}\n"))
    assert (loaded.notify.slack.events, list(findings)) == (("failed",), [])
