"""The folder of adapters beside a server. An adapter's subfolder is either complete or absent."""

import json
import os
import shutil
from pathlib import Path

from reconciler.core.types.artifact import MANIFEST_NAME
from reconciler.faults import CannotRun, Terminal
from reconciler.store.fetching import copy_artifact
from reconciler.store.folder import using_store
from reconciler.store.mirror import guard
from reconciler.store.protocol import KEY, Artifact

# Where a server that lacks this package finds the guard, and by what name.
MODULES, GUARD_MODULE = ".modules", "reconciler_guard"
_STAGING = ".staging"
_CONFIG = "adapter_config.json"


def server_env(folder: str) -> dict[str, str]:
    """The variables with which vLLM loads an adapter from `folder` when a request first names it."""
    return {"VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1", guard.FOLDER_VARIABLE: folder}


class AdapterFolder:
    """`model` is the server's model argument. vLLM ignores an adapter that names any other base."""

    def __init__(self, path: Path, model: str) -> None:
        self.path, self._model = path, model

    def prepare(self) -> None:
        """Makes the folder with the guard in it, and drops what a killed mirror left half done."""
        with using_store(self.path):
            if self.path.is_dir() and not (self.path / MODULES).exists() and self.keys():
                raise CannotRun(f"{self.path} holds artifacts that no mirror made. Name another folder.")
            (self.path / MODULES).mkdir(parents=True, exist_ok=True)
            shutil.rmtree(self.path / _STAGING, ignore_errors=True)
            (self.path / _STAGING).mkdir()
            copy = shutil.copyfile(guard.__file__, self.path / _STAGING / "guard")
            copy.replace(self.path / MODULES / f"{GUARD_MODULE}.py")

    def keys(self) -> set[str]:
        with using_store(self.path):
            return {path.name for path in self.path.iterdir() if KEY.fullmatch(path.name)}

    @property
    def is_synced(self) -> bool:
        return (self.path / guard.SYNCED).exists()

    def mark_synced(self) -> None:
        with using_store(self.path):
            (self.path / guard.SYNCED).touch()

    def add(self, key: str, artifact: Artifact) -> None:
        staged = self.path / _STAGING / key
        try:
            with using_store(self.path):
                staged.mkdir(parents=True, exist_ok=True)
                copy_artifact(artifact, staged)
                self._name_base(staged / _CONFIG)
                (staged / MANIFEST_NAME).unlink()  # the config no longer has the hash that it states
                # An emptyDir outlives a node's power cut, and no later sync looks into a folder that is there.
                for file in staged.rglob("*"):
                    if file.is_file():
                        with file.open("rb") as content:
                            os.fsync(content.fileno())
                staged.rename(self.path / key)
        finally:
            shutil.rmtree(staged, ignore_errors=True)

    def remove(self, key: str) -> None:
        with using_store(self.path):
            shutil.rmtree((self.path / key).rename(self.path / _STAGING / key))

    def _name_base(self, config: Path) -> None:
        try:
            fields = json.loads(config.read_bytes()) | {"base_model_name_or_path": self._model}
        except (FileNotFoundError, ValueError, TypeError):
            raise Terminal("InvalidModelFile", f"It has no {_CONFIG} with a JSON object. Pack it again.") from None
        config.write_text(json.dumps(fields, indent=2))
