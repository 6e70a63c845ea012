"""The pack job from end to end."""

import secrets
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Literal

from reconciler import hub
from reconciler.core.digests import digest
from reconciler.core.types.artifact import ArtifactFile, Manifest, Model, Packer
from reconciler.faults import Fault, Outage, Terminal
from reconciler.hub.contents import CONFIG
from reconciler.hub.source import DamagedCache
from reconciler.lanes import DEFAULT_MEMORY_MIB, Lanes, cores
from reconciler.packing import transfer
from reconciler.packing.meter import Meter
from reconciler.sizing.memory import packed_bytes
from reconciler.sizing.shape import quantization_of
from reconciler.spec.submission import STREAMED, Quantization
from reconciler.store import Artifact, is_s3, open_artifact
from reconciler.store.delivery import Delivery, NewFile
from reconciler.store.space import require_room
from reconciler.streams import amount

if TYPE_CHECKING:
    from reconciler.packing.publishing import Published
    from reconciler.packing.streaming import Conversion

PackerChoice = Literal["auto", "llmcompressor"]


def pack(
    model: str,
    quantization: Quantization,
    url: str,
    *,
    revision: str | None = None,
    folders: Sequence[hub.Folder] = (),
    packer: PackerChoice = "auto",
    calibration: str | None = None,
    calibration_sha256: str | None = None,
    reuse_from: str | None = None,
    copy_from: Sequence[str] = (),
    adapter_of: str | None = None,
    memory_mib: int = DEFAULT_MEMORY_MIB,
    progress: Callable[[str], None],
    interval: float = 5.0,
) -> Manifest:
    """Packs `model`, a name or the path of a folder, into the artifact at `url` with the recipe `quantization`.

    For a LoRA adapter, `adapter_of` is the key of its base's artifact. The base is not looked at.
    `interval` is the least number of seconds between two progress lines that report bytes.
    """
    artifact = open_artifact(url)
    progress(f"resolving {model}")
    # Each of the two takes several round trips.
    with ThreadPoolExecutor(1) as beside:
        looked = beside.submit(artifact.finished)
        checkpoint = _open_patiently(model, revision, folders, progress)
    _check_kind(checkpoint.model, adapter_of, quantization)
    quantize = _needs_quantizing(checkpoint, quantization)
    forced = quantize and packer == "llmcompressor"
    text, text_sha256 = None, None
    if quantize and quantization == "int4-gptq":
        text, text_sha256 = _read_calibration(calibration, calibration_sha256)
    job = _Job(
        checkpoint, quantization, text_sha256, artifact, progress, interval, Lanes.within(memory_mib), adapter_of
    )

    done = looked.result()
    if done and _made_alike(done, job.manifest(done.files, "llmcompressor" if forced else done.packer)):
        progress("already packed")
        return done
    artifact.check_writable()
    if is_s3(url):
        _refuse_own_prefix(model, folders, url)
    else:
        _refuse_own_source(checkpoint, url)

    if copy_from and (manifest := job.copy(copy_from, url)):
        return manifest
    if not quantize:
        return job.stream(None)
    if reuse_from and not forced and (manifest := job.reuse(reuse_from)):
        return manifest
    if quantization in STREAMED and not forced:
        # numpy is slow to import, and a copy does not need it.
        from reconciler.packing.streaming import plan_conversion

        if conversion := plan_conversion(checkpoint, quantization):
            return job.stream(conversion)
    return job.compress(text)


@dataclass(frozen=True)
class _Job:
    checkpoint: hub.Checkpoint
    quantization: Quantization
    calibration: str | None
    artifact: Artifact
    progress: Callable[[str], None]
    interval: float
    lanes: Lanes
    base: str | None

    def model(self) -> Model:
        """The model with its version. For a folder, this hashes any files that have not been read yet."""
        return replace(self.checkpoint.model, commit=self.checkpoint.source.version(self.checkpoint.contents.files))

    def manifest(self, files: tuple[ArtifactFile, ...], packer: Packer) -> Manifest:
        return Manifest(self.model(), self.quantization, files, packer, self.calibration, self.base)

    def stream(self, conversion: "Conversion | None") -> Manifest:
        checkpoint = self.checkpoint
        files = _small_files(checkpoint)
        if CONFIG in files:
            rewritten = dict(conversion.rewritten) if conversion else {CONFIG: transfer.source_config(checkpoint)}
            rewritten[CONFIG] = transfer.clean_config(rewritten[CONFIG])
            files |= {name: transfer.from_bytes(name, data) for name, data in rewritten.items()}
        with ThreadPoolExecutor(cores()) as pool:
            for shard in checkpoint.contents.shards:
                files[shard] = (
                    transfer.converted(checkpoint, shard, conversion, pool, self.lanes.download)
                    if conversion
                    else transfer.copied(checkpoint, shard, self.lanes.download)
                )
            return self._store(list(files.values()), "streaming")

    def copy(self, stores: Sequence[str], own_url: str) -> Manifest | None:
        from reconciler.packing.copying import copies_of

        copies = copies_of(self.manifest((), "streaming"), stores)
        if not (found := next((each for each in copies if each[0] != own_url), None)):
            self.progress(f"no copy in {', '.join(stores)}")
            return None
        url, artifact, manifest = found
        self.progress(f"copying {url}")
        return self._deliver(
            digest(manifest.files), artifact.as_new_files(manifest, self.lanes.download), lambda _: manifest
        )

    def reuse(self, owner: str) -> Manifest | None:
        from reconciler.packing.publishing import find_published

        source = replace(self.checkpoint, model=self.model())
        if not (published := find_published(source, self.quantization, self.calibration, owner)):
            return None
        copy = published.checkpoint
        self.progress(f"reusing {copy.model.repo}")
        try:
            files = _small_files(copy) | {
                shard: transfer.copied(copy, shard, self.lanes.download) for shard in copy.contents.shards
            }
            return self._store(list(files.values()), "published", published)
        except Fault as fault:
            # If the store was at fault, packing from the source will hit the same fault.
            self.progress(f"cannot reuse {copy.model.repo}: {fault.message}")
            return None

    def compress(self, text: str | None) -> Manifest:
        from reconciler.packing import compressor, gpu

        compressor.check_installed(self.quantization)
        compressor.check_recipe(self.checkpoint, self.quantization, text)
        gpu.check_usable()
        checkpoint = replace(self.checkpoint, model=self.model())
        paths = self._fetch()
        with TemporaryDirectory(prefix="reconciler-pack-") as folder:
            if shape := checkpoint.model.shape:
                require_room(Path(folder), packed_bytes(shape, self.quantization))
            config = Path(folder, "source.json")
            config.write_bytes(transfer.source_config(checkpoint))
            self.progress(f"quantizing to {self.quantization} with llmcompressor")
            made = compressor.quantize(checkpoint, paths | {CONFIG: config}, Path(folder), self.quantization, text)
            made |= {name: paths[name] for name in checkpoint.contents.companions}
            files = {name: transfer.from_path(name, path) for name, path in made.items()}
            files[CONFIG] = transfer.from_bytes(CONFIG, transfer.clean_config(made[CONFIG].read_bytes()))
            return self._store(list(files.values()), "llmcompressor")

    def _fetch(self) -> dict[str, Path]:
        sizes = {shard: header.file_size for shard, header in self.checkpoint.headers.items()}
        self.progress(f"fetching {amount(sum(sizes.values()))} of weights")
        meter, paths = Meter("fetched", sum(sizes.values()), self.progress, self.interval), {}
        for name in self.checkpoint.contents.files:
            paths[name] = self.checkpoint.source.fetch(name)
            meter.move(sizes.get(name, 0))
        return paths

    def _store(self, files: list[NewFile], packer: Packer, published: "Published | None" = None) -> Manifest:
        def conclude(stored: tuple[ArtifactFile, ...]) -> Manifest:
            if published and set(stored) != set(published.files):
                raise Terminal("CorruptWeights", "Its files differ from those that were published.")
            self.checkpoint.source.confirm()
            return self.manifest(stored, packer)

        model, total = self.checkpoint.model, sum(file.size for file in files)
        # A folder that is not hashed yet gets a random version, since no other job can be known to write the same.
        version = model.commit or secrets.token_hex()
        goal = digest(model.repo, version, self.quantization, self.calibration, packer, total)
        return self._deliver(goal, files, conclude)

    def _deliver(
        self, goal: str, files: list[NewFile], conclude: Callable[[tuple[ArtifactFile, ...]], Manifest]
    ) -> Manifest:
        total = sum(file.size for file in files)
        while True:
            self.progress(f"storing {len(files)} files, {amount(total)}")
            meter = Meter("stored", total, self.progress, self.interval)
            delivery = Delivery(
                goal, [transfer.metered(file, meter, self.lanes) for file in files], conclude, meter.keep, self.lanes
            )
            try:
                return self.artifact.write(delivery)
            except DamagedCache as damage:
                self.progress(damage.message)


def _made_alike(done: Manifest, wanted: Manifest) -> bool:
    """The shape is left out, since what is derived from a model differs between releases."""
    return replace(done, model=replace(done.model, shape=wanted.model.shape)) == wanted


def _open_patiently(
    model: str, revision: str | None, folders: Sequence[hub.Folder], progress: Callable[[str], None]
) -> hub.Checkpoint:
    try:
        return _open(model, revision, folders)
    except Outage as outage:
        # The Hub's client is slow to import, and a model in a folder does not need it.
        from reconciler.hub.download import after_rate_limits

        return after_rate_limits(outage, lambda: _open(model, revision, folders), progress)


def _open(model: str, revision: str | None, folders: Sequence[hub.Folder]) -> hub.Checkpoint:
    if is_s3(model):
        from reconciler.hub.bucket import open_bucket

        if checkpoint := open_bucket(model, "/".join(model.removeprefix("s3://").strip("/").split("/")[-2:]), revision):
            return checkpoint
        raise Terminal("ModelNotFound", f"There is nothing under {model}. Give the prefix that holds {CONFIG}.")
    path = Path(model).expanduser()
    is_path = path.is_absolute() or model.startswith(".") or model.endswith("/")
    # The controller's jobs always have a revision, and must not mistake a model's name for a folder that happens to be
    # in the working directory.
    if not is_path and (revision or folders or not path.is_dir()):
        return hub.open_model(model, revision, folders, hashed=False)
    if not path.is_dir():
        raise Terminal("ModelNotFound", f"There is no folder {model}. Give a model's folder, or its name on the Hub.")
    return hub.open_folder(path, "/".join(path.resolve().parts[1:][-2:]), revision, hashed=False)


def _check_kind(model: Model, adapter_of: str | None, quantization: Quantization) -> None:
    if model.rank and (not adapter_of or quantization != "none"):
        raise Terminal(
            "AdapterOnly",
            f"{model.repo} holds an adapter, not a whole model. Give --adapter-of with the key of its base's artifact, "
            "and no --quantization: that is the base's.",
        )
    if adapter_of and not model.rank:
        raise Terminal("NotAnAdapter", f"{model.repo} is a whole model. Leave out --adapter-of.")


def _needs_quantizing(checkpoint: hub.Checkpoint, wanted: Quantization) -> bool:
    present = quantization_of(checkpoint.contents.config)
    if wanted in ("none", present) or wanted.startswith(f"{present}-"):
        return False
    if present != "none":
        raise Terminal(
            "AlreadyQuantized",
            f"{checkpoint.model.repo} is already quantized ({present}) and cannot become {wanted}. "
            "Set quantization to none to serve it as it is, or submit the unquantized model.",
        )
    return True


def _read_calibration(url: str | None, sha256: str | None) -> tuple[str, str]:
    from reconciler.packing.calibration import read_calibration

    if not url:
        raise Terminal("NoCalibration", "int4-gptq needs calibration text. Give --calibration, or choose int4.")
    return read_calibration(url, sha256)


def _small_files(checkpoint: hub.Checkpoint) -> dict[str, NewFile]:
    names = [name for name in checkpoint.contents.files if name not in checkpoint.headers]
    with ThreadPoolExecutor(8) as pool:
        paths = pool.map(checkpoint.source.fetch, names)
        return {name: transfer.from_path(name, path) for name, path in zip(names, paths, strict=True)}


def _refuse_own_source(checkpoint: hub.Checkpoint, url: str) -> None:
    """Refuses a destination that contains the source's files.

    An artifact is a model too, so one folder can pass for both.
    """
    destination = Path(url).expanduser().resolve()
    paths = filter(None, map(checkpoint.source.local, checkpoint.contents.files))
    if any(path.resolve().is_relative_to(destination) for path in paths):
        raise Terminal("DestinationNotEmpty", f"{url} holds the model itself. Pack into a new or empty folder.")


def _refuse_own_prefix(model: str, folders: Sequence[hub.Folder], url: str) -> None:
    """Refuses a destination in S3 under which the source may lie."""
    sources = [model, *(f"{folder.rstrip('/')}/{model}" for folder in folders if isinstance(folder, str))]
    if any(f"{source}/".startswith(f"{url.rstrip('/')}/") for source in sources):
        raise Terminal("DestinationNotEmpty", f"{url} holds the model itself. Pack into a new or empty prefix.")
