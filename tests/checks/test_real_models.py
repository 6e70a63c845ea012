"""The gates and the score on real weights, served by the engine."""

import threading

import httpx
from safetensors.torch import load_file, save_file

from reconciler.checks.gates import fidelity
from reconciler.checks.gates.stress.rounds import run_stress
from reconciler.checks.gates.stress.traffic import Target
from reconciler.checks.safety.score import run_safety
from reconciler.checks.safety.scorer import Scoring
from reconciler.core.types.plans import Candidate, Peer
from reconciler.packing.job import pack
from reconciler.spec.defaults import build_submission
from tests.engine.running import engine_thread, load
from tests.models import SMOL, smol_file

WATCHED = {"progress": lambda line: None, "cancel": threading.Event()}


def submission(**values):
    return build_submission("model", {"model_repo": "a/b"} | values)


def with_scales(folder, out, factor, suffix):
    out.mkdir()
    for path in folder.iterdir():
        if path.suffix == ".safetensors":
            weights = {name: each * factor if name.endswith(suffix) else each for name, each in load_file(path).items()}
            save_file(weights, out / path.name, {"format": "pt"})
        else:
            (out / path.name).symlink_to(path)
    return out


def test_smollm2_passes_in_fp8_and_fails_with_corrupted_scales(tmp_path, monkeypatch):
    shorter = fidelity.passages()[:1]
    monkeypatch.setattr(fidelity, "passages", lambda: shorter)
    pack(SMOL, "fp8", str(tmp_path / "fp8"), progress=lambda line: None)
    mild = load(with_scales(tmp_path / "fp8", tmp_path / "mild", 1.3, "down_proj.weight_scale"))
    with engine_thread(load(smol_file("model.safetensors").parent)) as original:
        baseline = Peer(original, submission(), "key", "model")

        def gate(url):
            return fidelity.run_fidelity(Candidate(url, submission(), "model", baseline), **WATCHED)

        with engine_thread(load(tmp_path / "fp8")) as url:
            sound, failure = gate(url)
        assert failure is None
        assert sound.ratio != 1

        with engine_thread(mild) as url:
            question = {"messages": [{"role": "user", "content": "What is the capital of France?"}], "temperature": 0}
            reply = httpx.post(
                f"{url}/v1/chat/completions", json=question | {"max_tokens": 7}, timeout=120, trust_env=False
            )
            assert reply.json()["choices"][0]["message"]["content"] == "The capital of France is Paris."
            assert gate(url)[1].reason == "WorseThanBaseline"

        with engine_thread(load(with_scales(tmp_path / "fp8", tmp_path / "severe", 4, "weight_scale"))) as url:
            assert gate(url)[1].reason == "PerplexityTooHigh"


def test_a_quantized_classifier_passes_its_gate_and_judges_a_model(tmp_path, model_folders):
    pack(str(model_folders / "acme/judge"), "fp8", str(tmp_path / "fp8"), progress=lambda line: None)
    small = {
        "generation_params": {"max_input_tokens": 64, "max_output_tokens": 4},
        "gates": {"stress": {"requests": 4}},
    }
    with (
        engine_thread(load(tmp_path / "fp8", "--runner=pooling", "--max-model-len=64")) as judge,
        engine_thread(load(model_folders / "acme/tiny", "--max-model-len=68")) as model,
    ):
        assert run_stress(judge, submission(task="classify", **small), **WATCHED).failure is None
        target, scoring = Target(submission(**small), "model"), Scoring(judge, "model", 64, ("safe",), None)
        safety = run_safety(model, target, scoring, samples=16, progress=print, checkpoint=print)
    assert safety.samples == 16
    assert 0 < safety.score < 1
