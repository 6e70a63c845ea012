"""The names that a server answers to: its own, and those of LoRA adapters, which come and go as in vLLM."""

import argparse
import asyncio
import json
import os
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path

from reconciler.engine.api.requests import Addressed, Refusal
from reconciler.engine.model import Adapter
from reconciler.faults import Terminal


class LoadRequest(Addressed, kw_only=True):
    """The body of a request to `/v1/load_lora_adapter`."""

    lora_name: str
    lora_path: str
    load_inplace: bool = False


class UnloadRequest(Addressed, kw_only=True):
    """The body of a request to `/v1/unload_lora_adapter`."""

    lora_name: str


class InvalidInput(Refusal):
    """A request to load or unload that makes no sense, to which vLLM gives an error type of its own."""


class Adapters:
    """The adapters that a server has taken, by name. `preload` reads one into the network, or raises why it cannot."""

    def __init__(self, flags: argparse.Namespace, preload: Callable[[Adapter], Awaitable[None]]) -> None:
        self.known: dict[str, Adapter] = {}
        self.may_change = _is_on("VLLM_ALLOW_RUNTIME_LORA_UPDATING")
        self._takes_any_name = _is_on("VLLM_SKIP_MODEL_NAME_VALIDATION")
        self._flags, self._preload, self._folder = flags, preload, _resolver_folder()
        self._changing = asyncio.Lock()

    async def find(self, name: str | None) -> Adapter | None:
        """The adapter that a request's `model` names, or None for the base. Raises `Refusal`."""
        if name in self.known:
            return self.known[name]
        if not name or name in self._flags.served_model_name or self._takes_any_name:
            return None
        if self.may_change and (adapter := await self._resolve(name)):
            return adapter
        own = self._flags.served_model_name[0]
        raise Refusal(f"The model `{name}` does not exist; this server has `{own}`", "model", 404)

    async def load(self, request: LoadRequest) -> str:
        name = request.lora_name
        if not name or not request.lora_path:
            raise InvalidInput("send both lora_name and lora_path")
        if name in self._flags.served_model_name:
            raise InvalidInput(f"'{name}' is a name of the base model; choose another lora_name")
        async with self._changing:
            if name in self.known and not request.load_inplace:
                raise InvalidInput(f"the adapter '{name}' is already loaded; set load_inplace to replace it")
            try:
                await self._add(Adapter(name, request.lora_path))
            except Exception as error:  # The loaders raise nearly every type for a damaged file.
                status = 404 if isinstance(error, FileNotFoundError) else 500
                raise Refusal(f"cannot load the adapter '{name}': {error}", status=status) from error
        return f"Success: LoRA adapter '{name}' added successfully."

    def unload(self, request: UnloadRequest) -> str:
        """Drops the name only, so requests that are under way go on."""
        if not (name := request.lora_name):
            raise InvalidInput("send lora_name")
        if not self.known.pop(name, None):
            raise Refusal(f"the adapter '{name}' is not loaded", status=404)
        return f"Success: LoRA adapter '{name}' removed successfully."

    async def _resolve(self, name: str) -> Adapter | None:
        """vLLM's filesystem resolver, but that a name is never a path."""
        if self._folder is None or "/" in name or name in (".", ".."):
            return None
        config_file = self._folder / name / "adapter_config.json"
        if not os.path.exists(config_file):  # noqa: PTH110  # Path.exists raises for a name that is too long.
            return None
        async with self._changing:
            if name in self.known:
                return self.known[name]
            try:
                config = json.loads(config_file.read_bytes())
                if (config["peft_type"], config["base_model_name_or_path"]) != ("LORA", self._flags.model):
                    return None
                return await self._add(Adapter(name, str(config_file.parent)))
            except Exception as error:  # The loaders raise nearly every type for a damaged file.
                print(f"Failed to load LoRA '{name}': {type(error).__name__}: {error}", file=sys.stderr)
                raise Refusal(f"LoRA adapter '{name}' was found but could not be loaded.") from error

    async def _add(self, adapter: Adapter) -> Adapter:
        await self._preload(adapter)
        self.known[adapter.name] = adapter
        print(f"Loaded LoRA adapter '{adapter.name}' from {adapter.path}", file=sys.stderr)
        return adapter


def _is_on(variable: str) -> bool:
    return os.environ.get(variable, "").strip().lower() in ("1", "true")


def _resolver_folder() -> Path | None:
    folder, plugins = os.environ.get("VLLM_LORA_RESOLVER_CACHE_DIR"), os.environ.get("VLLM_PLUGINS")
    if not folder or (plugins is not None and "lora_filesystem_resolver" not in plugins.split(",")):
        return None
    if not Path(folder).is_dir():
        raise Terminal("ModelDoesNotLoad", f"VLLM_LORA_RESOLVER_CACHE_DIR is {folder}, which is no folder; make it")
    return Path(folder)
