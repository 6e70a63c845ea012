"""The streaming job against broken connections, wrong bytes and kills."""

import hashlib
import json
import random
import shutil
from dataclasses import replace

import pytest

from reconciler import hub as hubs
from reconciler.core.types.artifact import MANIFEST_NAME
from reconciler.faults import Outage, Retry, Terminal
from reconciler.hub import download, folder
from reconciler.packing import job, publishing, transfer
from reconciler.store import open_artifact
from reconciler.store.s3 import files as s3_files
from tests.hub.folders import index, shard, snapshot, write_model
from tests.hub.server import LoopbackHub
from tests.store.places import Killed

SIZE = 3_000_000
WEIGHTS = shard(SIZE)[:-SIZE] + random.Random(0).randbytes(SIZE)


def pack(model, to, quantization="none", progress=lambda _: None, **options):
    return job.pack(str(model), quantization, str(to), progress=progress, **options)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setattr(download, "PAUSE_SECONDS", (0, 0))
    with LoopbackHub(tmp_path / "cache") as hub:
        hub.use(monkeypatch)
        hub.publish("acme/m", write_model(tmp_path / "m", {"model.safetensors": WEIGHTS}))
        yield hub


@pytest.fixture(params=["folder", "s3"])
def url(request, tmp_path):
    return str(tmp_path / "out") if request.param == "folder" else f"s3://{request.getfixturevalue('bucket')}/out"


def sent(hub):
    """The lengths of the answers for the weights, after that for their header."""
    return [size for _, path, size in hub.requests if path.endswith(".safetensors")][1:]


def flip(data):
    return data[:-1] + bytes([data[-1] ^ 1])


@pytest.mark.parametrize("ignores_ranges", [False, True])
def test_a_broken_connection_resumes_at_the_byte(hub, tmp_path, ignores_ranges):
    hub.cuts, hub.ignores_ranges = [1001, 0, 70_000, 0, 2_500_000], ignores_ranges
    pack("acme/m", tmp_path / "out")
    assert (tmp_path / "out/model.safetensors").read_bytes() == WEIGHTS
    assert ignores_ranges or sum(sent(hub)) == len(WEIGHTS)
    assert not list(hub.cache.rglob("*.safetensors"))


def test_a_connection_that_brings_nothing_is_given_up(hub, tmp_path):
    hub.cuts = [0] * 10
    with pytest.raises(Outage, match="no usable answer"):
        pack("acme/m", tmp_path / "out")
    assert sent(hub) == [0, 0, 0]
    assert not (tmp_path / "out" / MANIFEST_NAME).exists()


def test_bytes_that_differ_from_the_hubs_hash_are_never_published(hub, url):
    hub.garble = flip
    with pytest.raises(Retry, match="does not have the hash"):
        pack("acme/m", url)
    assert open_artifact(url).finished() is None
    hub.garble = bytes
    assert hashlib.sha256(WEIGHTS).hexdigest() in [file.sha256 for file in pack("acme/m", url).files]


def test_what_a_mirror_without_hashes_gave_is_recorded(hub, url):
    hub.states_hashes = False
    assert hashlib.sha256(WEIGHTS).hexdigest() in [file.sha256 for file in pack("acme/m", url).files]


@pytest.mark.parametrize("damaged", [False, True])
def test_a_cached_shard_is_used_unless_it_is_damaged(hub, tmp_path, damaged):
    cached = hubs.open_model("acme/m", None, []).source.fetch("model.safetensors")
    cached.write_bytes(flip(WEIGHTS) if damaged else WEIGHTS)
    hub.requests.clear()
    pack("acme/m", tmp_path / "out")
    assert (tmp_path / "out/model.safetensors").read_bytes() == WEIGHTS
    assert sent(hub) == [len(WEIGHTS)] * damaged


@pytest.fixture(scope="module")
def sharded(tiny_model, tmp_path_factory):
    from safetensors.torch import load_file, save_file

    model = shutil.copytree(tiny_model, tmp_path_factory.mktemp("sharded") / "m")
    tensors = load_file(tiny_model / "model.safetensors")
    (model / "model.safetensors").unlink()
    places = {name: "b.safetensors" if "lm_head" in name else "a.safetensors" for name in tensors}
    for place in set(places.values()):
        save_file({name: tensors[name] for name in tensors if places[name] == place}, model / place)
    (model / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    return model


@pytest.mark.parametrize("change", [None, "source", "from the hub"])
def test_a_killed_conversion_resumes_at_the_shard(hub, sharded, url, tmp_path, monkeypatch, change):
    def watched(checkpoint, name, *rest):
        def content():
            drawn.append(name)
            if drawn == ["a.safetensors", "b.safetensors"]:
                raise Killed
            yield from file.content()

        file = real(checkpoint, name, *rest)
        return replace(file, content=content)

    drawn, real, model = [], transfer.converted, shutil.copytree(sharded, tmp_path / "model")
    monkeypatch.setattr(transfer, "converted", watched)
    monkeypatch.setattr(s3_files, "is_large", lambda file: file.path.endswith(".safetensors"))
    if change == "from the hub":
        hub.publish("acme/sharded", model)
        model = "acme/sharded"
    with pytest.raises(Killed):
        pack(model, url, "fp8", memory_mib=256)  # which has room for one shard at a time
    if change == "source":
        (model / "a.safetensors").write_bytes(flip((model / "a.safetensors").read_bytes()))
    resumed = pack(model, url, "fp8", memory_mib=256)

    assert drawn[2:] == ["a.safetensors"] * (change == "source") + ["b.safetensors"]
    assert resumed == open_artifact(url).finished() == pack(model, tmp_path / "afresh", "fp8")
    assert resumed.packer == "streaming"


def test_a_folder_is_read_once_and_its_pin_is_checked_before_the_manifest(tmp_path, monkeypatch):
    model = write_model(
        tmp_path / "m", {"model.safetensors.index.json": index("a.safetensors"), "a.safetensors": WEIGHTS}
    )
    pinned = hubs.open_folder(model, "acme/m", None).model.commit
    hashed, real = [], hashlib.file_digest
    monkeypatch.setattr(folder.hashlib, "file_digest", lambda file, how: hashed.append(file.name) or real(file, how))
    assert pack(model, tmp_path / "one", revision=pinned).model.commit == pinned
    assert not [name for name in hashed if name.endswith(".safetensors")]

    (model / "a.safetensors").write_bytes(flip(WEIGHTS))
    with pytest.raises(Terminal, match="are not those of revision"):
        pack(model, tmp_path / "two", revision=pinned)
    assert not (tmp_path / "two" / MANIFEST_NAME).exists()


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (("U8", [6], [2, 8]), "overlaps"),
        (("U8", [2], [6, 8]), "gap before 'b'"),
        (("F32", [4], [4, 8]), "disagrees with F32"),
        (("U8", [-2, -2], [4, 8]), "disagrees with U8"),
        (("X9", [4], [4, 8]), "unknown dtype"),
        (("U8", [5], [4, 9]), "is truncated"),
    ],
)
def test_a_lying_header_is_named(tmp_path, second, cause):
    entries = {"a": ("U8", [4], [0, 4]), "b": second}
    keys = ("dtype", "shape", "data_offsets")
    header = json.dumps({name: dict(zip(keys, entry, strict=True)) for name, entry in entries.items()}).encode()
    model = write_model(tmp_path / "m", {"model.safetensors": len(header).to_bytes(8, "little") + header + bytes(8)})
    with pytest.raises(Terminal, match=cause):
        pack(model, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("tampered", [False, True])
def test_a_published_model_is_reused_only_if_it_matches(hub, sharded, tmp_path, monkeypatch, tampered):
    made = pack(sharded, tmp_path / "made", "fp8")
    if tampered:
        (tmp_path / "made/a.safetensors").write_bytes(flip((tmp_path / "made/a.safetensors").read_bytes()))
    hub.publish("acme/m-FP8", tmp_path / "made")
    found = publishing.Published(hubs.open_model("acme/m-FP8", None, []), made.files)
    monkeypatch.setattr(publishing, "find_published", lambda *_: found)
    reused = pack(sharded, tmp_path / "out", "fp8", reuse_from="acme")
    assert reused == replace(made, packer="streaming" if tampered else "published")
    assert snapshot(tmp_path / "out").keys() == snapshot(tmp_path / "made").keys()
