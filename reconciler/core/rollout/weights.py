"""Which artifacts a submission needs, unless it is being torn down."""

from reconciler.core.snapshot import Snapshot, Subject
from reconciler.core.types.conditions import Weights
from reconciler.core.types.step import Step, found, needing_artifacts


def keep_weights(snapshot: Snapshot, subject: Subject, step: Step) -> Step:
    """Needs the file's artifact, the promoted one, and the one before it for a revert.

    Where the file does not lead to a packed artifact and no rollout is packing one, as when it is inactive or invalid,
    the artifact in the record takes that place.
    """
    assert step.ready is not None
    world, submission, promotion = snapshot.world, subject.submission, subject.promotion
    own = step.resolved.artifact if step.resolved else None
    is_suspended = submission is not None and submission.suspend
    # An unfinished artifact is kept for the next try to resume.
    is_resumed = is_suspended or step.ready.rollout.status == "pending"
    base = step.resolved.base_artifact if step.resolved else None
    kept = [key for key in (own, base) if is_resumed or world.is_packed(key)]
    if promotion:
        kept += promotion.plan.artifact, promotion.plan.base_artifact, promotion.previous_artifact
    else:
        kept.append(subject.state.previous_artifact)
    is_rolling_out = submission is not None and submission.state == "active" and not is_suspended
    if not (is_rolling_out or world.is_packed(own)) and subject.record and subject.record.artifact:
        kept.append(own := subject.record.artifact.key)
    held = () if promotion or world.is_packed(own) else _possibly_its_own(snapshot, subject)
    return found(Weights(own, held)) + needing_artifacts((*kept, *held))


def _possibly_its_own(snapshot: Snapshot, subject: Subject) -> tuple[str, ...]:
    """The artifacts that a lost record may have named. They are held until the submission has an artifact again.

    A new file looks just like one whose stored status was deleted. So it holds the artifacts that nobody names: those
    of its repo or, if the file does not say which that is, all.
    """
    world, state, submission = snapshot.world, subject.state, subject.submission
    held = {key for key in state.held_artifacts if world.is_packed(key) or key in world.unreadable}
    if subject.entry is None or subject.entry.damage:
        unnamed, pins = snapshot.unnamed_artifacts, list(filter(None, (state.pin, state.previous_pin)))
        repos = {submission.model_repo, *(pin.model.repo for pin in pins)} if submission else unnamed.keys()
        held.update(key for repo in repos for key in unnamed.get(repo, ()))
        if pin := state.pin:  # another submission may name the same weights today, and be deleted tomorrow
            pinned = pin.model.repo, pin.model.commit
            held.update(key for key, m in world.artifacts.items() if m and (m.model.repo, m.model.commit) == pinned)
    return tuple(sorted(held))
