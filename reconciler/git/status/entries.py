"""Decodes the files on the status branch. What cannot be decoded is reported, never taken for empty."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal, TypeVar

from reconciler.core.status.record import serving_of
from reconciler.core.types.record import Record
from reconciler.core.types.routes import RouteRecord
from reconciler.core.types.state import ControllerState, Damage, StoredStatus
from reconciler.faults import CannotRun
from reconciler.stored import NewerFormat, Unreadable
from reconciler.stored.v1.record import decode_record
from reconciler.stored.v1.routes import decode_route_record
from reconciler.stored.v1.state import decode_state
from reconciler.stored.v1.submission import NO_FILE

T = TypeVar("T")


def record_path(id: str) -> str:
    return f"status/{id}.yaml"


def state_path(id: str) -> str:
    return f"status/loop/{id}.json"


def route_path(name: str) -> str:
    return f"status/routes/{name}.yaml"


def decode_file(path: str, data: bytes, decode: Callable[[bytes], T]) -> T | Unreadable:
    """A newer format stops the command, since the newer controller may still be running the fleet."""
    try:
        return decode(data)
    except NewerFormat as error:
        raise CannotRun(f"{path} on the status branch cannot be read: {error}; upgrade this one") from None
    except Unreadable as error:
        return error


def decode_entry(
    id: str, record_data: Record | bytes | None, state_data: bytes | None, timestamp: Callable[[], str]
) -> StoredStatus | None:
    """None if the files are not those of a submission. `timestamp` dates the placeholder for a damaged record."""
    record = decode_file(record_path(id), record_data, decode_record) if isinstance(record_data, bytes) else record_data
    record = record or Unreadable("it is missing")
    if isinstance(record, Record) and record.submission_id != id:
        record = Unreadable("it is the record of another submission")
    if state_data is None:
        return StoredStatus(record, ControllerState()) if isinstance(record, Record) else None

    state = decode_file(state_path(id), state_data, decode_state)
    if isinstance(state, Unreadable):
        message = (
            f"{state_path(id)} on the status branch cannot be read: {state}. Until that is mended, {id} stays as it is "
            "and no weights are deleted. Revert the commit that changed the file, or delete the file to drop its pin."
        )
        return _placeholder(id, "state", message, ControllerState(), timestamp())
    if isinstance(record, Record):
        return StoredStatus(_with_what_serves(record, state), state)
    if record_data is None and state.version == NO_FILE and not state.promotion:
        return None  # someone has tidied away the record of a deleted submission
    message = f"{record_path(id)} on the status branch cannot be read: {record}. The loop writes it anew."
    return _placeholder(id, "record", message, state, timestamp())


def decode_route(name: str, data: bytes, timestamp: Callable[[], str]) -> RouteRecord:
    """A record that is damaged gives a placeholder, and the loop writes it anew from the route's address."""
    record = decode_file(route_path(name), data, decode_route_record)
    if isinstance(record, RouteRecord) and record.name == name and (record.split is None or record.split.name == name):
        return record
    cause = record if isinstance(record, Unreadable) else "it is the record of another route"
    message = f"{route_path(name)} on the status branch cannot be read: {cause}. The loop writes it anew."
    return RouteRecord(
        name=name, status="pending", reason="RecordUnreadable", message=message, source_commit="", timestamp=timestamp()
    )


def _with_what_serves(record: Record, state: ControllerState) -> Record:
    """A record of the first release names only the weights' commit under `serving`. Its promotion has the rest."""
    serving, promotion = record.serving, state.promotion
    if not (serving and promotion) or serving.model_repo or serving.gate_revision != promotion.gate_revision:
        return record
    is_of_the_file = record.status == "deployed" and record.reason in ("Deployed", "Recovered")
    return replace(record, serving=serving_of(promotion, serving.url, record.source_commit if is_of_the_file else None))


def _placeholder(
    id: str, part: Literal["record", "state"], message: str, state: ControllerState, timestamp: str
) -> StoredStatus:
    record = Record(
        submission_id=id,
        status="failed" if part == "state" else "pending",
        stage="validate",
        reason="StatusUnreadable" if part == "state" else "RecordUnreadable",
        message=message,
        source_commit="",
        timestamp=timestamp,
    )
    return StoredStatus(record, state, damage=Damage(part, message))
