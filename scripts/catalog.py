"""Writes reconciler/sizing/catalog.json: what vLLM's releases and the installed transformers have built in.

`make catalog` runs it. Each vLLM wheel is downloaded and its source is parsed, never run.
"""

import ast
import dataclasses
import json
import re
import subprocess
import sys
import types
import typing
import zipfile
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import transformers
from transformers.activations import ACT2CLS
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS
from transformers.models.auto import configuration_auto, modeling_auto

from reconciler.sizing.families import DECODERS
from reconciler.spec.defaults import build_settings

TARGET = Path(__file__).parents[1] / "reconciler/sizing/catalog.json"
OLDEST_MINOR = 20
SERVED_BY_VLLM = re.compile(
    r"_(TEXT_GENERATION|EMBEDDING|REWARD|SEQUENCE_CLASSIFICATION|MULTIMODAL|TRANSFORMERS_SUPPORTED)_MODELS"
)
GENERATORS = (modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES)
JSON_TYPES = {bool: "bool", int: "int", float: "float", str: "str", list: "list", dict: "dict", type(None): "NoneType"}


class Wheel:
    """The source of one vLLM release."""

    def __init__(self, minor: int, folder: str) -> None:
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
        subprocess.run([*pip, f"--dest={folder}", f"vllm==0.{minor}.*"], check=True)
        self.files = zipfile.ZipFile(next(Path(folder).glob("*.whl")))

    def parse(self, path: str) -> ast.Module:
        return ast.parse(self.files.read(f"vllm/{path}"))

    def names(self, path: str, variable: str | re.Pattern[str]) -> list[str]:
        """The keys of the dictionaries, or the members of the `Literal`, that a module assigns to `variable`."""
        found = []
        for node in self.parse(path).body:
            match node:
                case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), value=value):
                    found += _members(value) if re.fullmatch(variable, name) else []
        assert found, f"{path} no longer has {variable}"
        return sorted(set(found))

    def quantization_methods(self) -> dict[str, float]:
        """Each `quant_method` that a config may name, with the compute capability that it needs, or 0."""
        folder = "model_executor/layers/quantization"
        methods = dict.fromkeys(self.names(f"{folder}/__init__.py", "QuantizationMethods"), 0.0)
        paths = (
            name.removeprefix("vllm/") for name in self.files.namelist() if folder in name and name.endswith(".py")
        )
        for kind in (node for path in paths for node in self.parse(path).body if isinstance(node, ast.ClassDef)):
            functions = {node.name: node for node in kind.body if isinstance(node, ast.FunctionDef)}
            match [_returned(functions.get(name)) for name in ("get_name", "get_min_capability")]:
                case [str(name), int(capability)]:
                    methods[name] = capability / 10
            # A class may claim checkpoints that name another method.
            for node in ast.walk(functions.get("override_quantization_method", ast.Pass())):
                match node:
                    case ast.Compare(left, _, [ast.Constant(str(alias))]) if "quant_method" in ast.unparse(left):
                        methods.setdefault(alias, 0.0)
        return methods

    def without_lora(self) -> list[str]:
        """The architectures that generate, and whose class descends from no `SupportsLoRA`."""
        folder, bases = "model_executor/models/", defaultdict[str, set[str]](set)
        for path in self.files.namelist():
            if path.endswith(".py") and path.startswith((f"vllm/{folder}", "vllm/models/")):
                for node in ast.walk(self.parse(path.removeprefix("vllm/"))):
                    if isinstance(node, ast.ClassDef):
                        bases[node.name] |= set(re.findall(r"\w+", " ".join(map(ast.unparse, node.bases))))

        def has_lora(name: str, seen: frozenset[str]) -> bool:
            return name == "SupportsLoRA" or any(has_lora(base, seen | {base}) for base in bases[name] - seen)

        classes = {}
        for node in self.parse(f"{folder}registry.py").body:
            match node:
                case ast.Assign([ast.Name("_TEXT_GENERATION_MODELS" | "_MULTIMODAL_MODELS")], table):
                    classes |= {name: kind for name, (_, kind) in ast.literal_eval(table).items() if kind in bases}
        assert classes, "registry.py no longer names the classes of models"
        return sorted(name for name, kind in classes.items() if not has_lora(kind, frozenset()))


def _members(value: ast.expr | None) -> list[str]:
    match value:
        case ast.Dict(keys) | ast.Subscript(slice=ast.Tuple(keys)):
            return [key.value for key in keys if isinstance(key, ast.Constant)]
        case ast.Call(args=arguments, keywords=keywords):
            inner = [*arguments, *(each.value for each in keywords if each.arg is None)]
            return [each.arg for each in keywords if each.arg] + [name for each in inner for name in _members(each)]
    return []


def _returned(function: ast.FunctionDef | None) -> object:
    match function and function.body[-1]:
        case ast.Return(ast.Constant(value)):
            return value
    return None


def of_vllm() -> dict[str, object]:
    current = int(build_settings({}).kubernetes.images.vllm.rpartition(":v")[2].split(".")[1])
    architectures: dict[str, list[int]] = {}
    for minor in range(OLDEST_MINOR, current + 1):
        with TemporaryDirectory() as folder:
            wheel = Wheel(minor, folder)
            for name in wheel.names("model_executor/models/registry.py", SERVED_BY_VLLM):
                architectures.setdefault(name, [minor, minor])[1] = minor
    return {
        "releases": [OLDEST_MINOR, current],
        "architectures": architectures,
        "model_types": wheel.names("transformers_utils/config.py", "_CONFIG_REGISTRY"),
        "without_float16": wheel.names("config/model.py", "_FLOAT16_NOT_SUPPORTED_MODELS"),
        "without_lora": wheel.without_lora(),
        "quantization_methods": wheel.quantization_methods(),
        "tool_parsers": wheel.names("tool_parsers/__init__.py", "_TOOL_PARSERS_TO_REGISTER"),
        "reasoning_parsers": wheel.names("reasoning/__init__.py", "_REASONING_PARSERS_TO_REGISTER"),
    }


def of_transformers() -> dict[str, object]:
    generators = {kind: name for mapping in GENERATORS for kind, name in mapping.items() if isinstance(name, str)}
    classifiers = modeling_auto.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES.values()
    encoders = [name for name in modeling_auto.MODEL_MAPPING_NAMES.values() if isinstance(name, str)]
    exported = [name for name in dir(transformers) if name.endswith(("ForCausalLM", "ForConditionalGeneration"))]
    configs = {kind: configuration_auto.CONFIG_MAPPING[kind] for kind in {*generators, *DECODERS}}
    tokenizers = [name for name in dir(transformers) if re.search(r"Tokenizer(Fast)?$|^\w+Backend$", name)]
    return {
        "version": transformers.__version__,
        "model_types": sorted(configuration_auto.CONFIG_MAPPING_NAMES),
        "architectures": sorted({*generators.values(), *classifiers, *encoders, *exported}),
        "run_by_vllm": sorted(name for name in set(generators.values()) if _runs_in_vllm(name)),
        "untied": sorted(kind for kind, config in configs.items() if not getattr(config, "tie_word_embeddings", True)),
        "layer_patterns": {kind: found for kind, config in configs.items() if (found := _layer_pattern(config))},
        "tokenizer_classes": sorted({name.removesuffix("Fast") for name in tokenizers}),
        "activations": sorted(ACT2CLS),
        "rope_types": sorted({"default", *ROPE_INIT_FUNCTIONS}),
        "fields": {kind: _fields(configs[kind]) for kind in DECODERS},
    }


def _runs_in_vllm(name: str) -> bool:
    """Whether vLLM's fallback to transformers takes the class. One that needs a missing library counts as refused."""
    try:
        model = getattr(transformers, name)
        return bool(model.is_backend_compatible() or model._can_set_attn_implementation())
    except (ImportError, AttributeError):
        return False


def _layer_pattern(config: type) -> list[str]:
    """The shortest run of `layer_types` that a config repeats when its file gives none."""
    if not hasattr(config, "layer_types"):
        return []
    try:
        kinds = list(config().layer_types or ())
    except Exception:  # a few have no usable defaults
        return []
    return next((kinds[:n] for n in range(1, len(kinds) + 1) if kinds == (kinds[:n] * len(kinds))[: len(kinds)]), [])


def _fields(config: type) -> dict[str, object]:
    """The default of each field that is plain JSON, and the types that it may have."""
    found = {}
    for field in dataclasses.fields(config):
        is_union = typing.get_origin(field.type) in (typing.Union, types.UnionType)
        kinds = [
            typing.get_origin(each) or each for each in (typing.get_args(field.type) if is_union else [field.type])
        ]
        kinds = [dict if typing.is_typeddict(kind) else kind for kind in kinds]
        if all(kind in JSON_TYPES for kind in kinds) and type(field.default) in JSON_TYPES:
            found[field.name] = {"default": field.default, "types": sorted({JSON_TYPES[kind] for kind in kinds})}
    return found


def text_of(catalog: dict[str, dict[str, object]]) -> str:
    """JSON with one entry to a line, so that an upgrade reads well as a diff."""
    text = json.dumps(catalog, indent=1, sort_keys=True)
    return re.sub(r"\n {4,}|\n {3}(?=[\]}])", " ", text) + "\n"


if __name__ == "__main__":
    TARGET.write_text(text_of({"vllm": of_vllm(), "transformers": of_transformers()}))
