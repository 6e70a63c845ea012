import os
import re
import signal
import subprocess
import sys

import msgspec
import pytest

from reconciler.core.types.artifact import MANIFEST_NAME
from reconciler.faults import Failure
from reconciler.store import open_artifact
from tests.hub.folders import write_model
from tests.hub.server import LoopbackHub
from tests.models import SMOL, TOKENIZER_FILES, smol_file

PACK = [sys.executable, "-m", "reconciler", "pack"]


def pack(*args, **env):
    return subprocess.run([*PACK, *args], env=os.environ | env, capture_output=True, text=True)


def test_the_real_model_packs_to_fp8_quietly_and_still_answers(tmp_path):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    out = tmp_path / "out"
    run = pack(SMOL, "--quantization", "fp8", "--to", out, TMPDIR=str(tmp_path))

    assert run.returncode == 0, run.stderr
    lines = run.stderr.splitlines()
    assert [line.split()[0] for line in lines[:2]] == ["resolving", "storing"]
    assert all(re.fullmatch(r"stored \d+ [kM]B of \d+ MB, .*B/s(, .* left)?", line) for line in lines[2:])
    assert len(lines) > 2
    assert "(fp8, streaming, " in run.stdout
    assert run.stdout.startswith(f"{out} holds {SMOL}")
    assert not list(tmp_path.glob("reconciler-pack-*"))
    assert (out / "model.safetensors").stat().st_size < 0.62 * smol_file("model.safetensors").stat().st_size
    assert all((out / name).read_bytes() == smol_file(name).read_bytes() for name in TOKENIZER_FILES)
    assert "scale_dtype" not in (out / "config.json").read_text()

    tokenizer = AutoTokenizer.from_pretrained(out)
    question = [{"role": "user", "content": "What is the capital of France?"}]
    prompt = tokenizer.apply_chat_template(question, add_generation_prompt=True, return_tensors="pt")
    reply = AutoModelForCausalLM.from_pretrained(out).generate(**prompt, max_new_tokens=8, do_sample=False)
    assert "Paris" in tokenizer.decode(reply[0])


def test_a_plain_copy_imports_no_model_library(tmp_path):
    with LoopbackHub(tmp_path / "cache") as hub:
        hub.publish("acme/m", write_model(tmp_path / "m"))
        run = pack("acme/m", "--quantization", "none", "--to", tmp_path / "out", PYTHONPROFILEIMPORTTIME="1", **hub.env)
    assert (tmp_path / "out" / MANIFEST_NAME).exists()
    imported = {line.split()[-1] for line in run.stderr.splitlines()}
    assert "huggingface_hub" in imported
    assert not imported & {"torch", "transformers", "safetensors", "llmcompressor", "boto3", "botocore"}


@pytest.mark.parametrize(
    ("model", "outage", "code", "kind", "reason"),
    [
        ("acme/gated", None, 1, "terminal", "ModelGated"),
        ("acme/pickled", None, 1, "terminal", "PickledWeights"),
        ("acme/gated", 429, 2, "outage", "HubRateLimited"),
        ("./absent", None, 1, "terminal", "ModelNotFound"),
    ],
)
def test_a_failure_is_one_sentence_and_a_report(tmp_path, model, outage, code, kind, reason):
    with LoopbackHub(tmp_path / "cache") as hub:
        hub.publish("acme/gated", write_model(tmp_path / "a"))
        hub.publish("acme/pickled", write_model(tmp_path / "b", {"model.safetensors": None, "pytorch_model.bin": b""}))
        hub.gated, hub.outage = {"acme/gated"}, outage
        run = pack(model, "--to", tmp_path / "out", "--report", tmp_path / "report", **hub.env)

    failure = msgspec.json.decode((tmp_path / "report").read_bytes(), type=Failure)
    assert (run.returncode, failure.kind, failure.reason) == (code, kind, reason)
    assert (run.stdout, run.stderr) == ("", f"resolving {model}\nerror: {failure.message}\n")
    assert not (tmp_path / "out").exists()


def test_a_terminated_job_leaves_no_scratch_files(tmp_path, tiny_model):
    command = [*PACK, tiny_model, "--quantization", "int8", "--packer", "llmcompressor", "--to", tmp_path / "out"]
    env = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as job:
        next(line for line in job.stderr if line.startswith("quantizing"))
        assert list(tmp_path.glob("reconciler-pack-*"))
        job.terminate()
        assert job.wait() == 128 + signal.SIGTERM
    assert not list(tmp_path.glob("reconciler-pack-*"))


def test_a_model_packs_into_a_new_bucket_once(tmp_path, bucket):
    model, url = write_model(tmp_path / "m"), f"s3://{bucket}/by hand"
    first, second = pack(model, "--to", url), pack(model, "--to", url)

    assert (first.returncode, second.returncode) == (0, 0), first.stderr
    assert first.stdout.startswith(f"{url} holds")
    assert second.stderr.endswith("already packed\n")
    copy = open_artifact(url).download(tmp_path / "copy")
    assert (copy / "model.safetensors").read_bytes() == (model / "model.safetensors").read_bytes()


def test_a_store_that_refuses_us_is_reported_as_an_outage(tmp_path, bucket):
    arguments = (write_model(tmp_path / "m"), "--to", f"s3://{bucket}/m", "--report", tmp_path / "report")
    run = pack(*arguments, AWS_SECRET_ACCESS_KEY="mistyped")

    failure = msgspec.json.decode((tmp_path / "report").read_bytes(), type=Failure)
    assert (run.returncode, failure.kind, failure.reason) == (2, "outage", "StoreCredentialsRefused")
    assert run.stderr.endswith(f"error: {failure.message}\n")
