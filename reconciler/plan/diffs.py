"""The diff of a submission's manifests. Those of a shared workload show once, in the change that acts on it."""

import difflib
from collections.abc import Set

from reconciler.plan.forecast import Forecast
from reconciler.plan.ideal import State
from reconciler.stored.v1.yaml_text import dump_yaml


def manifest_diff(forecast: Forecast, id: str, kinds: Set[str]) -> str:
    """`kinds` are those of the submission's steps."""
    old, new = forecast.before.promotion(id), forecast.after.promotion(id)
    stays = bool(old and new and old.plan.name == new.plan.name)
    is_updated = "update" in kinds and (stays or "join" in kinds or "leave" in kinds)
    acted_on = {
        promotion.plan.name
        for promotion, acts in ((old, {"stop"}), (new, {"start", "restart"}))
        if promotion and promotion.plan.sharing and (is_updated or acts & kinds)
    }
    before, after = (_lines(state, id, acted_on) for state in (forecast.before, forecast.after))
    found = difflib.unified_diff(before, after, f"a/{id}.yaml", f"b/{id}.yaml", lineterm="")
    return "".join(f"{line}\n" for line in found)


def _lines(state: State, id: str, shared: Set[str]) -> list[str]:
    plans = (state.promoted[name].plan for name in sorted(shared) if name in state.promoted)
    documents = [document for plan in plans for document in (plan.manifest, *plan.companions)]
    if promotion := state.promotion(id):
        documents += filter(None, [promotion.plan.address]) if promotion.plan.sharing else promotion.plan.documents
    return dump_yaml(*documents).decode().split("\n")[:-1]
