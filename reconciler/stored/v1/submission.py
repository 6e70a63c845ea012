"""A submission in format 1: its file with every default filled in.

A field that was added to the file later is stored only where it differs from its default, and gets that default when
it is read. So a new field changes no stored submission, and no version.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any

import msgspec

from reconciler.core.digests import digest
from reconciler.core.types.plans import Document
from reconciler.spec.defaults import overlay, submission_defaults
from reconciler.spec.fleet import Fleet
from reconciler.spec.route import route_of
from reconciler.spec.submission import Submission

Fields = Mapping[str, Any]
# The version of a submission whose file is gone.
NO_FILE = "absent"


def _fields(names: str, **sections: Fields) -> Fields:
    return dict.fromkeys(names.split()) | sections


_FORMATTER = _fields("memory_template prompt_template bot_template user_template response_template truncate_by_message")
# The fields that are always stored. This list never grows.
FIRST_FIELDS = _fields(
    "id model_repo revision developer_uid model_name task quantization state suspend redeploy reward_model profile",
    generation_params=_fields(
        "temperature top_p min_p top_k presence_penalty frequency_penalty stopping_words max_input_tokens "
        "max_output_tokens best_of"
    ),
    formatter=_FORMATTER,
    reward_formatter=_FORMATTER,
    serving=_fields("gpu gpu_count replicas max_replicas rollout args"),
    gates=_fields(
        "",
        stress=_fields("requests concurrency max_failed max_p50_seconds max_p99_seconds rounds timeout_seconds"),
        fidelity=_fields("max_perplexity baseline max_ratio"),
        safety=_fields("min_score"),
    ),
)


def store_submission(submission: Submission) -> Document:
    return store_fields(submission)


def load_submission(document: Document) -> Submission:
    return msgspec.convert(load_fields(document), Submission)


def store_fields(fields: object) -> Document:
    """A submission, or a mapping of some of its top-level fields, less the later fields that are at their default."""
    return _without(msgspec.json.decode(msgspec.json.encode(fields)), _later_defaults(), FIRST_FIELDS)


def load_fields(document: Document) -> Document:
    return overlay(_later_defaults(), document)


def version_of(fleet: Fleet, id: str) -> str:
    """A digest that changes exactly when the effective submission does, or the route that `id` stands for."""
    if name := route_of(id):
        if name in fleet.broken_routes:
            return digest([finding.message for finding in fleet.broken_routes[name]])
        return digest(fleet.routes[name]) if name in fleet.routes else NO_FILE
    if id in fleet.submissions:
        return digest(store_submission(fleet.submissions[id]))
    return digest([finding.message for finding in fleet.broken[id]]) if id in fleet.broken else NO_FILE


@cache
def _later_defaults() -> Document:
    def later(defaults: Fields, first: Fields) -> Document:
        sections = {name: later(defaults[name], first[name]) for name in defaults if first.get(name)}
        return {name: value for name, value in defaults.items() if name not in first} | {
            name: section for name, section in sections.items() if section
        }

    return later(submission_defaults(), FIRST_FIELDS)


def _without(document: Document, defaults: Fields, first: Fields) -> Document:
    kept = dict(document)
    for name, default in defaults.items():
        value = document.get(name)
        if isinstance(default, dict) and isinstance(value, dict):
            kept[name] = value = _without(value, default, first.get(name) or {})
            default = {}
        if name not in first and value == default:
            kept.pop(name, None)
    return kept
