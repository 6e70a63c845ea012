"""Parses the flags of `vllm serve` that a backend or a submission can set."""

import argparse
import json
from collections.abc import Sequence
from importlib.resources import files
from typing import Any


def parse_flags(argv: Sequence[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m reconciler.engine", description="Serve a model on the CPU with vLLM's API.", allow_abbrev=False
    )
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("folder", nargs="?", metavar="MODEL_DIR", help="The model's folder.")
    source.add_argument("--model", help="The same as MODEL_DIR.")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--served-model-name", nargs="+", help="The names that requests use. Left out, MODEL_DIR.")
    parser.add_argument(
        "--generation-config",
        choices=["auto", "vllm"],
        default="auto",
        help="auto takes the sampling defaults from the model's generation_config.json.",
    )
    parser.add_argument(
        "--runner",
        choices=["auto", "generate", "pooling"],
        default="auto",
        help="pooling serves a classifier or an embedding model. auto goes by the model's architecture.",
    )
    parser.add_argument("--tensor-parallel-size", type=positive, default=1)
    parser.add_argument("--shutdown-timeout", type=int, default=0, help="Accepted and ignored: it stops at once.")
    parser.add_argument("--enable-lora", action=argparse.BooleanOptionalAction, help="Serve LoRA adapters, by peft.")
    parser.add_argument("--max-lora-rank", type=int, choices=[1, 8, 16, 32, 64, 128, 256, 320, 512], default=16)
    parser.add_argument("--max-loras", type=positive, default=1, help="The most adapters whose requests run at once.")
    parser.add_argument("--max-cpu-loras", type=positive, help="The most adapters in memory. Left out, --max-loras.")
    parser.add_argument("--middleware", action="append", default=[], help="The import path of an ASGI middleware.")
    for name, rule in _submission_args().items():
        parser.add_argument(f"--{name}", **_option(rule))

    flags = parser.parse_args(argv)
    flags.model = flags.model or flags.folder
    flags.served_model_name = flags.served_model_name or [flags.model]
    flags.max_cpu_loras = flags.max_cpu_loras or flags.max_loras
    if flags.max_cpu_loras < flags.max_loras:
        parser.error(f"--max-cpu-loras must be at least --max-loras, which is {flags.max_loras}")
    return flags


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def _submission_args() -> dict[str, dict[str, Any]]:
    schema = json.loads((files("reconciler") / "schemas" / "submission.json").read_bytes())
    return dict(schema["properties"]["serving"]["properties"]["args"]["properties"])


def _option(rule: dict[str, Any]) -> dict[str, Any]:
    if rule["type"] == "boolean":
        return {"action": argparse.BooleanOptionalAction}
    kinds = {"integer": positive if rule.get("minimum", 0) > 0 else int, "number": float, "string": str}
    return {"type": kinds[rule["type"]], "choices": rule.get("enum")}
