"""Fills in what a file leaves out, from the schemas and from the fleet's `defaults`."""

import json
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any, Literal

import msgspec

from reconciler.spec.route import CanarySettings, Route, blend_of
from reconciler.spec.settings import Settings
from reconciler.spec.submission import Submission

Schema = dict[str, Any]
RESERVED_ID = "default"
# The context lengths of BERT and similar classifiers, and of the small sentence-transformers models.
POOLING_TOKENS = {"classify": 512, "embed": 256}


@cache
def schema(name: Literal["submission", "route", "settings", "record"]) -> Schema:
    """Loads one of the JSON schemas that ship with the package."""
    found: Schema = json.loads(files("reconciler").joinpath("schemas", f"{name}.json").read_bytes())
    return found


def build_settings(values: Mapping[str, Any]) -> Settings:
    """Builds the settings from already validated `values`, filling in the schema's defaults."""
    return msgspec.convert(_filled(values, schema("settings")), Settings)


def build_submission(id: str, values: Mapping[str, Any], defaults: Mapping[str, Any] | None = None) -> Submission:
    """Builds a submission from its `values`, the fleet's `defaults` and the schema's defaults, in that precedence.

    `values` and `defaults` must already be valid.
    """
    written = overlay(_inherited(id, values, defaults or {}), values)
    if written.get("reward_model") == RESERVED_ID:
        written["reward_model"] = (defaults or {}).get("reward_model") or RESERVED_ID
    full = _filled(written, schema("submission"))
    if not written.get("formatter"):
        full["formatter"] = None
    elif "stopping_words" not in written.get("generation_params", {}):
        full["generation_params"]["stopping_words"] = ["\n"]
    if not written.get("reward_formatter"):
        full["reward_formatter"] = None
    full["model_name"] = full["model_name"] or id
    full["serving"]["max_replicas"] = full["serving"]["max_replicas"] or full["serving"]["replicas"] or 1
    return msgspec.convert(full | {"id": id}, Submission)


def build_route(name: str, values: Mapping[str, Any]) -> Route:
    """Builds a route from already validated `values`, filling in the schema's defaults."""
    canary = _filled(values["canary"], schema("route")["properties"]["canary"]) if "canary" in values else None
    return Route(name, blend_of(values.get("to", {})), msgspec.convert(canary, CanarySettings) if canary else None)


def submission_defaults() -> dict[str, Any]:
    """The default of every field of a submission that has one, by section."""
    return _filled({}, schema("submission"))


def _inherited(id: str, values: Mapping[str, Any], defaults: Mapping[str, Any]) -> Mapping[str, Any]:
    """The fleet's defaults, less those that do not apply to this submission.

    Only a chat model inherits what is meant for chat models, and no submission inherits itself as its baseline.
    """
    no_baseline = {"gates": {"fidelity": {"baseline": None}}}
    if (task := values.get("task", defaults.get("task"))) in POOLING_TOKENS:
        judge = {
            "reward_model": None,
            "profile": False,
            "generation_params": {"best_of": 1, "max_input_tokens": POOLING_TOKENS[task]},
        }
        no_gates = {"safety": {"min_score": None}, "eval": dict.fromkeys(("cases", "min_score", "baseline"))}
        return overlay(overlay(defaults, judge | no_baseline), {"gates": no_gates})
    is_baseline = defaults.get("gates", {}).get("fidelity", {}).get("baseline") == id
    return overlay(defaults, no_baseline) if is_baseline else defaults


def overlay(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Merges `over` onto `under`. Sections merge field by field, and any other value replaces the one under it."""
    merged = dict(under)
    for name, value in over.items():
        both_sections = isinstance(value, Mapping) and isinstance(merged.get(name), Mapping)
        merged[name] = overlay(merged[name], value) if both_sections else value
    return merged


def _filled(values: Mapping[str, Any], section: Schema) -> dict[str, Any]:
    full = dict(values)
    for name, field in section["properties"].items():
        if name in values and "properties" in field.get("items", {}):
            full[name] = [_filled(item, field["items"]) for item in values[name]]
        elif "default" in field:
            full.setdefault(name, field["default"])
        elif "properties" in field:
            full[name] = _filled(values.get(name) or {}, field)
    return full
