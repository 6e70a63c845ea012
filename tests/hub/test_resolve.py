import subprocess
import sys
from dataclasses import replace

import pytest
from huggingface_hub import constants

from reconciler.core.types.artifact import Model
from reconciler.faults import Outage, Terminal
from reconciler.hub import open_model, pin, remote, resolve
from tests.hub.folders import CONFIG, OWN_CODE, index, shard, write_model
from tests.hub.server import LoopbackHub
from tests.models import SMOL

INDEX = "model.safetensors.index.json"
NO_WEIGHTS = {"model.safetensors": None}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with LoopbackHub(tmp_path / "cache") as hub:
        hub.use(monkeypatch)
        yield hub


@pytest.fixture(params=["hub", "folder"])
def resolve_files(request, hub, tmp_path):
    def run(changes):
        hub.publish("acme/m", write_model(tmp_path / "acme/m", changes))
        return resolve("acme/m", None, [tmp_path] if request.param == "folder" else [])

    return run


def fault_of(kind, call, *args):
    with pytest.raises(kind) as caught:
        call(*args)
    return caught.value


def download(revision):
    checkpoint = open_model("acme/m", revision, [])
    paths = {name: checkpoint.source.fetch(name) for name in checkpoint.contents.files}
    checkpoint.source.confirm()
    return paths


def test_the_real_model_resolves():
    model = resolve(SMOL, None, [])
    assert replace(model, shape=None) == Model(SMOL, pin(SMOL, "main", []), "LlamaForCausalLM", 134_515_008)


def test_a_folder_is_resolved_without_the_hub_client_or_torch(tmp_path):
    write_model(tmp_path / "acme/m")
    script = (
        "import pathlib, sys, reconciler.hub as hub; hub.resolve('acme/m', None, [pathlib.Path(sys.argv[1])]); "
        "print({'torch', 'huggingface_hub'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        (NO_WEIGHTS | {"pytorch_model.bin": b"x"}, "PickledWeights"),
        (NO_WEIGHTS | {"m.Q4.gguf": b"x", "config.json": None}, "GgufWeights"),
        (NO_WEIGHTS | {"adapter_config.json": {}, "adapter_model.safetensors": shard(1)}, "InvalidModelFile"),
        (NO_WEIGHTS | {"training_args.bin": b"x"}, "NoWeights"),
        (NO_WEIGHTS | {"consolidated.safetensors": shard(1)}, "NoWeights"),
        ({"config.json": None}, "NoConfig"),
        ({"config.json": b""}, "InvalidModelFile"),
        ({"config.json": []}, "InvalidModelFile"),
        ({"config.json": b"\xef\xbb\xbf{}"}, "InvalidModelFile"),
        ({"tokenizer.json": None, "tokenizer_config.json": {}}, "NoTokenizer"),
        ({"config.json": OWN_CODE}, "RemoteCode"),
        ({"config.json": CONFIG | {"model_type": "own", "auto_map": {"AutoConfig": "own.C"}}}, "RemoteCode"),
        ({"config.json": {"architectures": ["LlamaForCausalLM"]}}, "InvalidModelFile"),
        ({"merges.txt": b"version https://git-lfs.github.com/spec/v1\n"}, "InvalidModelFile"),
        ({"tokenizer_config.json": {"auto_map": {"AutoTokenizer": ["mine.T", None]}}}, "RemoteCode"),
        (NO_WEIGHTS | {INDEX: index("a.safetensors", "b.safetensors"), "a.safetensors": shard(1)}, "MissingShard"),
        ({INDEX: index("../other/model.safetensors")}, "InvalidModelFile"),
        ({INDEX: index("/model.safetensors")}, "InvalidModelFile"),
        ({INDEX: index("pytorch_model.bin"), "pytorch_model.bin": b"x"}, "InvalidModelFile"),
        ({INDEX: {}}, "InvalidModelFile"),
        ({"model.safetensors": b"version https://git-lfs.github.com/spec/v1\n"}, "CorruptWeights"),
        ({"model.safetensors": shard(1000)[:20]}, "CorruptWeights"),
        ({"model.safetensors": b""}, "CorruptWeights"),
    ],
)
def test_a_model_that_cannot_be_packed_is_refused_with_its_reason(resolve_files, changes, reason):
    fault = fault_of(Terminal, resolve_files, changes)
    assert fault.reason == reason
    assert "acme/m" in fault.message


def test_only_the_shards_in_the_index_are_counted(resolve_files):
    shards = {"a.safetensors": shard(3), "b.safetensors": shard(4), "consolidated.safetensors": shard(7)}
    assert resolve_files(NO_WEIGHTS | shards | {INDEX: index("a.safetensors", "b.safetensors")}).num_parameters == 7


def test_an_index_left_from_an_earlier_save_is_ignored(resolve_files):
    assert resolve_files({INDEX: index("gone.safetensors")}).num_parameters == 1000


@pytest.mark.parametrize(
    ("architecture", "kind"),
    [("Phi3ForCausalLM", "phi3"), ("NemotronHForCausalLM", "nemotron_h"), ("ChatGLMModel", "chatglm")],
)
def test_a_model_that_transformers_or_vllm_has_taken_in_needs_no_remote_code(resolve_files, architecture, kind):
    config = {"architectures": [architecture], "model_type": kind, "auto_map": {"AutoModel": "old.Model"}}
    tokenizer = {"tokenizer_class": "LlamaTokenizerFast", "auto_map": {"AutoTokenizer": ["old.T", None]}}
    assert resolve_files({"config.json": config, "tokenizer_config.json": tokenizer}).architecture == architecture


def test_resolving_downloads_no_weights(hub, tmp_path):
    hub.publish("acme/m", write_model(tmp_path / "m", {"model.safetensors": shard(5_000_000)}))
    assert resolve("acme/m", None, []).num_parameters == 5_000_000
    assert len(hub.requests) == 4
    assert sum(size for *_, size in hub.requests) < 200_000


def test_a_branch_moves_and_a_commit_stays(hub, tmp_path):
    first = hub.publish("acme/m", write_model(tmp_path / "m"), "refs/pr/1")
    assert pin("acme/m", "refs/pr/1", []) == first
    second = hub.publish("acme/m", write_model(tmp_path / "m", {"model.safetensors": shard(5)}), "refs/pr/1")
    assert [resolve("acme/m", revision, []).commit for revision in ("refs/pr/1", first)] == [second, first]


def test_pinning_a_full_commit_asks_nobody(hub):
    assert pin("acme/m", "AB" * 20, []) == "ab" * 20
    assert hub.requests == []


@pytest.mark.parametrize("terse", [False, True])
@pytest.mark.parametrize(
    ("repo", "revision", "reason"),
    [
        ("acme/typo", None, "ModelNotFound"),
        ("acme/typo", "main", "ModelNotFound"),
        ("acme/a--b", None, "ModelNotFound"),
        ("../m", None, "ModelNotFound"),
        ("acme/m", "a" * 64, "ModelNotFound"),
        ("acme/m", "typo", "RevisionNotFound"),
    ],
)
def test_what_is_missing_is_named(hub, tmp_path, terse, repo, revision, reason):
    hub.publish("acme/m", write_model(tmp_path / "m"))
    hub.terse = terse
    assert fault_of(Terminal, resolve, repo, revision, []).reason == reason


def test_a_commit_is_found_on_a_mirror_that_lists_it_only_as_its_branch(hub, tmp_path):
    commit = hub.publish("acme/m", write_model(tmp_path / "m"))
    hub.terse = hub.lists_only_branches = True
    assert resolve("acme/m", commit, []).commit == commit


def test_a_gated_model_says_how_to_get_access(hub, tmp_path):
    hub.publish("acme/m", write_model(tmp_path / "m"))
    hub.gated.add("acme/m")
    fault = fault_of(Terminal, resolve, "acme/m", None, [])
    assert fault.reason == "ModelGated"
    assert "HF_TOKEN" in fault.message


@pytest.mark.parametrize(
    ("status", "reason"), [(429, "HubRateLimited"), (503, "HubUnavailable"), (200, "HubUnavailable")]
)
def test_a_hub_in_trouble_is_an_outage_and_is_not_asked_again(hub, status, reason):
    hub.outage = status
    assert fault_of(Outage, resolve, "acme/m", None, []).reason == reason
    assert len(hub.requests) == 1


def test_a_hub_that_never_answers_is_an_outage(tmp_path, monkeypatch):
    listening_only = LoopbackHub(tmp_path)
    listening_only.use(monkeypatch)
    monkeypatch.setattr(remote, "TIMEOUT_SECONDS", 0.05)
    assert "Timeout" in fault_of(Outage, resolve, "acme/m", None, []).message


def test_offline_mode_uses_a_whole_cached_model_and_no_less(hub, tmp_path, monkeypatch):
    commit = hub.publish("acme/m", write_model(tmp_path / "m"))
    paths = download(None)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert replace(resolve("acme/m", None, []), shape=None) == Model("acme/m", commit, "LlamaForCausalLM", 1000)
    assert fault_of(Outage, resolve, "acme/other", None, []).reason == "HubOffline"
    paths["model.safetensors"].unlink()
    assert fault_of(Outage, resolve, "acme/m", None, []).reason == "HubOffline"


def test_in_an_outage_the_cache_answers_for_a_commit_but_not_for_a_branch(hub, tmp_path):
    commit = hub.publish("acme/m", write_model(tmp_path / "m"))
    download("main")
    hub.outage = 503
    assert resolve("acme/m", commit, []).commit == commit
    assert fault_of(Outage, resolve, "acme/m", "main", []).reason == "HubUnavailable"


def test_a_shard_cut_short_in_the_cache_is_downloaded_again(hub, tmp_path):
    commit = hub.publish("acme/m", write_model(tmp_path / "m"))
    download(commit)["model.safetensors"].write_bytes(shard(1000)[:500])
    assert download(commit)["model.safetensors"].read_bytes() == shard(1000)


def test_a_shard_cut_short_at_the_source_is_named(hub, tmp_path):
    hub.publish("acme/m", write_model(tmp_path / "acme/m", {"model.safetensors": shard(1000)[:500]}))
    for fault in (fault_of(Terminal, download, None), fault_of(Terminal, resolve, "acme/m", None, [tmp_path])):
        assert "model.safetensors of acme/m is truncated" in fault.message


def test_a_folders_digest_covers_the_shipped_files_alone(hub, tmp_path):
    folder, folders = write_model(tmp_path / "acme/m"), [tmp_path / "absent", tmp_path]
    digest = pin("acme/m", "main", folders)
    # Artifact keys are made from it, so a change here would pack every such model again.
    assert digest == "702a9194c3790d116e1942c693e6a3394fa36f6c3ba058a9b27113370b9fc996"

    (folder / "README.md").write_text("Notes")
    assert resolve("acme/m", digest, folders).commit == digest

    (folder / "model.safetensors").write_bytes(shard(1000, fill=1))
    fault = fault_of(Terminal, resolve, "acme/m", digest, folders)
    assert fault.reason == "ModelChanged"
    assert pin("acme/m", None, folders) in fault.message
    assert hub.requests == []
