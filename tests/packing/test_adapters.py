"""Packing a LoRA adapter."""

import subprocess
import sys

import pytest

from reconciler import hub
from reconciler.core.commands import pack_arguments
from reconciler.core.digests import artifact_key
from reconciler.faults import Terminal
from reconciler.packing.job import pack
from reconciler.packing.publishing import publish
from reconciler.spec.defaults import build_settings
from reconciler.store.verify import stored_manifest, verify
from tests.adapters import ADAPTER_FILES
from tests.hub.checkpoints import write_adapter, write_checkpoint
from tests.hub.folders import snapshot
from tests.hub.server import LoopbackHub

BASE, OTHER = "a" * 24, "b" * 24


@pytest.fixture
def adapter(tmp_path):
    return write_adapter(tmp_path / "models/acme/lora", files={"tokenizer.json": "{}", "README.md": "A card"})


def packed(source, url, base=BASE, quantization="none", **options):
    said = []
    return pack(str(source), quantization, str(url), adapter_of=base, progress=said.append, **options), said


def test_the_loops_command_stores_two_files_without_the_base_or_a_slow_import(tmp_path, adapter):
    base, settings = write_checkpoint(adapter.with_name("base")), build_settings({"models": {"folders": ["models"]}})
    model = hub.resolve("acme/lora", None, [tmp_path / "models"])
    base.rename(tmp_path / "gone")
    command = [sys.executable, "-X", "importtime", "-m", "reconciler", *pack_arguments(model, "fp8", "out", settings)]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "typer" in imported
    assert imported.isdisjoint({"torch", "numpy", "peft", "transformers", "huggingface_hub", "boto3", "git"})

    verdict = verify(str(tmp_path / "out"), lambda total: lambda size: None)
    manifest, stored, source = verdict.manifest, snapshot(tmp_path / "out"), snapshot(adapter)
    assert verdict.faults == []
    assert (manifest.base, manifest.model.commit) == (artifact_key(model.base, "fp8"), model.commit)
    assert {file.path: stored[file.path] for file in manifest.files} == {name: source[name] for name in ADAPTER_FILES}


def test_a_second_run_keeps_what_is_there_and_mends_what_is_not(tmp_path, adapter, monkeypatch):
    with LoopbackHub(tmp_path / "cache") as remote:
        remote.use(monkeypatch)
        options = {"revision": remote.publish("acme/lora", adapter)}
        first, _ = packed("acme/lora", out := tmp_path / "out", **options)
        assert packed("acme/lora", out, **options) == (first, ["resolving acme/lora", "already packed"])
        (out / ADAPTER_FILES[1]).write_bytes(b"cut")
        assert packed("acme/lora", out, **options)[0] == first
        assert verify(str(out), lambda total: lambda size: None).faults == []
        packed("acme/lora", out, OTHER, **options)
    assert stored_manifest(str(out)).base == OTHER


def test_an_adapter_is_copied_from_another_store_only_for_the_same_base(tmp_path, adapter):
    write_checkpoint(adapter.with_name("base"))
    model, stores = hub.resolve("acme/lora", None, [tmp_path / "models"]), [str(tmp_path / "store")]
    base, theirs = artifact_key(model.base, "fp8"), tmp_path / "store/staging" / artifact_key(model, "fp8")
    made, _ = packed(adapter, theirs, base)
    copy, said = packed(adapter, tmp_path / "same", base, copy_from=stores)
    assert (copy, said[1]) == (made, f"copying {theirs}")
    assert packed(adapter, tmp_path / "other", OTHER, copy_from=stores)[1][1].startswith("no copy")


def test_an_adapter_needs_a_base_and_is_neither_quantized_nor_published(tmp_path, adapter):
    for options in ({"base": None}, {"quantization": "fp8"}):
        with pytest.raises(Terminal, match="Give --adapter-of"):
            packed(adapter, tmp_path / "out", **options)
    with pytest.raises(Terminal, match="Leave out --adapter-of"):
        packed(write_checkpoint(tmp_path / "acme/whole"), tmp_path / "out")
    packed(adapter, tmp_path / "out")
    with pytest.raises(Terminal, match="is a LoRA adapter"):
        publish(str(tmp_path / "out"), "acme", print)
