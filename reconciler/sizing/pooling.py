"""How a sentence-transformers model turns its tokens' states into one vector, as its small files say."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Literal

MODULES, LIMITS = "modules.json", "sentence_bert_config.json"
Mode = Literal["cls", "mean", "last"]
_MODES: dict[str, Mode] = {
    **dict.fromkeys(("cls", "pooling_mode_cls_token"), "cls"),
    **dict.fromkeys(("mean", "pooling_mode_mean_tokens"), "mean"),
    **dict.fromkeys(("lasttoken", "pooling_mode_lasttoken"), "last"),
}
_FOLDER = re.compile(r"\w[\w.-]*")


@dataclass(frozen=True)
class Pooling:
    """`dense` are the folders of the projections that follow the pooling. `files` are all that this was read from."""

    mode: Mode
    dense: tuple[str, ...]
    normalize: bool
    max_tokens: int | None
    files: tuple[str, ...]


def read_pooling(names: Collection[str], read: Callable[[str], Any]) -> Pooling | None:
    """None for a model that names no pooling. `read` gives a file's JSON. Raises ValueError for what vLLM cannot do."""
    modules = read(MODULES) if MODULES in names else []
    if not isinstance(modules, list) or not all(isinstance(module, dict) for module in modules):
        raise ValueError("is not a list of modules")
    steps = [(str(module.get("type")).rpartition(".")[2], str(module.get("path"))) for module in modules]
    if not (pooled := [path for kind, path in steps if kind == "Pooling"]):
        return None
    if other := next((kind for kind, _ in steps if kind not in ("Transformer", "Pooling", "Dense", "Normalize")), None):
        raise ValueError(f"has a {other[:60]} module, which vLLM does not run")
    dense = tuple(path for kind, path in steps if kind == "Dense")
    files = [
        f"{pooled[0]}/config.json",
        *(f"{path}/{name}" for path in dense for name in ("config.json", "model.safetensors")),
    ]
    if lacking := [name for name in files if name not in names or not _FOLDER.fullmatch(name.rpartition("/")[0])]:
        raise ValueError(f"needs {lacking[0][:100]}, which is missing")
    config, limits = read(files[0]), read(LIMITS) if LIMITS in names else {}
    if not isinstance(config, dict) or not isinstance(limits, dict):
        raise ValueError("names a file that is not a JSON object")
    chosen = [
        str(value if name == "pooling_mode" else name)
        for name, value in config.items()
        if name.startswith("pooling_mode") and value
    ]
    if len(chosen) != 1 or chosen[0] not in _MODES:
        raise ValueError(
            f"asks for {' and '.join(chosen)[:200] or 'no pooling'}, and vLLM pools by CLS, mean or last token"
        )
    most = length if type(length := limits.get("max_seq_length")) is int and 0 < length < 2**31 else None
    optional = [name for name in (LIMITS, "config_sentence_transformers.json") if name in names]
    return Pooling(
        _MODES[chosen[0]], dense, any(kind == "Normalize" for kind, _ in steps), most, (MODULES, *files, *optional)
    )
