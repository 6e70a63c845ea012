"""A real embedding model, from `new` to the gateway, against sentence-transformers."""

import threading

import numpy as np
import pytest
import yaml

from reconciler.checks.gates.embedding import EmbeddingCheck
from reconciler.core.types.plans import Candidate
from reconciler.packing.job import pack
from reconciler.spec.defaults import build_submission
from tests.cli.user import User
from tests.engine.running import engine_process
from tests.gateway.site import Site

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["Will the boats get home?", "Grüße aus Köln 漢字", "The lamp burns all night. " * 100]


def served(folder, tmp_path, texts):
    site = Site(tmp_path)
    with engine_process(folder, "--runner=pooling", "--served-model-name=vectors") as engine:
        site.promote("vectors", engine.url, folder / "tokenizer.json", task="embed")
        submission = build_submission("vectors", {"model_repo": MINILM, "task": "embed"})
        verdict = EmbeddingCheck().run(
            Candidate(engine.url, submission, submission.id), lambda line: None, threading.Event()
        )
        with site.gateway() as front:
            raw = front.openai.embeddings.with_raw_response.create(model="vectors", input=texts)
    return np.array([each.embedding for each in raw.parse().data]), raw.headers, verdict


def test_embeddings_equal_those_of_sentence_transformers(tmp_path):
    from sentence_transformers import SentenceTransformer

    pack(MINILM, "none", str(tmp_path / "artifact"), progress=lambda line: None)
    vectors, headers, verdict = served(tmp_path / "artifact", tmp_path, TEXTS)
    assert np.abs(vectors - SentenceTransformer(MINILM).encode(TEXTS)).max() < 1e-3
    assert headers["X-Truncated-Tokens"] == str(6 * 100 + 2 - 256)
    assert (verdict.failure, verdict.figures.dimensions, verdict.figures.score > 0.95) == (None, 384, True)


def test_a_models_own_pooling_and_projection_are_packed_and_used(tmp_path):
    from sentence_transformers import SentenceTransformer, models

    modules = [SentenceTransformer(MINILM)[0], models.Pooling(384, "cls"), models.Dense(384, 16)]
    model = SentenceTransformer(modules=modules)
    model.save(str(tmp_path / "own"), create_model_card=False)
    pack(str(tmp_path / "own"), "none", str(tmp_path / "artifact"), progress=lambda line: None)
    vectors, _, _ = served(tmp_path / "artifact", tmp_path, TEXTS[:2])
    assert np.abs(vectors - model.encode(TEXTS[:2])).max() < 1e-3


def test_new_writes_the_task_and_the_loop_deploys_it_through_its_gate(tmp_path):
    user = User(tmp_path)
    user.env |= {"HF_HUB_OFFLINE": "0"}
    user("init")
    path = user.folder / user("new", MINILM, "--quantization=fp8").stdout.strip()
    assert yaml.safe_load(path.read_text()) | {
        "task": "embed",
        "generation_params": {"max_input_tokens": 256},
    } == yaml.safe_load(path.read_text())
    assert user("validate", "--online").stdout == ""
    user.git("add", "--all")
    user.git("commit", "--quiet", "--message=Embed")
    try:
        user("sync")
    finally:
        user("down")
    record = yaml.safe_load(user.git("show", f"status:status/{path.stem}.yaml"))
    assert (record["status"], record["stress"]["failed"]) == ("deployed", 0)
    assert record["gates"]["embedding"] == {"dimensions": 384, "score": pytest.approx(1, abs=0.05)}
