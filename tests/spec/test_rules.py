"""Rules across files, and the fleet's limits."""

import pytest

from reconciler.spec.fleet import File
from reconciler.spec.loading.loader import load_fleet

REPO = "model_repo: lab/writer\n"
JUDGE = "task: classify"


def fleet_of(settings="", **submissions):
    files = [File(f"submissions/{id}.yaml", (REPO + text).encode()) for id, text in submissions.items()]
    return load_fleet([File("reconciler.yaml", settings.encode()), *files])


def errors(fleet):
    return [(f.path, f.line, f.field, f.message) for f in fleet.findings if f.severity == "error"]


@pytest.mark.parametrize(
    ("settings", "text", "line", "field", "words"),
    [
        ("", "reward_model: judg", 2, "reward_model", 'did you mean "judge"'),
        ("", "reward_model: a", 2, "reward_model", "itself"),
        ("", "reward_model: default", 2, "reward_model", "lacks defaults.reward_model"),
        ("", "gates: {fidelity: {baseline: judge}}", 2, "gates.fidelity.baseline", "with task: generate"),
        ("", f"{JUDGE}\nreward_model: judge", 3, "reward_model", "not for task: classify"),
        ("defaults: {reward_model: gone}", "", 1, "reward_model", "no submission of this fleet"),
        ("", "gates: {safety: {min_score: 0.9}}", 2, "gates.safety.min_score", "safety.scorer"),
        ("", "quantization: int4-gptq", 2, "quantization", "packing.calibration"),
        ("limits: {max_gpus: 4}", "serving:\n  replicas: 3\n  gpu_count: 2", 4, "serving.gpu_count", "is 6, over"),
        ("limits: {max_best_of: 2}", "generation_params: {best_of: 4}", 2, "generation_params.best_of", "2 or less"),
        ("limits: {max_input_tokens: 1024}", "generation_params: {max_input_tokens: 1025}", 2, None, "of 1024"),
    ],
)
def test_a_breach_is_one_error_on_its_line(settings, text, line, field, words):
    [(path, found_line, found_field, message)] = errors(fleet_of(settings, a=text, judge=JUDGE))
    assert (path, found_line, found_field, words in message) == ("submissions/a.yaml", line, field or found_field, True)


@pytest.mark.parametrize(("scorer", "words"), [("gone", "no submission"), ("a", "task: classify")])
def test_a_scorer_that_cannot_score_is_a_warning(scorer, words):
    [finding] = fleet_of(f"safety:\n  scorer: {scorer}", a="").findings
    assert (finding.path, finding.line, finding.severity, words in finding.message) == (
        "reconciler.yaml",
        2,
        "warning",
        True,
    )


def test_a_rank_that_needs_a_score_is_a_warning_where_nothing_is_scored():
    [finding] = fleet_of("arena:\n  eligibility:\n    min_family_friendly_score: 0.9", a="").findings
    assert (finding.line, finding.severity, "safety.scorer" in finding.message) == (3, "warning", True)


def test_only_allowed_models_may_be_served_but_any_may_be_taken_down():
    assert not errors(fleet_of("models: {allow: [other/*, LAB/w*]}", a=""))
    fleet = fleet_of("models: {allow: [other/*]}", a="", b="state: torndown\nreward_model: gone")
    assert [found[:3] for found in errors(fleet)] == [("submissions/a.yaml", 1, "model_repo")]


def test_the_fleets_reward_model_and_baseline_do_not_apply_to_themselves():
    settings = "defaults: {reward_model: judge, generation_params: {best_of: 4}, gates: {fidelity: {baseline: old}}}"
    fleet = fleet_of(settings, a="reward_model: default", old="", judge=JUDGE)
    assert {id: (s.reward_model, s.gates.fidelity.baseline) for id, s in fleet.submissions.items()} == {
        "a": ("judge", "old"),
        "old": ("judge", None),
        "judge": (None, None),
    }


def test_idle_seconds_is_a_warning_in_a_file_that_never_sleeps():
    [finding] = fleet_of(a="serving: {idle_seconds: 900}", b="serving: {idle_seconds: 60, replicas: 0}").findings
    assert (finding.path, finding.severity, finding.field) == ("submissions/a.yaml", "warning", "serving.idle_seconds")
    assert fleet_of("defaults: {serving: {idle_seconds: 60}}", a="", b="serving: {replicas: 0}").findings == ()


@pytest.mark.parametrize("flag", ["enable-lora", "max_lora_rank", "max-loras", "max-cpu-loras", "lora-modules"])
def test_the_lora_flags_are_the_loops_to_set(flag):
    [(_, _, _, message)] = errors(fleet_of(f"kubernetes: {{server: {{args: {{{flag}: 2}}}}}}"))
    assert "the loop sets up LoRA" in message
