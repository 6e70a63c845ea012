"""Finds the logs that concern a submission: its own, and those of its base's pack job and of its shared server."""

from reconciler.backends import Backend
from reconciler.core.digests import artifact_key, base_key
from reconciler.core.names import shared_owner
from reconciler.core.types.state import StoredStatus
from reconciler.spec.fleet import Fleet


def logs_of(backend: Backend, entry: StoredStatus, fleet: Fleet, lines: int) -> dict[str, str]:
    """The last lines of each log, by title. The fleet's settings must be valid."""
    assert fleet.settings is not None
    record, pin, promotion = entry.record, entry.state.pin, entry.state.promotion
    id, key, found = record.submission_id, None, dict[str, str]()
    if pin and record.quantization:
        key = artifact_key(pin.model, record.quantization, fleet.settings)
        if base := base_key(pin.model, record.quantization, fleet.settings):
            found |= backend.logs(id, base, lines)
    found |= backend.logs(id, key, lines)

    # The servers of one model have one owner in the backend. A rollout that failed leaves no name to pick one by.
    wanted: dict[str, str] = {}
    if promotion and promotion.plan.sharing:
        wanted[promotion.plan.owner] = promotion.plan.name
    shares = pin and (pin.model.base or (id in fleet.submissions and fleet.submissions[id].serving.share))
    if pin and shares and record.status != "deployed":
        wanted[shared_owner(pin.model.whole.repo)] = ""
    for owner, name in wanted.items():
        found |= {title: log for title, log in backend.logs(owner, None, lines).items() if name in title}
    return found
